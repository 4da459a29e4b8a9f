// Captures work in a graph, and replays it.
#pragma once

#include <algorithm>
#include <cstring>
#include <cube/runtime/launch/launch.hpp>
#include <cube/runtime/memory/copies.hpp>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

namespace cube::detail {

/// On a GPU the work is in a graph of the driver's. On any other device it is a list of steps.
class GraphCore {
 public:
  /// A launch if it has a program, a copy if it has a source, and otherwise a fill with zeros.
  struct Step {
    Extent to = {}, from = {};
    Program* program = nullptr;
    Invocation invocation = {};
    std::vector<Argument> arguments = {};
    std::vector<std::vector<u64>> axes = {};  ///< what the arguments' shapes and strides point to

    void run(Backend& backend, u64 first_serial) const {
      if (program != nullptr) {
        Invocation numbered = invocation;
        numbered.serial += first_serial;
        backend.launch(*program, numbered);
      } else if (from.bytes != 0) {
        backend.copy(nullptr, to.address, from.address, to.bytes);
      } else {
        backend.zero(nullptr, to.address, to.bytes);
      }
    }
  };

  explicit GraphCore(DeviceCore& device) : device(device) {}
  GraphCore(const GraphCore&) = delete;
  GraphCore& operator=(const GraphCore&) = delete;
  ~GraphCore() {
    if (native != nullptr) device.backend.close_graph(native);
    if (report_log == nullptr || device.mutex.is_abandoned()) return;
    // The failures of its last replays may not have been read yet.
    const DeviceCore::Lock lock(device);
    for (const MemoryUse& use : report_log->uses()) device.deferred.add(report_log, {use.stream, use.serial});
  }

  u64 report_log_address() const { return report_log != nullptr ? report_log->address : 0; }

  DeviceCore& device;
  void* native = nullptr;
  std::vector<Step> steps;

  u64 launches = 0, reporting_launches = 0;
  std::vector<BufferAccess> accesses;  ///< With these, a replay is ordered as a single launch is.
  const std::shared_ptr<WorkLog> work = std::make_shared<WorkLog>();  ///< Its launches are numbered from 1.
  std::set<std::shared_ptr<Program>> programs;
  std::set<std::shared_ptr<Allocation>> allocations;
  std::shared_ptr<Allocation> report_log;  ///< It is listed in the device's report logs until it is destroyed.
  mutable ReportWindow reports;            ///< under the device's lock
};

/// The stream of `Device::capture`.
class Capture final : public Recorder {
 public:
  explicit Capture(DeviceCore& device)
      : Recorder(device, device.backend, StreamKind::captures), graph_(std::make_shared<GraphCore>(device)) {}

  std::shared_ptr<const GraphCore> run(FunctionRef<void()> body) {
    try {
      handle = retry_after_trim(device, [&] { return backend.open_capture_stream(); });
      backend.begin_capture(handle);
      is_capturing_ = true;
      body();
    } catch (...) {
      end(false);
      throw;
    }
    try {
      return end(true);
    } catch (const OutOfMemory& error) {
      fail_out_of_memory(device, error);
    }
  }

  void launch(const Call& call) override {
    check_devices(call, device);
    const Plan plan = plan_launch(call, device.target);
    if (volume(plan.cubes) == 0) return;
    const SelectedSpecialization selected = specialize({call, plan, device.target, &backend});
    Specialization& specialization = selected.specialization;
    Program& program = program_of(device, specialization);

    const Lock lock(*this);
    if (program.can_report && graph_->report_log == nullptr) open_report_log();
    Invocation invocation{.cubes = plan.cubes,
                          .arguments = selected.arguments(),
                          .serial = graph_->launches + 1,
                          .units = specialization.units_for(call),
                          .stream = handle,
                          .log = graph_->report_log_address()};
    if (program.uploaded_bytes != 0) {
      const UploadedInfo info(device.default_stream(), program.uploaded_bytes, invocation);
      for (const BufferAccess& access : info.accesses) add_access(access);
    }
    if (backend.is_gpu()) {
      const DeviceCore::Lock device_lock(device);
      backend.launch(program, invocation);
    } else {
      add_launch_step(program, invocation);
    }

    graph_->launches += 1;
    graph_->reporting_launches += program.can_report ? 1 : 0;
    graph_->work->add_launch(*this, program, invocation, program.can_report);
    graph_->programs.insert(specialization.program);
    for (std::size_t i = 0; i < call.count; ++i) add_access(specialization.access_to(call, i));
  }

