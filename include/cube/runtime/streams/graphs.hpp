// Captures work in a graph, and replays it.
#pragma once

#include <algorithm>
#include <cube/runtime/launch/launch.hpp>
#include <cube/runtime/memory/copies.hpp>
#include <cube/runtime/streams/recording.hpp>
#include <memory>
#include <set>
#include <vector>

namespace cube::detail {

/// A GPU has the work in a graph of its driver's. For any other device it is a list of steps.
class GraphCore {
 public:
  /// A launch if there is a program, else a copy if there is a source, else zeroing.
  struct Step {
    Extent to = {}, from = {};
    Program* program = nullptr;
    Invocation invocation = {};
    std::vector<Argument> arguments = {};
    std::vector<std::vector<u64>> axes = {};  ///< what the arguments' shapes and strides point to
  };

  explicit GraphCore(DeviceCore& device) : device(device) {}
  GraphCore(const GraphCore&) = delete;
  GraphCore& operator=(const GraphCore&) = delete;
  ~GraphCore() {
    if (native != nullptr) device.backend.close_graph(native);
    if (log == nullptr || device.mutex.is_abandoned()) return;
    // The failures of its last replays may not have been read yet.
    const DeviceCore::Lock lock(device);
    for (const Use& use : log_extent.allocation->uses()) device.retire(log, *use.stream, use.serial);
  }

  DeviceCore& device;
  void* native = nullptr;
  std::vector<Step> steps;

  u64 launches = 0, reporting_launches = 0;
  std::vector<BufferAccess> touches;
  const std::shared_ptr<WorkLog> work = std::make_shared<WorkLog>();  ///< Its launches count from 1.
  std::vector<std::shared_ptr<Program>> programs;
  std::vector<std::shared_ptr<const void>> allocations;
  std::shared_ptr<const void> log;  ///< It is among the device's for as long as this lives.
  Extent log_extent;
  mutable ReportWindow reports;  ///< under the device's lock
};

class Capture final : public Recorder {
 public:
  explicit Capture(DeviceCore& device)
      : Recorder(device, device.backend, StreamKind::captures), graph_(std::make_shared<GraphCore>(device)) {}

  std::shared_ptr<const GraphCore> run(const StreamHandle& self, FunctionRef<void(const StreamHandle&)> body) {
    const Recording recording(*this);
    try {
      handle = with_room(device, [&] { return backend.open_capture_stream(); });
      backend.begin_capture(handle);
      is_capturing_ = true;
      body(self);
    } catch (...) {
      end(false);
      throw;
    }
    try {
      return end(true);
    } catch (const OutOfMemory& error) {
      refuse_for_memory(device, error);
    }
  }

  void launch(const Call& call) override {
    check_devices(call, device);
    const Plan plan = plan_launch(call);
    if (volume(plan.cubes) == 0) return;
    const Selected selected = specialize({call, plan, device.target, &backend});
    Specialization& specialization = selected.specialization;
    Program& program = program_of(device, specialization);

    const Guard guard(*this);
    if (program.can_report && graph_->log == nullptr) open_log();
    Invocation invocation{plan.cubes, selected.arguments(),      graph_->launches + 1, nullptr, call.launch.units,
                          handle,     graph_->log_extent.address};
    if (program.uploaded_bytes != 0) {
      const UploadedInfo info(device.default_stream(), program.uploaded_bytes);
      invocation.pinned_info = info.pinned->address;
      invocation.device_info = info.on_device->address;
      touch({info.pinned->whole(), false});
      touch({info.on_device->whole(), true});
    }
    if (backend.is_queued()) {
      const DeviceCore::Lock lock(device);
      backend.launch(program, invocation);
    } else {
      add_step(program, invocation);
    }

    graph_->launches += 1;
    graph_->reporting_launches += program.can_report ? 1 : 0;
    graph_->work->add_launch(*this, program, invocation, program.can_report);
    if (std::find(graph_->programs.begin(), graph_->programs.end(), specialization.program) == graph_->programs.end())
      graph_->programs.push_back(specialization.program);
    for (std::size_t i = 0; i < call.count; ++i) touch({call.arguments[i].extent, specialization.written[i] != 0});
  }

  void zero(const Extent& extent) override {
    const Guard guard(*this);
    backend.is_queued() ? backend.zero(handle, extent.address, extent.bytes) : void(graph_->steps.push_back({extent}));
    touch({extent, true});
    graph_->work->add_replacement(extent.address, extent.end());
  }

  void discard(const Extent& extent) override {
    const Guard guard(*this);
    touch({extent, true});
    graph_->work->add_replacement(extent.address, extent.end());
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
    const Guard guard(*this);
    backend.is_queued() ? backend.copy(handle, to.address, from.address, to.bytes)
                        : void(graph_->steps.push_back({to, from}));
    touch({from, false});
    touch({to, true});
    graph_->work->add_copy(*this, to, from);
  }

  void call_native(Span<BufferAccess> touches, FunctionRef<void(void*)> work) override {
    if (!backend.is_queued()) {
      fail<Unsupported>(
          {device.name,
           " cannot capture call_native, whose work it cannot see. Use a cuda device, or call it between replays"});
    }
    {
      const Guard guard(*this);
      for (const BufferAccess& each : touches) touch(each);
    }
    backend.run_foreign([&] { work(handle); });
    const Guard guard(*this);
    graph_->work->add_native(*this, touches);
  }

 private:
  /// The body may hand the stream to other threads.
  struct Guard {
    explicit Guard(Capture& capture) : lock(capture.mutex_) { recorder_of(capture); }
    std::lock_guard<Mutex> lock;
  };

