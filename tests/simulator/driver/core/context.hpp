// Contexts and each thread's stack of them.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "api.hpp"
#include "device.hpp"

namespace simgpu::driver {

struct Operation;
struct Stream;

// Never deallocated: a destroyed context only turns inactive, and a primary one can come back.
struct Context {
  CUcontext handle = nullptr;
  unsigned long long id = 0;  // A primary context keeps its handle across a reset, and gets a new id.
  Device* device = nullptr;
  bool active = false;
  unsigned flags = 0, retains = 0;
  CUresult fault = CUDA_SUCCESS;
  std::set<const Context*> peers;
  std::map<CUlimit, std::size_t> limits;

  std::shared_ptr<Stream> legacy_stream;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread_streams;
  std::vector<std::shared_ptr<Stream>> streams;  // all but the legacy one; destroyed ones stay until they are idle
  std::deque<std::shared_ptr<Operation>> queue;  // in order of submission

  // Refuses with the sticky error, if there is one.
  Context& healthy() {
    if (fault != CUDA_SUCCESS) refuse(fault, "earlier work in this context faulted");
    return *this;
  }
};

Context& current_context();  // refuses unless there is one, alive and healthy
Context& live_context(CUcontext handle);
std::vector<std::shared_ptr<Operation>> last_operations_of_all_streams();  // of all contexts; some may be null

// Each kind of resource drops what belonged to a dying context.
void reclaim_events(Context& context);
void reclaim_libraries(Context& context);
void reclaim_memory(Context& context);
void reclaim_modules(Context& context);
void reclaim_streams(Context& context);

}  // namespace simgpu::driver
