// Captures work in a graph, and replays it.
#pragma once

#include <cube/runtime/copies.hpp>
#include <cube/runtime/launching.hpp>
#include <cube/runtime/recording.hpp>
#include <memory>

namespace cube::detail {

/// A GPU has the work in a graph of its driver's. For any other device it is a list of steps.
class GraphCore {
 public:
  /// What a replay does to the history of some memory: a copy if there is a source, else the write of a launch, which
  /// counts from 1, or with 0 that of the host.
  struct Effect {
    Extent to, from;
    u64 launch;
  };

  /// A launch if there is a program, else a copy if there is a source, else zeroing.
  struct Step {
    Extent to = {}, from = {};
    Program* program = nullptr;
    Invocation invocation = {};
    Seq<Argument> arguments = {};
    Seq<Seq<u64>> axes = {};  ///< what the arguments' shapes and strides point to
  };

  explicit GraphCore(DeviceCore& device) : device(device) {}
  GraphCore(const GraphCore&) = delete;
  GraphCore& operator=(const GraphCore&) = delete;
  ~GraphCore() {
    if (native != nullptr) device.backend.close_graph(native);
    if (log == nullptr || device.mutex.is_abandoned()) return;
    // The failures of its last replays may not have been read yet.
    const DeviceCore::Lock lock(device);
    for (const Use& use : log_extent.allocation->uses) device.retire(log, *use.stream, use.serial);
  }

  DeviceCore& device;
  void* native = nullptr;
  Seq<Step> steps;

  u64 launches = 0;
  Seq<Touch> touches;
  Seq<Effect> effects;
  Seq<std::shared_ptr<Program>> programs;
  Seq<std::shared_ptr<const void>> allocations;
  std::shared_ptr<const void> log;  ///< It is among the device's for as long as this lives.
  Extent log_extent;
};

class Capture final : public Recorder {
 public:
  explicit Capture(DeviceCore& device)
      : Recorder(device, device.backend, StreamKind::captures), graph_(std::make_shared<GraphCore>(device)) {}

