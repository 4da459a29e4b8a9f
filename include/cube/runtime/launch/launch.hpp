// A launch. Once its specialization is loaded, it allocates nothing, and makes the one call that queues it.
#pragma once

#include <cube/runtime/memory/allocation.hpp>
#include <cube/runtime/specialization/specialize.hpp>
#include <mutex>

namespace cube::detail {

[[noreturn, gnu::cold]] inline void refuse_device(const Call& call, const Argument& argument,
                                                  const DeviceCore& device) {
  refuse_launch(call.kernel, {call.name_of(argument), " is on the device ", argument.extent.allocation->device.name,
                              ", but the launch is on ", device.name, ". Copy it to a buffer there first"});
}

inline void check_devices(const Call& call, const DeviceCore& device) {
  for (const Argument& argument : call) {
    const Allocation* const allocation = argument.extent.allocation;
    if (allocation != nullptr && &allocation->device != &device) refuse_device(call, argument, device);
  }
}

[[gnu::cold]] inline Program& load(DeviceCore& device, Specialization& specialization) {
  // A program that makes a new kernel for each launch and never syncs is made to wait after this many.
  constexpr std::size_t max_orphans = 256;
  std::size_t orphans = 0;
  {
    const std::lock_guard lock(specialization.loading);
    if (specialization.program != nullptr) return *specialization.program;
    specialization.program = with_room(device, [&] { return device.backend.load(*specialization.traced); });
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
  [[gnu::cold]] UploadedInfo(StreamCore& stream, u64 bytes)
      : pinned(allocate_pinned(stream.device, bytes)), on_device(allocate_pooled(stream, bytes, false)) {}

  std::shared_ptr<Allocation> pinned, on_device;
};

/// Gives whether the stream's log of reports needs `limit_reports`.
inline bool queue_launch(StreamCore& stream, const Call& call, const Specialization& specialization,
                         Invocation& invocation, const UploadedInfo* info) {
  DeviceCore& device = stream.device;
  Program& program = *specialization.program;
  const u8* const written = specialization.written.data();
  const std::lock_guard lock(device.mutex);
  const struct Turn {
    DeviceCore& device;
    ~Turn() {
      if (device.backend.is_shared.load(std::memory_order_relaxed)) device.hand_back();
    }
  } turn{device};
  if (!device.recordings.empty()) device.refuse_while_recording("launch");
  bool has_waited = false;
  for (std::size_t i = 0; i < call.count; ++i) has_waited |= stream.follow({call.arguments[i].extent, written[i] != 0});

  invocation.serial = device.advance(stream) + 1;
  if (info != nullptr) stream.note_all({{info->pinned->whole(), false}, {info->on_device->whole(), true}}, false);
  program.last_launch.store(invocation.serial, std::memory_order_relaxed);
  const bool is_timed = device.timer.watchers != 0;
  if (is_timed) device.timer.start(stream, program, invocation.units);
  device.backend.launch(program, invocation);

  for (std::size_t i = 0; i < call.count; ++i) stream.note({call.arguments[i].extent, written[i] != 0});
  device.failures.note_launch(stream, program, invocation, device.may_have_failed(program.can_report));
  if (is_timed) device.timer.stop(stream);
  if (has_waited) stream.mark_handover();
  return program.can_report && device.count_reports(stream.reports, 1);
}

[[gnu::cold]] inline bool launch_with_upload(StreamCore& stream, const Call& call, const Specialization& specialization,
                                             Invocation& invocation) {
  const UploadedInfo info(stream, specialization.program->uploaded_bytes);
  invocation.pinned_info = info.pinned->address;
  invocation.device_info = info.on_device->address;
  return with_room(stream.device, [&] { return queue_launch(stream, call, specialization, invocation, &info); });
}

CUBE_DETAIL_SEAM void seam::launch(StreamCore& stream, const Call& call, Profile* profile) {
  if (stream.recorder != nullptr) return recorder_of(stream)->launch(call);
  DeviceCore& device = stream.device;
  if (profile != nullptr && !device.backend.can_profile()) {
    fail<Unsupported>({message_prefix(call.kernel.name, call.kernel.location),
                       "only the check device can profile, and this is ", device.name,
                       ". Use Device::open(\"check\"), with buffers of its own"});
  }
  check_devices(call, device);
  const Plan plan = plan_launch(call);
  if (volume(plan.cubes) == 0) return;
  const Selected selected = specialize({call, plan, device.target, &device.backend});
  Specialization& specialization = selected.specialization;
  const Program& program = program_of(device, specialization);
  Invocation invocation{plan.cubes, selected.arguments(), 0, profile, call.launch.units, stream.handle, stream.log};
  if (device.failures.is_long()) limit_work_log(device);
  const bool needs_limit =
      program.uploaded_bytes != 0
          ? launch_with_upload(stream, call, specialization, invocation)
          : with_room(device, [&] { return queue_launch(stream, call, specialization, invocation, nullptr); });
  if (needs_limit) limit_reports(stream.reports, stream);
}

}  // namespace cube::detail
