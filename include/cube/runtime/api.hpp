// The type-erased functions that the public templates call. Only through these do they reach the rest of the runtime,
// the passes, the code generators and the devices.
//
// devices/registry.hpp includes the definitions: inline in each translation unit, or once in the file that defines
// CUBE_IMPLEMENTATION. They are not virtual, so a header-only program compiles only those that it calls.
#pragma once

#include <atomic>
#include <cube/core/launch.hpp>
#include <cube/core/profile.hpp>
#include <cube/core/statistics.hpp>
#include <cube/core/target.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <cube/support/function_ref.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The one file that compiles the definitions for a whole program must emit them, so there they are not inline.
#ifdef CUBE_IMPLEMENTATION
#define CUBE_DETAIL_API
#else
#define CUBE_DETAIL_API inline
#endif

namespace cube::detail {

class KernelCore;

/// A launch as the user wrote it, with the types erased.
struct Call {
  KernelCore& kernel;
  const Launch& launch;
  Argument* arguments;
  std::size_t count;

  Argument* begin() const { return arguments; }
  Argument* end() const { return arguments + count; }
  std::string name_of(const Argument& argument) const {
    return argument_name(arguments, static_cast<std::size_t>(&argument - arguments));
  }
};

// These are opaque to the public headers. A DeviceCore lasts as long as the process.
class DeviceCore;
class StreamCore;
class EventCore;
class GraphCore;

using StreamHandle = std::shared_ptr<StreamCore>;

/// What a stream does with the work that it is given.
enum class StreamKind : u8 { runs, captures, compiles };

/// `scratch` is like `empty`, but in a graph each replay starts with it untainted.
enum class NewMemory : u8 { empty, scratch, zeroed, pinned };

/// Memory that some work reads, or may also write.
struct BufferAccess {
  Extent extent;
  bool writes;
};

/// Identifies the code that a trace has recorded.
struct Fingerprint {
  std::string code;          ///< all that was recorded, with its source lines, except for the values of `floats`
  std::vector<u64> floats;   ///< the bits of the host's floats, in the order in which they were used
  bool has_checks = false;   ///< whether it can fail a check or an assertion
  bool has_effects = false;  ///< whether it has a loop, a print or assembly
};

/// The stages of one compilation.
struct Artifacts {
  std::string ir, source, ptx, cubin;
  int registers = -1, spilled_bytes = -1;
  std::vector<u32> spirv = {};
};

/// Whether code that includes interop.hpp was built with CUDA's per-thread default streams.
[[gnu::visibility("default")]] inline std::atomic<bool> has_per_thread_streams = false;

/// Any thread may call these.
namespace api {

DeviceCore& open_default_device();
DeviceCore& open_device(std::string_view name);
/// For the buffers of a `precompile` for a named target: `check`, unless the build has left that out.
DeviceCore& open_device_for_compiling();
std::vector<std::string> device_names();
std::string describe_system();

const std::string& name_of(const DeviceCore& device);
std::string model_of(const DeviceCore& device);
std::string description_of(const DeviceCore& device);
Target target_of(const DeviceCore& device);
u32 multiprocessors_of(const DeviceCore& device);
DeviceCore& device_of(const StreamCore& stream);
DeviceCore& device_of(const Allocation& allocation);
StreamKind kind_of(const StreamCore& stream);

StreamCore& default_stream(DeviceCore& device);
StreamHandle new_stream(DeviceCore& device);
void sync(DeviceCore& device);
/// Like `sync`, but it leaves the failures of launches for later calls to throw.
void wait_for_all(DeviceCore& device);
void sync(StreamCore& stream);

std::shared_ptr<const EventCore> record(StreamCore& stream);
void wait(StreamCore& stream, const EventCore& event);
void sync(const EventCore& event);
bool is_done(const EventCore& event);
f64 seconds_between(const EventCore& earlier, const EventCore& later);

/// Sets `extent` to the whole allocation.
std::shared_ptr<Allocation> allocate(StreamCore& stream, u64 count, u64 element_bytes, NewMemory kind, Extent& extent);
MemoryUsage memory_usage(DeviceCore& device);
void trim(DeviceCore& device);

/// It has read all of `from` when it returns. A buffer that `is_new` may be written even inside a capture.
void write(StreamCore& stream, const Extent& to, const void* from, bool is_new);
/// Copies the elements of a view of `from`, in row-major order.
void read(void* to, const Extent& from, u64 element_bytes, Span<u64> shape, Span<i64> strides);
/// The extents have the same size, and at most one is pinned.
void copy(StreamCore& stream, const Extent& to, const Extent& from);
/// Waits until the host may use pinned memory. Unless the host `overwrites` it all, tainted values throw.
void acquire_for_host(const Extent& pinned, bool overwrites);
/// Throws as `read` does. It waits for the memory's writers only if a launch has failed, or still may.
void check_export(const Extent& extent);

/// `profile` may be null.
void launch(StreamCore& stream, const Call& call, Profile* profile);
Artifacts compile(const Call& call, const Target& target);
/// Is defined in a header-only program only if that includes tiles.hpp.
ir::Function lower_tiles(const ir::Function& raw);
/// Traces `body` on its own. `name` stands for the kernel's in errors.
Fingerprint fingerprint(const char* name, const Target& target, FunctionRef<void()> body,
                        SourceLocation at = SourceLocation::here());
/// Compiles what the body launches: for the device, or if there is a `target`, for that.
void precompile(DeviceCore& device, const Target* target, FunctionRef<void(const StreamHandle&)> body);
/// For a stream that `compiles`: if what the body launches on it does not compile, `precompile` does not throw.
void precompile_optionally(StreamCore& stream, FunctionRef<void()> body);
/// The target of `precompile(target, ...)` if this is its stream, and otherwise null.
const Target* named_target_of(const StreamCore& stream);
std::vector<KernelStats> measure(DeviceCore& device, FunctionRef<void()> body);

std::shared_ptr<const GraphCore> capture(DeviceCore& device, FunctionRef<void(const StreamHandle&)> body);
void replay(StreamCore& stream, const GraphCore& graph);

std::shared_ptr<Allocation> wrap_memory(StreamCore& stream, const void* address, u64 count, u64 element_bytes,
                                        u64 alignment, std::shared_ptr<const void> owner, Extent& extent);
/// From now on, work that may write this allocation is a LaunchError. No other thread may have a handle on it yet.
void forbid_writes(Allocation& allocation);
StreamHandle wrap_stream(DeviceCore& device, void* native);
void* native_stream(StreamCore& stream);
void* native_pointer(const Extent& extent);
/// Gives `work` the native stream, on which it may queue what reads and writes this memory.
void call_native(StreamCore& stream, Span<BufferAccess> accesses, FunctionRef<void(void*)> work);
/// Orders what foreign code has queued on `consumer` before cube's later work on this memory, and before its reuse.
void end_export(const StreamHandle& consumer, const Extent& extent) noexcept;

}  // namespace api
}  // namespace cube::detail
