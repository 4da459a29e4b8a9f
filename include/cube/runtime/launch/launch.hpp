// Launches a kernel. Once its specialization is loaded, a launch allocates nothing and makes one call to queue it.
#pragma once

#include <cube/runtime/memory/allocation.hpp>
#include <cube/runtime/specialization/specialize.hpp>
#include <memory>
#include <mutex>

namespace cube::detail {

[[noreturn]] inline void refuse_device(const Call& call, const Argument& argument, const DeviceCore& device) {
  refuse_launch(call.kernel, {call.name_of(argument), " is on the device ", argument.extent.allocation->device.name,
                              ", but the launch is on ", device.name, ". Copy it to a buffer there first"});
}

[[noreturn]] inline void refuse_read_only(const Call& call, const Argument& argument) {
  refuse_launch(call.kernel, {call.name_of(argument), " is read-only, but its parameter's elements are not const. ",
                              "Pass a writable array, or make them const if the kernel only reads them"});
}

/// Checks that each buffer is on the device, and allows what its parameter may do.
inline void check_devices(const Call& call, const DeviceCore& device) {
  for (const Argument& argument : call) {
    const Allocation* const allocation = argument.extent.allocation;
    if (allocation == nullptr) continue;
    if (&allocation->device != &device) refuse_device(call, argument, device);
    if (allocation->is_read_only && argument.parameter.writable) refuse_read_only(call, argument);
  }
}

/// Compiles and loads a specialization, unless that has been done.
[[gnu::cold]] inline Program& load(DeviceCore& device, Specialization& specialization) {
  // A program that makes a new kernel for each launch and never syncs is made to wait after this many.
  constexpr std::size_t max_orphans = 256;
  std::size_t orphans = 0;
  {
    const std::lock_guard lock(specialization.loading);
    if (specialization.program != nullptr) return *specialization.program;
    specialization.program = retry_after_trim(device, [&] { return device.backend.load(*specialization.traced); });
    specialization.program->footprint = specialization.footprint;
    specialization.traced = nullptr;
    orphans = device.backend.programs.add(specialization.program);
    specialization.is_loaded.store(true, std::memory_order_release);
  }
  if (orphans > max_orphans && !device.is_recording()) device.wait_for_own_work();
  return *specialization.program;
}

inline Program& program_of(DeviceCore& device, Specialization& specialization) {
  return specialization.is_loaded.load(std::memory_order_acquire) ? *specialization.program
                                                                  : load(device, specialization);
}

/// The memory for launch information that does not fit among a kernel's parameters.
struct UploadedInfo {
  /// Allocates it, and gives its addresses to the invocation.
  UploadedInfo(StreamCore& stream, u64 bytes, Invocation& invocation)
      : pinned(allocate_pinned(stream.device, bytes)), on_device(allocate_pooled(stream, bytes, false)) {
    invocation.pinned_info = pinned->address;
    invocation.device_info = on_device->address;
  }

  const std::shared_ptr<Allocation> pinned, on_device;
  const BufferAccess accesses[2] = {{pinned->whole(), false}, {on_device->whole(), true}};
};

/// Returns whether the caller must call `limit_reports`.
inline bool queue_launch(StreamCore& stream, const Call& call, const Specialization& specialization,
                         Invocation& invocation, const UploadedInfo* info) {
  DeviceCore& device = stream.device;
  Program& program = *specialization.program;
  const DeviceCore::Lock lock(device);
  device.refuse_while_recording("launch");
  bool has_waited = false;
  for (std::size_t i = 0; i < call.count; ++i)
    has_waited |= stream.wait_for_conflicts(specialization.access_to(call, i));

  invocation.serial = device.streams.add_work(stream) + 1;
  if (info != nullptr) stream.note_accesses({info->accesses, std::size(info->accesses)}, false);
  program.last_launch.store(invocation.serial, std::memory_order_relaxed);
  const bool is_timed = device.timer.is_on();
  if (is_timed) device.timer.start(stream, program, invocation.units);
  device.backend.launch(program, invocation);

  for (std::size_t i = 0; i < call.count; ++i) stream.note_access(specialization.access_to(call, i));
  device.failures.note_launch(stream, program, invocation, device.may_have_failed(program.can_report));
  if (is_timed) device.timer.stop(stream);
  if (has_waited) stream.mark_latest();  // For the same reason as in `note_accesses`.
  return program.can_report && device.count_reports(stream.reports, 1);
}

CUBE_DETAIL_API void api::launch(StreamCore& stream, const Call& call, Profile* profile) {
  if (stream.recorder != nullptr) return recorder_of(stream)->launch(call);
  DeviceCore& device = stream.device;
  if (profile != nullptr && !device.backend.interprets()) {
    fail<Unsupported>({message_prefix(call.kernel.name, call.kernel.location),
                       "only the check device can profile, and this is ", device.name,
                       ". Use Device::open(\"check\"), with buffers of its own"});
  }
  check_devices(call, device);
  const Plan plan = plan_launch(call, device.target);
  if (volume(plan.cubes) == 0) return;
  const SelectedSpecialization selected = specialize({call, plan, device.target, &device.backend});
  const Program& program = program_of(device, selected.specialization);
  Invocation invocation{.cubes = plan.cubes,
                        .arguments = selected.arguments(),
                        .profile = profile,
                        .units = selected.specialization.units_for(call),
                        .stream = stream.handle,
                        .log = stream.report_log};
  limit_work_log(device);
  std::unique_ptr<const UploadedInfo> info;
  if (program.uploaded_bytes != 0) info = std::make_unique<UploadedInfo>(stream, program.uploaded_bytes, invocation);
  const auto queue = [&] { return queue_launch(stream, call, selected.specialization, invocation, info.get()); };
  if (retry_after_trim(device, queue)) limit_reports(stream.reports, stream);
}

}  // namespace cube::detail