  void zero(const Extent& extent) override {
    const Lock lock(*this);
    if (backend.is_gpu()) {
      backend.zero(handle, extent.address, extent.bytes);
    } else {
      graph_->steps.push_back({extent});
    }
    add_overwrite(extent);
  }

  void discard(const Extent& extent) override {
    const Lock lock(*this);
    add_overwrite(extent);
  }

  void write(const Extent& to, const void* from) override {
    const std::shared_ptr<Allocation> values = allocate_pinned(device, to.bytes);
    std::memcpy(host_pointer(values->address), from, to.bytes);
    copy(to, values->whole());
  }

  void copy(const Extent& to, const Extent& from) override {
    if (&to.allocation->device != &from.allocation->device) {
      fail<Unsupported>({"a graph cannot copy from ", from.allocation->device.name, " to ", to.allocation->device.name,
                         ", as it belongs to one device. Queue that copy between replays"});
    }
    const Lock lock(*this);
    if (backend.is_gpu()) {
      backend.copy(handle, to.address, from.address, to.bytes);
    } else {
      graph_->steps.push_back({to, from});
    }
    add_access({from, false});
    add_access({to, true});
    graph_->work->add_copy(*this, to, from);
  }

  void call_native(Span<BufferAccess> accesses, FunctionRef<void(void*)> work) override {
    if (!backend.is_gpu()) {
      fail<Unsupported>({device.name, " cannot capture call_native, whose work it cannot see. ",
                         "Use a cuda device, or call it between replays"});
    }
    {
      const Lock lock(*this);
      for (const BufferAccess& access : accesses) add_access(access);
    }
    backend.run_foreign([&] { work(handle); });
    const Lock lock(*this);
    graph_->work->add_native(*this, accesses);
  }

 private:
  /// The body may hand the stream to other threads. This throws in one that comes after the capture has ended.
  struct Lock {
    explicit Lock(Capture& capture) : guard(capture.mutex_) { recorder_of(capture); }
    std::lock_guard<Mutex> guard;
  };

  std::shared_ptr<const GraphCore> end(bool is_wanted) {
    const std::lock_guard lock(mutex_);
    has_ended = true;
    const std::shared_ptr<GraphCore> graph = std::move(graph_);
    const ScopeExit close([&] {
      if (handle != nullptr) backend.close_stream(handle);
    });
    if (is_capturing_) graph->native = backend.end_capture(handle, is_wanted);
    graph->accesses = coalesce(std::move(graph->accesses));
    return graph;
  }

  void open_report_log() {
    const std::shared_ptr<Allocation> log = allocate_pooled(device.default_stream(), backend.report_log_bytes(), true);
    graph_->report_log = std::shared_ptr<Allocation>(log.get(), [log](Allocation*) {
      if (log->device.mutex.is_abandoned()) return;
      const DeviceCore::Lock lock(log->device);
      std::erase(log->device.streams.report_logs, log->address);
    });
    // Every replay writes the log, so replays of this graph also wait for one another.
    graph_->accesses.push_back({log->whole(), true});
    const DeviceCore::Lock lock(device);
    device.streams.report_logs.push_back(log->address);
  }

  void add_launch_step(Program& program, const Invocation& invocation) {
    GraphCore::Step& step = graph_->steps.emplace_back();
    step.program = &program;
    step.arguments.assign(invocation.arguments.begin(), invocation.arguments.end());
    step.invocation = invocation;
    step.invocation.arguments = step.arguments;
    for (Argument& argument : step.arguments) {
      argument.shape = step.axes.emplace_back(argument.shape.begin(), argument.shape.end());
      argument.strides = step.axes.emplace_back(argument.strides.begin(), argument.strides.end());
    }
  }