  std::shared_ptr<const GraphCore> end(bool is_wanted) {
    const std::lock_guard lock(mutex_);
    is_over = true;
    const std::shared_ptr<GraphCore> graph = std::move(graph_);
    try {
      if (is_capturing_) graph->native = backend.end_capture(handle, is_wanted);
    } catch (const Error&) {
      backend.close_stream(handle);
      throw;
    }
    if (handle != nullptr) backend.close_stream(handle);
    join_touches(graph->touches);
    return graph;
  }

  void open_log() {
    const std::shared_ptr<Allocation> log = allocate_pooled(device.default_stream(), backend.log_bytes(), true);
    graph_->log_extent = log->whole();
    graph_->log = std::shared_ptr<const void>(log.get(), [log](const void*) {
      if (log->device.mutex.is_abandoned()) return;
      const DeviceCore::Lock lock(log->device);
      std::erase_if(log->device.logs, [&](u64 address) { return address == log->address; });
    });
    // Replays write it, and so they also wait for one another.
    graph_->touches.push_back({log->whole(), true});
    const DeviceCore::Lock lock(device);
    device.logs.push_back(log->address);
  }

  void add_step(Program& program, const Invocation& invocation) {
    GraphCore::Step& step = graph_->steps.emplace_back(GraphCore::Step{.program = &program, .invocation = invocation});
    detail::append_range(step.arguments, invocation.arguments);
    step.invocation.arguments = step.arguments;
    for (Argument& argument : step.arguments) {
      for (Span<u64>* const axes : {&argument.shape, &argument.strides})
        *axes = step.axes.emplace_back(axes->begin(), axes->end());
    }
  }

  void touch(const BufferAccess& made) {
    if (made.extent.bytes == 0) return;
    graph_->touches.push_back(made);
    if (touched_.insert(made.extent.allocation).second)
      graph_->allocations.push_back(made.extent.allocation->shared_from_this());
  }

  /// Makes one of those that adjoin or overlap, so that a replay has few to order.
  static void join_touches(std::vector<BufferAccess>& touches) {
    std::sort(touches.begin(), touches.end(), [](const BufferAccess& a, const BufferAccess& b) {
      return a.writes != b.writes ? b.writes : a.extent.address < b.extent.address;
    });
    std::size_t kept = 0;
    for (const BufferAccess& next : touches) {
      BufferAccess& last = touches[kept != 0 ? kept - 1 : 0];
      if (kept != 0 && last.writes == next.writes && last.extent.allocation == next.extent.allocation &&
          next.extent.address <= last.extent.end()) {
        last.extent.bytes = std::max(last.extent.end(), next.extent.end()) - last.extent.address;
      } else {
        touches[kept++] = next;
      }
    }
    touches.resize(kept);
  }

  Mutex mutex_;
  std::shared_ptr<GraphCore> graph_;
  std::set<const Allocation*> touched_;
  bool is_capturing_ = false;
};

CUBE_DETAIL_SEAM std::shared_ptr<const GraphCore> seam::capture(DeviceCore& device,
                                                                FunctionRef<void(const StreamHandle&)> body) {
  const auto capture = std::make_shared<Capture>(device);
  return capture->run(capture, body);
}

inline void run_step(Backend& backend, const GraphCore::Step& step, u64 serial) {
  if (step.program != nullptr) {
    Invocation invocation = step.invocation;
    invocation.serial += serial;
    backend.launch(*step.program, invocation);
  } else if (step.from.bytes != 0) {
    backend.copy(nullptr, step.to.address, step.from.address, step.to.bytes);
  } else {
    backend.zero(nullptr, step.to.address, step.to.bytes);
  }
}

/// Gives whether the graph's log of reports needs `limit_reports`.
inline bool queue_replay(StreamCore& stream, const GraphCore& graph) {
  DeviceCore& device = stream.device;
  const DeviceCore::Lock lock(device);
  device.refuse_while_recording("replay a graph");
  const bool has_waited = stream.follow_all(graph.touches);
  const u64 serial = device.advance(stream, graph.launches + 1);
  for (const std::shared_ptr<Program>& program : graph.programs) program->last_launch = stream.latest;
  if (graph.native != nullptr) device.backend.replay(stream.handle, graph.native, graph.log_extent.address, serial);
  const auto note = [&](bool is_whole) {
    device.failures.note_replay(stream, graph.work, serial, device.may_have_failed(graph.log != nullptr), is_whole);
  };
  try {
    for (const GraphCore::Step& step : graph.steps) run_step(device.backend, step, serial);
  } catch (...) {
    note(false);
    throw;
  }
  note(true);
  stream.note_all(graph.touches, has_waited);
  return graph.log != nullptr && device.count_reports(graph.reports, graph.reporting_launches);
}

CUBE_DETAIL_SEAM void seam::replay(StreamCore& stream, const GraphCore& graph) {
  if (kind_of(stream) == StreamKind::compiles) return;
  refuse_recorder(stream, "replay a graph");
  DeviceCore& device = stream.device;
  if (&graph.device != &device) {
    fail<LaunchError>({"this graph was captured on ", graph.device.name, ", and cannot be replayed on ", device.name,
                       ". Capture one there"});
  }
  limit_work_log(device);
  // A driver's graph is queued whole or not at all, but steps that have run must not run again.
  const auto queue = [&] { return queue_replay(stream, graph); };
  if (graph.native == nullptr ? queue() : with_room(device, queue)) limit_reports(graph.reports, stream);
}

}  // namespace cube::detail
