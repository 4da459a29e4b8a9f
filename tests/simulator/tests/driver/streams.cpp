// Laziness, ordering, events, host functions, threads, capture and graphs.
#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "helpers.hpp"

using namespace test;

TEST(only_what_is_waited_for_runs) {
  enter();
  CUfunction function = kernel(add_source);
  CUstream a = new_stream(), b = new_stream();
  int *x = pinned_int(0), *y = pinned_int(0);
  OK(add(function, address_of(x), 1, a));
  OK(add(function, address_of(y), 1, b));
  OK(cuStreamSynchronize(nullptr));
  CHECK(*x == 0 && *y == 0);
  OK(cuStreamSynchronize(b));
  CHECK(*x == 0 && *y == 1);
  FAILS(NOT_READY, cuStreamQuery(a));
  OK(cuStreamQuery(a));
  CHECK(*x == 1);
}

TEST(a_missing_dependency_gives_stale_data) {
  enter();
  CUstream producer = new_stream(), consumer = new_stream();
  CUevent event = new_event();
  for (const bool wait : {false, true}) {
    const CUdeviceptr from = zeros(), to = zeros();
    OK(cuMemsetD32Async(from, 1, 1, producer));
    OK(cuEventRecord(event, producer));
    if (wait) OK(cuStreamWaitEvent(consumer, event, 0));
    OK(cuEventRecord(event, consumer));  // does not affect the wait above
    OK(cuMemcpyDtoDAsync(to, from, 4, consumer));
    OK(cuCtxSynchronize());
    CHECK(read_int(to) == wait);
  }
}

TEST(the_legacy_stream_orders_blocking_streams) {
  enter();
  CUfunction function = kernel(add_source);
  const CUdeviceptr memory = zeros();
  CUstream blocking = new_stream(0);
  OK(cuMemsetD32(memory, 100, 1));
  OK(add(function, memory, 1, blocking));
  OK(cuStreamDestroy(blocking));
  OK(add(function, memory, 2, CU_STREAM_PER_THREAD));
  OK(add(function, memory, 4, new_stream()));
  CHECK(read_int(memory) == 103);
  FAILS(INVALID_HANDLE, cuStreamSynchronize(blocking));
  FAILS(INVALID_HANDLE, cuStreamDestroy(nullptr));
}

TEST(per_thread_entry_points) {
  enter();
  const auto synchronize = reinterpret_cast<CUresult (*)(CUstream)>(dlsym(RTLD_DEFAULT, "cuStreamSynchronize_ptsz"));
  int *mine = pinned_int(0), *other = pinned_int(0);
  OK(cuMemsetD32Async(address_of(other), 1, 1, new_stream(0)));
  OK(cuMemsetD32Async(address_of(mine), 1, 1, CU_STREAM_PER_THREAD));
  OK(synchronize(nullptr));
  CHECK(*mine == 1 && *other == 0);
}

TEST(event_timing) {
  CUcontext context = enter();
  CUevent start = new_event(), end = new_event(), untimed = new_event(CU_EVENT_DISABLE_TIMING);
  float time = -1;
  OK(cuEventQuery(start));
  FAILS(INVALID_HANDLE, cuEventElapsedTime(&time, start, end));
  for (CUevent event : {start, untimed, end}) OK(cuEventRecord(event, nullptr));
  FAILS(NOT_READY, cuEventElapsedTime(&time, start, end));
  OK(cuEventSynchronize(end));
  OK(cuEventElapsedTime(&time, start, end));
  CHECK(time >= 0);
  FAILS(INVALID_HANDLE, cuEventElapsedTime(&time, start, untimed));
  CUcontext other;
  OK(cuCtxCreate(&other, nullptr, 0, 0));
  CHECK(other != context);
  FAILS(INVALID_HANDLE, cuEventRecord(start, nullptr));
}

TEST(host_functions) {
  enter();
  static std::atomic<int> result = -1;
  static std::mutex gate;
  CUhostFn function = [](void*) {
    const std::lock_guard lock(gate);
    result = cuCtxSynchronize();
  };
  gate.lock();
  OK(cuLaunchHostFunc(nullptr, function, nullptr));
  for (int i = 0; i < 3; ++i) FAILS(NOT_READY, cuStreamQuery(nullptr));
  gate.unlock();
  OK(cuStreamSynchronize(nullptr));
  CHECK(result == CUDA_ERROR_NOT_PERMITTED);

  result = -1;  // one that nothing waits for still runs in the end
  OK(cuLaunchHostFunc(nullptr, function, nullptr));
  while (result == -1) usleep(1000);
}

TEST(a_long_queue_drains_by_itself) {
  enter();
  int* value = pinned_int(0);
  for (int i = 1; i <= 200000; ++i) OK(cuMemsetD32Async(address_of(value), i, 1, nullptr));
  CHECK(*value > 0 && *value < 200000);
  OK(cuCtxSynchronize());
  CHECK(*value == 200000);
}

