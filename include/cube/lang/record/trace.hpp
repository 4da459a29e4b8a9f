// Trace: the IR builder into which the language's functions record while a kernel's lambda runs on this thread.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cube/core/error.hpp>
#include <cube/ir/builder.hpp>
#include <cube/lang/record/body_log.hpp>
#include <cube/support/span.hpp>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cube::detail {

inline constexpr u32 max_trace_ops = 1'000'000;
inline constexpr u32 max_trace_nesting = 256;

/// What a proxy holds: an IR value, and the id of the trace that made it.
struct Handle {
  ir::Value value = {};
  u32 trace = 0;
};

/// The end of a region at some moment of the trace.
struct InsertionPoint {
  ir::RegionId region = ir::no_id;
  std::size_t size = 0;

  bool operator==(const InsertionPoint&) const = default;
};

/// The lowest eighth of this thread's stack. A trace that gets there is taken for runaway recursion.
struct StackGuard {
  std::uintptr_t begin = 0, bytes = 0;

  static StackGuard find() {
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
namespace record {
struct OpenCall;
}

// Default visibility gives the process one copy of each, even if a kernel is in a shared library with hidden symbols.
[[gnu::visibility("default")]] inline thread_local Trace* active_trace = nullptr;
[[gnu::visibility("default")]] inline std::atomic<u32> trace_count;

class Trace : public ir::Builder {
 public:
  /// Records into `function` until it is destroyed.
  explicit Trace(ir::Function& function, BodyLog* bodies = nullptr)
      : Builder(function), outer_(std::exchange(active_trace, this)), bodies_(bodies) {
    static thread_local const StackGuard stack_guard = StackGuard::find();
    id_ = ++trace_count;
    stack_guard_ = stack_guard;
    location = function.signature.location;
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { active_trace = outer_; }

  const record::OpenCall* open_call = nullptr;  ///< of the innermost Function

  /// Every operation of the language calls this, so it is where the user's line is stored and the limits are checked.
  static Trace& current(SourceLocation at = {}) {
    if (active_trace == nullptr) {
      detail::fail<TraceError>({at.line != 0 ? text({at.file, ":", at.line, ": "}) : "",
                                "a device value or operation was used outside a kernel. Move it into the lambda of a "
                                "Kernel; on the host, use Buffer and plain numbers"});
    }
    active_trace->set_location(at);
    active_trace->check_limits();
    return *active_trace;
  }

  /// For destructors, which must not throw. The next operation of the trace `id`, or its end, throws instead.
  static void fail_later(u32 id, SourceLocation at, const char* message) {
    if (active_trace == nullptr || active_trace->id_ != id || !active_trace->deferred_error_.empty()) return;
    active_trace->deferred_error_ = message_prefix(active_trace->signature().name, at) + message;
  }

  template <class Kind = TraceError>
  [[noreturn]] void fail(TextParts message) const {
    detail::fail<Kind>({message_prefix(signature().name, location), text(message)});
  }

  const ir::Signature& signature() const { return function().signature; }
  u32 id() const { return id_; }
  Handle handle(ir::Value value) const { return {value, id_}; }

  /// The value behind a handle. It throws if the value belongs to another trace, or to a region that has been closed.
  ir::Value resolve(Handle handle) const {
    if (handle.trace != id_) {
      fail(
          {"this uses a value of another kernel, or of another specialization of this one. Do not keep device values "
           "in statics or captures; pass data through buffers"});
    }
    const ir::RegionId scope = function().scope(handle.value);
    if (scope != ir::no_id && (scope >= is_open_.size() || !is_open_[scope])) {
      const SourceLocation made = function().definition(handle.value).location;
      fail({"this uses a value outside the region (branch, loop or Function) that made it, at ", made.file, ":",
            made.line, ". Declare a Var before the region, and assign to it inside"});
    }
    return handle.value;
  }

  /// A constant for a host number. Each float gets a node of its own, so that the code does not depend on which floats
  /// happen to be equal.
  ir::Value literal(ir::Type type, u64 bits) {
    if (!is_float(type.scalar)) return constant(type, bits);
    const ir::ConstantAttributes attributes{.bits = bits, .host_float_index = host_floats_++, .is_host_float = true};
    return function().make_node(ir::Op::constant, {}, attributes, {type}, ir::no_id, {}).result();
  }

  /// These surround the user's code in a branch or a loop. The first returns whether to run it, and the second whether
  /// to run it again. It runs exactly once, except in the `check` device's search for host variables that a body
  /// changes.
  bool begin_body(bool is_loop = false) {
    return bodies_ == nullptr || bodies_->begin(function().node_count(), location, is_loop);
  }
  bool end_body() {
    note_write();  // The nodes that follow must be the same whether or not the body ran.
    return bodies_ != nullptr && bodies_->end(function().node_count());
  }

  void enter(ir::RegionId inner) {
    if (enclosing_.size() >= max_trace_nesting) fail_nesting();
    if (inner >= is_open_.size()) is_open_.resize(inner + 1);
    is_open_[inner] = true;
    enclosing_.push_back(std::exchange(region, inner));
  }

  /// Returns to the enclosing region. It adds no terminator to `inner`.
  void leave(ir::RegionId inner) {
    expect_region(inner);
    is_open_[inner] = false;
    region = enclosing_.back();
    enclosing_.pop_back();
  }

  /// A loop around the call of a Function does not count inside it.
  bool is_in_loop() const {
    for (std::size_t depth = enclosing_.size(); depth > 0; --depth) {
      const ir::Op owner = function().owner(depth == enclosing_.size() ? region : enclosing_[depth]).op;
      if (is_loop(owner) || owner == ir::Op::function) return is_loop(owner);
    }
    return false;
  }

  /// Whether the current region is a function of a tile's elements, or lies in one.
  bool is_in_tile_function() const {
    const auto is_of_tile_op = [&](ir::RegionId id) {
      return id != ir::Function::body && is_tile_op(function().owner(id).op);
    };
    return is_of_tile_op(region) || std::ranges::any_of(enclosing_, is_of_tile_op);
  }

  InsertionPoint insertion_point() const { return {region, function().region(region).nodes.size()}; }

  /// Removes what was recorded after `from`, to be put into another region by `adopt`.
  std::vector<ir::NodeId> take_since(InsertionPoint from) {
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

  /// Must be called after every op that may change memory.
  void note_write() { last_write_ = function().node_count(); }
  /// Whether the load that gave `value` would give the same if it were recorded again now.
  bool is_up_to_date(ir::Value value) const {
    const ir::Node& read = function().definition(value);
    return read.id >= last_write_ && read.parent == region;
  }

  void finish() {
    check_limits();
    expect_region(ir::Function::body);
    add(ir::Op::exit, {});
    check_nesting(ir::Function::body, 0);
  }

 private:
  /// Ignores lines in libraries: for a Var that std::vector or cube itself makes, the user's last line says more.
  void set_location(SourceLocation at) {
    if (at.line != 0 && (at.file == location.file || !is_library_file(at.file)))
      location = {at.file, at.line, location.call};
  }

  static bool is_library_file(std::string_view file) {
    const auto is_in = [&](std::string_view folder) { return file.find(folder) != std::string_view::npos; };
    return is_in("/include/c++/") || is_in("cube/lang/") || is_in("cube/tiles/") || is_in("cube/runtime/") ||
           is_in("boost/hana/");
  }

  void check_limits() const {
    if (!deferred_error_.empty()) detail::fail<TraceError>({deferred_error_});
    if (function().node_count() > max_trace_ops) {
      fail({"the kernel has grown past the limit of ", max_trace_ops,
            " ops. A C++ loop is unrolled while tracing; loop on the device with range, while_ or loop"});
    }
    if (stack_guard_.is_reached()) {
      fail(
          {"the kernel's C++ calls nest so deeply that the stack is running out. Recursion is unrolled while tracing, "
           "so a device condition cannot end it; write it as a loop"});
    }
  }

  void expect_region(ir::RegionId expected) const {
    if (region != expected)
      fail({"an exception left a device branch or loop half recorded. Do not catch it inside the kernel"});
  }

  // else_if, && and || nest regions that were never open at the same time, so `enter` does not see their depth.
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
  u32 id_ = 0, host_floats_ = 0;
  StackGuard stack_guard_;
  std::vector<bool> is_open_ = {true};  // by region
  std::vector<ir::RegionId> enclosing_;
  ir::NodeId last_write_ = 0;
  std::string deferred_error_;
};

inline ir::Value resolve(Handle handle) { return Trace::current().resolve(handle); }
inline Handle to_handle(ir::Value value) { return Trace::current().handle(value); }

/// Makes the trace fail with `message` if it is destroyed before `complete` is called, unless an exception is
/// unwinding.
class CompletionGuard {
 public:
  CompletionGuard(SourceLocation at, const char* message)
      : trace_(Trace::current(at).id()), at_(at), message_(message) {}
  CompletionGuard(const CompletionGuard&) = delete;
  CompletionGuard& operator=(const CompletionGuard&) = delete;
  ~CompletionGuard() {
    if (!is_complete() && std::uncaught_exceptions() == exceptions_) Trace::fail_later(trace_, at_, message_);
  }

  void complete() { message_ = nullptr; }
  bool is_complete() const { return message_ == nullptr; }
  SourceLocation location() const { return at_; }

 private:
  u32 trace_;
  int exceptions_ = std::uncaught_exceptions();
  SourceLocation at_;
  const char* message_;
};

}  // namespace cube::detail
