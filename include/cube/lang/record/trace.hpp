// The recording that is in progress on this thread while a kernel's lambda runs.
#pragma once

#include <pthread.h>
#include <cube/support/span.hpp>
#include <vector>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <cube/core/error.hpp>
#include <cube/ir/builder.hpp>
#include <cube/lang/record/body_log.hpp>
#include <exception>
#include <string>
#include <utility>

namespace cube::detail {

inline constexpr u32 max_trace_ops = 1'000'000;
inline constexpr u32 max_trace_nesting = 256;

/// What a proxy holds: a value, and the trace that made it.
struct Handle {
  ir::Value value = {};
  u32 trace = 0;
};

/// A position among the nodes that have been recorded.
struct Mark {
  ir::RegionId region = ir::no_id;
  std::size_t size = 0;

  bool operator==(const Mark&) const = default;
};

/// The addresses at which this thread's stack is about to run out.
struct StackReserve {
  std::uintptr_t begin = 0, bytes = 0;

  static StackReserve find() {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
    void* lowest = nullptr;
    std::size_t size = 0;
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
    return {reinterpret_cast<std::uintptr_t>(lowest), size / 8};
  }

  bool is_reached() const { return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - begin < bytes; }
};

class Trace;

// One of each serves the whole process, also where a shared library with hidden symbols holds the kernel.
[[gnu::visibility("default")]] inline thread_local Trace* active_trace = nullptr;
[[gnu::visibility("default")]] inline std::atomic<u32> trace_count;

class Trace : public ir::Builder {
 public:
  /// Records into `function` until it is destroyed.
  explicit Trace(ir::Function& function, BodyLog* bodies = nullptr)
      : Builder(function), outer_(std::exchange(active_trace, this)), bodies_(bodies) {
    static thread_local const StackReserve reserve = StackReserve::find();
    serial_ = ++trace_count;
    reserve_ = reserve;
    location = function.signature.location;
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { active_trace = outer_; }

  /// Every step of a kernel passes through here, so this is where lines are noted and runaways are stopped.
  static Trace& current(SourceLocation at = {}) {
    if (active_trace == nullptr) {
      detail::fail<TraceError>({at.line != 0 ? text({at.file, ":", at.line, ": "}) : "",
                                "a device value or operation was used outside a kernel. Move it into the lambda of a "
                                "Kernel; on the host, use Buffer and plain numbers"});
    }
    active_trace->note(at);
    active_trace->check_health();
    return *active_trace;
  }

  /// For destructors, which must not throw: the next step of the trace `serial`, or its end, fails in their place.
  static void fail_later(u32 serial, SourceLocation at, const char* message) {
    if (active_trace == nullptr || active_trace->serial_ != serial || !active_trace->failure_.empty()) return;
    active_trace->failure_ = message_prefix(active_trace->signature().name, at) + message;
  }

  template <class Kind = TraceError>
  [[noreturn]] void fail(Pieces message) const {
    detail::fail<Kind>({message_prefix(signature().name, location), text(message)});
  }

  const ir::Signature& signature() const { return function().signature; }
  u32 serial() const { return serial_; }
  Handle handle(ir::Value value) const { return {value, serial_}; }

  /// The value behind a handle, if it may be used here.
  ir::Value use(Handle handle) const {
    if (handle.trace != serial_) {
      fail(
          {"this uses a value of another kernel, or of another specialization of this one. Do not keep device values "
           "in statics or captures; pass data through buffers"});
    }
    const ir::RegionId scope = function().scope(handle.value);
    if (scope != ir::no_id && (scope >= open_.size() || open_[scope] == 0)) {
      const SourceLocation made = function().definition(handle.value).location;
      fail({"this uses a value outside the region (branch or loop) that made it, at ", made.file, ":", made.line,
            ". Declare a Var before the region, and assign to it inside"});
    }
    return handle.value;
  }

  /// A number of the host's. Each float is a node of its own, so that code does not depend on which happen to be equal.
  ir::Value literal(ir::Type type, u64 bits) {
    if (!is_float(type.scalar)) return constant(type, bits);
    const ir::ConstantAttributes attributes{.bits = bits, .host_float_index = host_floats_++, .is_host_float = true};
    return function().make_node(ir::Op::constant, {}, attributes, {type}, ir::no_id, {}).result();
  }

  /// These surround the user's code in a branch or a loop. The first gives whether to run it, and the second whether to
  /// run it again. Only the search for host variables departs from running it once.
  bool begin_body(bool is_loop = false) {
    return bodies_ == nullptr || bodies_->begin(function().node_count(), location, is_loop);
  }
  bool end_body() {
    note_write();  // What follows must not depend on whether it did write.
    return bodies_ != nullptr && bodies_->end(function().node_count());
  }

  void enter(ir::RegionId inner) {
    if (around_.size() >= max_trace_nesting) fail_nesting();
    if (inner >= open_.size()) open_.resize(inner + 1);
    open_[inner] = 1;
    around_.push_back(std::exchange(region, inner));
  }

  /// Closes `inner` without ending it.
  void leave(ir::RegionId inner) {
    expect_region(inner);
    open_[inner] = 0;
    region = around_.back();
    around_.pop_back();
  }

  bool is_in_loop() const {
    const auto is_loop_body = [&](ir::RegionId id) {
      return id != ir::Function::body && is_loop(function().node(function().region(id).owner).op);
    };
    for (const ir::RegionId id : around_) {
      if (is_loop_body(id)) return true;
    }
    return is_loop_body(region);
  }

  Mark mark() const { return {region, function().region(region).nodes.size()}; }

  /// Removes what was recorded after `from`, to be put into another region by `adopt`.
  std::vector<ir::NodeId> take_since(Mark from) {
    ir::IdList<ir::NodeId>& nodes = function().region(region).nodes;
    if (from.region != region || from.size > nodes.size()) {
      fail({"this continues an if_ or a condition that was begun elsewhere. Write the whole of it as one expression"});
    }
    std::vector<ir::NodeId> taken(nodes.begin() + from.size, nodes.end());
    nodes.truncate(from.size);
    return taken;
  }

  void adopt(ir::RegionId empty, Span<ir::NodeId> nodes) {
    for (const ir::NodeId id : nodes) function().node(id).parent = empty;
    function().region(empty).nodes = ir::IdList<ir::NodeId>(nodes);
  }

  /// Notes that memory may have changed, and says whether it may have since `value` was read.
  void note_write() { last_write_ = function().node_count(); }
  bool is_fresh(ir::Value value) const {
    const ir::Node& read = function().definition(value);
    return read.id >= last_write_ && read.parent == region;
  }

  void finish() {
    check_health();
    expect_region(ir::Function::body);
    add(ir::Op::exit, {});
    check_nesting(ir::Function::body, 0);
  }

 private:
  void note(SourceLocation at) {
    // A Var that std::vector or cube itself makes is better placed by the user's line before it.
    const auto is_in = [&](const char* folder) { return std::strstr(at.file, folder) != nullptr; };
    if (at.line != 0 && (at.file == location.file || !(is_in("/include/c++/") || is_in("cube/lang/") ||
                                                       is_in("cube/runtime/") || is_in("boost/hana/"))))
      location = at;
  }

  void check_health() const {
    if (!failure_.empty()) detail::fail<TraceError>({failure_});
    if (function().node_count() > max_trace_ops) {
      fail({"the kernel has grown past the limit of ", max_trace_ops,
            " ops. A C++ loop is unrolled while tracing; loop on the device with range, while_ or loop"});
    }
    if (reserve_.is_reached()) {
      fail(
          {"the kernel's C++ calls nest so deeply that the stack is running out. Recursion is unrolled while tracing, "
           "so a device condition cannot end it; write it as a loop"});
    }
  }

  void expect_region(ir::RegionId expected) const {
    if (region != expected)
      fail({"an exception left a device branch or loop half recorded. Do not catch it inside the kernel"});
  }

  // else_if, && and || nest regions that were never open together.
  void check_nesting(ir::RegionId id, u32 depth) {
    for (const ir::NodeId node : function().region(id).nodes) {
      for (const ir::RegionId inner : function().node(node).regions) {
        location = function().node(node).location;
        if (depth >= max_trace_nesting) fail_nesting();
        check_nesting(inner, depth + 1);
      }
    }
  }

  [[noreturn]] void fail_nesting() const {
    fail({"branches and loops nest deeper than the limit of ", max_trace_nesting,
          ". Recursion is unrolled while tracing, so a device condition cannot end it; write it as a loop"});
  }

  Trace* outer_;
  BodyLog* bodies_;
  u32 serial_ = 0, host_floats_ = 0;
  StackReserve reserve_;
  std::vector<u8> open_ = {1};
  std::vector<ir::RegionId> around_;
  ir::NodeId last_write_ = 0;
  std::string failure_;
};

inline ir::Value use(Handle handle) { return Trace::current().use(handle); }
inline Handle keep(ir::Value value) { return Trace::current().handle(value); }

/// Fails the trace if it is destroyed before `fulfil`, other than by an exception.
class Obligation {
 public:
  Obligation(SourceLocation at, const char* complaint)
      : trace_(Trace::current(at).serial()), at_(at), complaint_(complaint) {}
  Obligation(const Obligation&) = delete;
  Obligation& operator=(const Obligation&) = delete;
  ~Obligation() {
    if (!is_fulfilled() && std::uncaught_exceptions() == exceptions_) Trace::fail_later(trace_, at_, complaint_);
  }

  void fulfil() { complaint_ = nullptr; }
  bool is_fulfilled() const { return complaint_ == nullptr; }
  SourceLocation location() const { return at_; }

 private:
  u32 trace_;
  int exceptions_ = std::uncaught_exceptions();
  SourceLocation at_;
  const char* complaint_;
};

}  // namespace cube::detail
