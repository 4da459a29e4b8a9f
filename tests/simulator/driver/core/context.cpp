// The cuCtx* and cuDevicePrimaryCtx* entry points.
#include "context.hpp"

#include <bit>

#include "../memory/memory.hpp"
#include "../streams/capture.hpp"
#include "../streams/scheduler.hpp"
#include "log.hpp"

namespace simgpu::driver {
namespace {

auto& contexts = never_destroyed<HandleTable<CUcontext, Context>>();

// Trivially destructible, so that it stays usable while a thread's other destructors run.
class ContextStack {
 public:
  Context* top() const { return depth_ ? items_[depth_ - 1] : nullptr; }
  void push(Context& context) {
    REQUIRE(depth_ < std::size(items_), OUT_OF_MEMORY, "%zu contexts were pushed and never popped", depth_);
    items_[depth_++] = &context;
  }
  void pop() { depth_ -= depth_ > 0; }

 private:
  Context* items_[256];
  std::size_t depth_;
};
thread_local ContextStack context_stack;

Context& known_context(CUcontext handle) { return *contexts.at(handle, "context", CUDA_ERROR_INVALID_CONTEXT); }

Context& alive(Context& context) {
  REQUIRE(context.active, CONTEXT_IS_DESTROYED, "the context was destroyed, reset or released for the last time");
  return context;
}

Context& top_context() {
  REQUIRE(context_stack.top(), INVALID_CONTEXT, "no context is current on this thread");
  return alive(*context_stack.top());
}

Context& given_or_top(CUcontext handle) { return handle ? live_context(handle) : top_context(); }

// An inactive primary context may be made current; it is the next call that fails.
Context& bindable(CUcontext handle) {
  Context& context = known_context(handle);
  return context.device->primary == &context ? context : alive(context);
}

Context& new_context(Device& on) {
  const auto context = std::make_shared<Context>();
  context->device = &on;
  context->handle = contexts.add(context);
  return *context;
}

Context& primary_context(CUdevice ordinal) {
  Device& on = device(ordinal);
  if (!on.primary) on.primary = &new_context(on);
  return *on.primary;
}

unsigned checked_flags(unsigned flags) {
  REQUIRE(!(flags & ~CU_CTX_FLAGS_MASK) && std::popcount(flags & CU_CTX_SCHED_MASK) <= 1, INVALID_VALUE,
          "bad context flags %#x", flags);
  return flags;
}

void activate(Context& context) {
  if (context.device->fatal != CUDA_SUCCESS)
    refuse(context.device->fatal, "after a kernel fault only a new process can use this device again");
  static unsigned long long last_id = 0;
  context.id = ++last_id;
  context.active = true;
  context.fault = CUDA_SUCCESS;
  context.limits = {{CU_LIMIT_STACK_SIZE, 1024},
                    {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20},
                    {CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20},
                    {CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048},
                    {CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64},
                    {CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0}};
}

void tear_down(Context& context) {
  finish_all(context);
  reclaim_streams(context);
  reclaim_events(context);
  reclaim_libraries(context);
  reclaim_modules(context);
  reclaim_memory(context);
  context.peers.clear();
  context.active = false;
}

void create_context(CUcontext* out, unsigned flags, CUdevice ordinal) {
  deref(out);
  Context& context = new_context(device(ordinal));
  context.flags = checked_flags(flags);
  activate(context);
  context_stack.push(context);
  ++outstanding.contexts;
  *out = context.handle;
}

void synchronize(Context& context) {
  forbid_while_capturing_in(context.healthy());
  finish_all(context);
  trim_pools();
  context.healthy();
}

std::size_t& limit_of_current(CUlimit limit) {
  Context& context = current_context();
  REQUIRE(context.limits.contains(limit), UNSUPPORTED_LIMIT, "unknown limit %d", limit);
  return context.limits[limit];
}

}  // namespace

Context& current_context() { return top_context().healthy(); }
Context& live_context(CUcontext handle) { return alive(known_context(handle)); }

std::vector<OperationPtr> last_operations_of_all_streams() {
  std::vector<OperationPtr> ends;
  contexts.for_each([&](const Context& context) {
    if (context.legacy_stream) ends.push_back(context.legacy_stream->last);
    for (const auto& stream : context.streams) ends.push_back(stream->last);
  });
  return ends;
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice ordinal) {
  return call(__func__, [&] {
    deref(out);
    Context& context = primary_context(ordinal);
    if (!context.active) activate(context);
    ++context.retains;
    ++outstanding.contexts;
    *out = context.handle;
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  return call(__func__, [&] {
    Context& context = primary_context(ordinal);
    REQUIRE(context.retains > 0, INVALID_CONTEXT, "the primary context was released more often than retained");
    --outstanding.contexts;
    if (--context.retains == 0) tear_down(context);
  });
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
  return call(__func__, [&] { tear_down(primary_context(ordinal)); });
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
  return call(__func__, [&] { primary_context(ordinal).flags = checked_flags(flags); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
  return call(__func__, [&] {
    deref(flags) = primary_context(ordinal).flags;
    deref(active) = primary_context(ordinal).active;
  });
}

CUresult cuCtxCreate_v2(CUcontext* out, unsigned flags, CUdevice ordinal) {
  return call(__func__, [&] { create_context(out, flags, ordinal); });
}

CUresult cuCtxCreate_v3(CUcontext* out, CUexecAffinityParam*, int affinities, unsigned flags, CUdevice ordinal) {
  return call(__func__, [&] {
    REQUIRE(affinities == 0, UNSUPPORTED_EXEC_AFFINITY, "execution affinity is not simulated");
    create_context(out, flags, ordinal);
  });
}

CUresult cuCtxCreate_v4(CUcontext* out, CUctxCreateParams* options, unsigned flags, CUdevice ordinal) {
  return call(__func__, [&] {
    REQUIRE(!options || (!options->execAffinityParams && !options->cigParams), NOT_SUPPORTED,
            "execution affinity and graphics contexts are not simulated");
    create_context(out, flags, ordinal);
  });
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
  return call(__func__, [&] {
    Context& context = known_context(handle);
    REQUIRE(context.device->primary != &context, INVALID_CONTEXT, "a primary context is released, not destroyed");
    REQUIRE(context.active, INVALID_CONTEXT, "the context was already destroyed");
    tear_down(context);
    --outstanding.contexts;
    if (context_stack.top() == &context) context_stack.pop();
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
  return call(__func__, [&] { context_stack.push(bindable(handle)); });
}

CUresult cuCtxPopCurrent_v2(CUcontext* out) {
  return call(__func__, [&] {
    REQUIRE(context_stack.top(), INVALID_CONTEXT, "this thread's context stack is empty");
    set_optional(out, context_stack.top()->handle);
    context_stack.pop();
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return call(__func__, [&] {
    Context* context = handle ? &bindable(handle) : nullptr;
    context_stack.pop();
    if (context) context_stack.push(*context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* out) {
  return call(__func__, [&] { deref(out) = context_stack.top() ? context_stack.top()->handle : nullptr; });
}

CUresult cuCtxGetDevice(CUdevice* out) {
  return call(__func__, [&] { deref(out) = top_context().device->ordinal; });
}

CUresult cuCtxGetDevice_v2(CUdevice* out, CUcontext handle) {
  return call(__func__, [&] { deref(out) = given_or_top(handle).device->ordinal; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return call(__func__, [&] { deref(flags) = top_context().flags; });
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long* id) {
  return call(__func__, [&] { deref(id) = given_or_top(handle).id; });
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return call(__func__, [&] {
    given_or_top(handle);
    deref(version) = 3020;
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&] { synchronize(top_context()); });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return call(__func__, [&] { synchronize(given_or_top(handle)); });
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return call(__func__, [&] { deref(value) = limit_of_current(limit); });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return call(__func__, [&] { limit_of_current(limit) = value; });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    top_context();
    set_optional(least, 0);
    set_optional(greatest, greatest_priority);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  return call(__func__, [&] {
    Context &context = current_context(), &peer = live_context(handle);
    REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
    REQUIRE(&peer != &context, INVALID_CONTEXT, "a context cannot be its own peer");
    REQUIRE(peer.device != context.device, PEER_ACCESS_UNSUPPORTED, "both contexts are on the same device");
    REQUIRE(context.peers.insert(&peer).second, PEER_ACCESS_ALREADY_ENABLED, "access to this peer is already on");
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext handle) {
  return call(__func__, [&] {
    Context &context = current_context(), &peer = live_context(handle);
    REQUIRE(context.peers.contains(&peer), PEER_ACCESS_NOT_ENABLED, "access to this peer is not on");
    finish_all(context);
    context.peers.erase(&peer);
  });
}