  std::shared_ptr<const GraphCore> run(const StreamHandle& self, FunctionRef<const StreamHandle&> body) {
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
    Specialization& specialization = specialize(call, plan.geometry, device.target, &backend);
    Program& program = program_of(device, specialization);

    const Guard guard(*this);
    if (program.can_report && graph_->log == nullptr) open_log();
    Invocation invocation{plan.cubes, {call.arguments, call.count}, graph_->launches + 1, nullptr, call.launch.units,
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
    if (std::find(graph_->programs.begin(), graph_->programs.end(), specialization.program) == graph_->programs.end())
      graph_->programs.push_back(specialization.program);
    for (std::size_t i = 0; i < call.count; ++i) {
      touch({call.arguments[i].extent, specialization.written[i] != 0});
      if (specialization.written[i] != 0) add_effect({call.arguments[i].extent, {}, graph_->launches});
    }
  }

  void zero(const Extent& extent) override {
    const Guard guard(*this);
    backend.is_queued() ? backend.zero(handle, extent.address, extent.bytes) : void(graph_->steps.push_back({extent}));
    touch({extent, true});
    add_effect({extent, {}, 0});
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
    add_effect({to, from, 0});
  }

  void call_native(Span<Touch> touches, FunctionRef<void*> work) override {
    if (!backend.is_queued()) {
      fail<Unsupported>(
          {device.name,
           " cannot capture call_native, whose work it cannot see. Use a cuda device, or call it between replays"});
    }
    {
      const Guard guard(*this);
      for (const Touch& each : touches) touch(each);
    }
    backend.run_foreign([&] { work(handle); });
    const Guard guard(*this);
    for (const Touch& each : touches) {
      if (each.writes) add_effect({each.extent, {}, 0});
    }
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
    return graph;
  }

  void open_log() {
    const std::shared_ptr<Allocation> log = allocate_pooled(device.default_stream(), backend.log_bytes(), true);
    graph_->log_extent = log->whole();
    graph_->log = std::shared_ptr<const void>(log.get(), [log](const void*) {
      if (log->device.mutex.is_abandoned()) return;
      const DeviceCore::Lock lock(log->device);
      log->device.logs.remove_if([&](u64 address) { return address == log->address; });
    });
    // Replays write it, and so they also wait for one another.
    graph_->touches.push_back({log->whole(), true});
    const DeviceCore::Lock lock(device);
    device.logs.push_back(log->address);
  }

  void add_step(Program& program, const Invocation& invocation) {
    GraphCore::Step& step = graph_->steps.push_back({.program = &program, .invocation = invocation});
    step.arguments.append(invocation.arguments);
    step.invocation.arguments = step.arguments;
    for (Argument& argument : step.arguments) {
      for (Span<u64>* const axes : {&argument.shape, &argument.strides})
        *axes = step.axes.push_back({axes->begin(), axes->end()});
    }
  }

  void touch(const Touch& made) {
    if (made.extent.bytes == 0) return;
    for (Touch& known : graph_->touches) {
      if (known.extent != made.extent) continue;
      known.writes |= made.writes;
      return;
    }
    graph_->touches.push_back(made);
    graph_->allocations.push_back(made.extent.allocation->shared_from_this());
  }

  /// An earlier write of the same memory has no bearing any more, unless something has been copied since.
  void add_effect(const GraphCore::Effect& effect) {
    Seq<GraphCore::Effect>& effects = graph_->effects;
    for (std::size_t i = effects.size(); effect.from.bytes == 0 && i-- > 0 && effects[i].from.bytes == 0;) {
      if (effects[i].to == effect.to) effects.replace(i, 1, {});
    }
    if (effect.to.bytes != 0) effects.push_back(effect);
  }

  Mutex mutex_;
  std::shared_ptr<GraphCore> graph_;
  bool is_capturing_ = false;
};

CUBE_DETAIL_SEAM std::shared_ptr<const GraphCore> seam::capture(DeviceCore& device,
                                                                FunctionRef<const StreamHandle&> body) {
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

inline void queue_replay(StreamCore& stream, const GraphCore& graph) {
  DeviceCore& device = stream.device;
  const DeviceCore::Lock lock(device);
  device.refuse_while_recording("replay a graph");
  const bool has_waited = stream.follow_all(graph.touches);
  const u64 serial = device.advance(stream, graph.launches + 1);
  for (const std::shared_ptr<Program>& program : graph.programs) program->last_launch = stream.latest;
  if (graph.native != nullptr) device.backend.replay(stream.handle, graph.native, graph.log_extent.address, serial);
  for (const GraphCore::Step& step : graph.steps) run_step(device.backend, step, serial);

  for (const GraphCore::Effect& effect : graph.effects) {
    if (effect.from.bytes != 0) {
      note_copy(effect.to, effect.from);
    } else if (effect.launch != 0) {
      device.note_launch_write(effect.to, serial + effect.launch);
    } else {
      effect.to.allocation->history.note({effect.to.address, effect.to.end()});
    }
  }
  stream.note_all(graph.touches, has_waited);
}

CUBE_DETAIL_SEAM void seam::replay(StreamCore& stream, const GraphCore& graph) {
  if (kind_of(stream) == StreamKind::compiles) return;
  refuse_recorder(stream, "replay a graph");
  DeviceCore& device = stream.device;
  if (&graph.device != &device) {
    fail<LaunchError>({"this graph was captured on ", graph.device.name, ", and cannot be replayed on ", device.name,
                       ". Capture one there"});
  }
  // A driver's graph is queued whole or not at all, but steps that have run must not run again.
  if (graph.native == nullptr) return queue_replay(stream, graph);
  with_room(device, [&] { queue_replay(stream, graph); });
}

}  // namespace cube::detail