  void add_access(const BufferAccess& access) {
    if (access.extent.bytes == 0) return;
    graph_->accesses.push_back(access);
    graph_->allocations.insert(access.extent.allocation->shared_from_this());
  }

  void add_overwrite(const Extent& extent) {
    add_access({extent, true});
    graph_->work->add_overwrite(extent.address, extent.end());
  }

  /// Merges accesses that are adjacent or overlap, so that a replay has few to order.
  static std::vector<BufferAccess> coalesce(std::vector<BufferAccess> accesses) {
    std::sort(accesses.begin(), accesses.end(), [](const BufferAccess& a, const BufferAccess& b) {
      return a.writes != b.writes ? b.writes : a.extent.address < b.extent.address;
    });
    std::vector<BufferAccess> merged;
    for (const BufferAccess& next : accesses) {
      BufferAccess* const last = merged.empty() ? nullptr : &merged.back();
      if (last != nullptr && last->writes == next.writes && last->extent.allocation == next.extent.allocation &&
          next.extent.address <= last->extent.end()) {
        last->extent.bytes = std::max(last->extent.end(), next.extent.end()) - last->extent.address;
      } else {
        merged.push_back(next);
      }
    }
    return merged;
  }

  Mutex mutex_;
  std::shared_ptr<GraphCore> graph_;
  bool is_capturing_ = false;
};

CUBE_DETAIL_API std::shared_ptr<const GraphCore> api::capture(DeviceCore& device,
                                                              FunctionRef<void(const StreamHandle&)> body) {
  const auto capture = std::make_shared<Capture>(device);
  std::shared_ptr<const GraphCore> graph;
  device.with_recorder(capture, [&](const StreamHandle& stream) { graph = capture->run([&] { body(stream); }); });
  return graph;
}

/// Returns whether the caller must call `limit_reports`.
inline bool queue_replay(StreamCore& stream, const GraphCore& graph) {
  DeviceCore& device = stream.device;
  const DeviceCore::Lock lock(device);
  device.refuse_while_recording("replay a graph");
  const bool has_waited = stream.wait_for_all_conflicts(graph.accesses);
  const u64 serial = device.streams.add_work(stream, graph.launches + 1);
  for (const std::shared_ptr<Program>& program : graph.programs) program->last_launch = stream.latest;
  if (graph.native != nullptr) device.backend.replay(stream.handle, graph.native, graph.report_log_address(), serial);
  const bool can_report = graph.report_log != nullptr;
  const auto note_replay = [&](bool is_complete) {
    device.failures.note_replay(stream, graph.work, serial, device.may_have_failed(can_report), is_complete);
  };
  try {
    for (const GraphCore::Step& step : graph.steps) step.run(device.backend, serial);
  } catch (...) {
    note_replay(false);
    throw;
  }
  note_replay(true);
  stream.note_accesses(graph.accesses, has_waited);
  return can_report && device.count_reports(graph.reports, graph.reporting_launches);
}

CUBE_DETAIL_API void api::replay(StreamCore& stream, const GraphCore& graph) {
  if (kind_of(stream) == StreamKind::compiles) return;
  refuse_if_recorder(stream, "replay a graph");
  DeviceCore& device = stream.device;
  if (&graph.device != &device) {
    fail<LaunchError>({"this graph was captured on ", graph.device.name, ", and cannot be replayed on ", device.name,
                       ". Capture one there"});
  }
  limit_work_log(device);
  // A driver's graph is queued whole or not at all, so it can be retried. Steps that have run must not run again.
  const auto queue = [&] { return queue_replay(stream, graph); };
  if (graph.native == nullptr ? queue() : retry_after_trim(device, queue)) limit_reports(graph.reports, stream);
}

}  // namespace cube::detail