TEST(many_threads) {
  CUcontext context = enter();
  CUfunction function = kernel(add_source);
  std::vector<std::jthread> threads;
  for (int t = 1; t <= 6; ++t)
    threads.emplace_back([=] {
      OK(cuCtxSetCurrent(context));
      for (int i = 0; i < 200; ++i) {
        CUstream stream = new_stream(i % 2);
        const CUdeviceptr memory = zeros();
        int calls = 0;
        OK(add(function, memory, t, stream));
        OK(cuLaunchHostFunc(
            stream, [](void* count) { ++*static_cast<int*>(count); }, &calls));
        OK(i % 3 ? cuStreamSynchronize(stream) : cuCtxSynchronize());
        CHECK(calls == 1 && read_int(memory) == t);
        OK(cuMemFree(memory));
        OK(cuStreamDestroy(stream));
      }
    });
}

static CUgraphExec end_and_instantiate(CUstream stream) {
  CUgraph graph;
  CUgraphExec executable;
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiate(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  return executable;
}

TEST(capture_with_a_fork) {
  enter();
  CUfunction function = kernel(add_source);
  const CUdeviceptr memory = zeros();
  CUstream origin = new_stream(), side = new_stream();
  CUevent event = new_event();
  for (const bool join : {false, true}) {
    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(add(function, memory, 1, origin));
    OK(cuEventRecord(event, origin));
    OK(cuStreamWaitEvent(side, event, 0));
    OK(add(function, memory, 10, side));
    OK(cuEventRecord(event, side));
    CUgraph graph;
    if (join)
      OK(cuStreamWaitEvent(origin, event, 0));
    else
      FAILS(STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(origin, &graph));
  }
  CUgraphExec executable = end_and_instantiate(origin);
  CHECK(read_int(memory) == 0);
  OK(cuGraphLaunch(executable, side));
  OK(cuGraphLaunch(executable, nullptr));  // waits for the launch before it
  OK(cuGraphExecDestroy(executable));
  CHECK(read_int(memory) == 22);
}

TEST(illegal_calls_invalidate_a_capture) {
  enter();
  CUdeviceptr memory = zeros();
  CUstream stream = new_stream(0);
  CUevent outside = new_event(), inside = new_event();
  OK(cuEventRecord(outside, stream));
  const auto spoils = [&](CUresult expected, auto call) {
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuEventRecord(inside, stream));
    CHECK(call() == expected);
    FAILS(STREAM_CAPTURE_INVALIDATED, cuMemsetD32Async(memory, 0, 1, stream));
    CUgraph graph;
    FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
    CHECK(!graph);
  };
  spoils(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamSynchronize(stream); });
  spoils(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuCtxSynchronize(); });
  spoils(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuMemAlloc(&memory, 4); });
  spoils(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuMemFree(memory); });
  spoils(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [&] { return cuMemsetD32(memory, 0, 1); });
  spoils(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, [&] { return cuStreamWaitEvent(stream, outside, 0); });
  spoils(CUDA_ERROR_CAPTURED_EVENT, [&] { return cuEventQuery(inside); });
  FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL));

  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(cuMemAlloc(&memory, 4));
  end_and_instantiate(stream);
}

TEST(graph_memory) {
  enter();
  CUstream stream = new_stream();
  const CUdeviceptr result = zeros();
  CUdeviceptr scratch, kept;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuMemAllocAsync(&scratch, 4, stream));
  OK(cuMemAllocAsync(&kept, 4, stream));
  OK(cuMemsetD32Async(scratch, 5, 1, stream));
  OK(cuMemcpyDtoDAsync(kept, scratch, 4, stream));
  OK(cuMemFreeAsync(scratch, stream));
  CUgraphExec executable = end_and_instantiate(stream);
  OK(cuGraphLaunch(executable, nullptr));
  FAILS(INVALID_VALUE, cuGraphLaunch(executable, nullptr));
  OK(cuMemFreeAsync(kept, nullptr));
  OK(cuGraphLaunch(executable, nullptr));
  OK(cuGraphExecDestroy(executable));
  OK(cuMemcpyDtoD(result, kept, 4));
  CHECK(read_int(result) == 5);
  OK(cuMemFree(kept));
}

TEST(a_graph_keeps_addresses_not_memory) {
  enter();
  CUfunction function = kernel(add_source);
  CUstream stream = new_stream();
  const CUdeviceptr memory = zeros();
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(add(function, memory, 1, stream));
  CUgraphExec executable = end_and_instantiate(stream);
  OK(cuMemFree(memory));
  OK(cuGraphLaunch(executable, stream));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

TEST(graph_update) {
  enter();
  CUfunction function = kernel(add_source);
  CUstream stream = new_stream();
  const CUdeviceptr memory = zeros();
  const auto capture = [&](const std::vector<int>& amounts) {
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (const int amount : amounts) OK(add(function, memory, amount, stream));
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
  };
  CUgraphExec executable;
  CUgraphExecUpdateResultInfo info;
  OK(cuGraphInstantiate(&executable, capture({1}), 0));
  OK(cuGraphLaunch(executable, nullptr));
  FAILS(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(executable, capture({1, 2}), &info));
  OK(cuGraphExecUpdate(executable, capture({20}), &info));
  OK(cuGraphLaunch(executable, nullptr));
  CHECK(read_int(memory) == 21);
}
