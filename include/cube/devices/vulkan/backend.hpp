// The `vulkan` device: implements Backend on one queue of a Vulkan device.
#pragma once

#include <cstddef>
#include <cube/devices/report_reader.hpp>
#include <cube/devices/vulkan/capabilities.hpp>
#include <cube/devices/vulkan/events.hpp>
#include <cube/devices/vulkan/printing.hpp>
#include <cube/devices/vulkan/probe.hpp>
#include <cube/devices/vulkan/program.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail::vulkan {

/// The work of all streams runs in the order of the calls, so a stream needs no handle and never waits for another.
class VulkanBackend final : public Backend {
 public:
  VulkanBackend(const Adapter& adapter, u32 ordinal) : gpu_(*this, adapter), memory_(gpu_, queue_, ordinal) {
    arguments_.failure_flag = memory_.locate(address_of(failure_flag_)).on_gpu;
    arguments_.harmless = untagged(memory_.on_device.allocate(codegen::spirv::harmless_bytes));
    arguments_.order_word = untagged(memory_.on_device.allocate(sizeof(u64)));
  }

  Target target() const override { return target_; }
  std::string model() const override { return gpu_.adapter.core.deviceName; }
  u32 multiprocessors() const override { return gpu_.adapter.multiprocessors(); }
  std::string description() const override {
    return text({model(), " (", gpu_.adapter.driver(), ", planes of ", target_.plane_dim(), ")"});
  }
  bool is_gpu() const override { return true; }

  // Kernels

  std::shared_ptr<Program> load(ir::Function& traced) override {
    const Build build(traced);
    const CompileNotice notice(build.lowered);
    const auto program = std::make_shared<VulkanProgram>(gpu_, memory_, build);
    // lavapipe compiles at the first dispatch, in a thread of its own, which crashes if the process exits meanwhile.
    if (gpu_.adapter.is_lavapipe())
      queue_.wait(queue_.record([&](Commands& commands) { program->pipeline().dispatch_nothing(commands.next()); }));
    return program;
  }
  void launch(Program& program, const Invocation& invocation) override {
    const auto& kernel = static_cast<const VulkanProgram&>(program);
    DeviceArguments arguments = arguments_;
    if (!kernel.print_sites.empty()) arguments.print_queue = prints_.open_for(kernel.id, kernel.print_sites);
    kernel.launch(invocation, arguments);
  }

  // Streams and events

  void sync_stream(void* /*stream*/) override { wait_for(queue_.latest()); }
  void* open_event(bool is_timed) override { return events_.open(is_timed); }
  void close_event(void* event, bool /*is_timed*/) noexcept override { events_.close(&as_event(event)); }
  void record(void* /*stream*/, void* event) override { events_.record(as_event(event)); }
  void sync_event(void* event) override { wait_for(as_event(event).batch); }
  bool is_done(void* event) override {
    if (!queue_.is_done(as_event(event).batch)) return false;
    if (prints_.has_records() && queue_.is_done(queue_.latest())) prints_.flush(queue_);
    return true;
  }
  f64 seconds_between(void* earlier, void* later) override {
    return events_.seconds_between(as_event(earlier), as_event(later));
  }

  // Graphs

  void* open_capture_stream() override { return new Capture(gpu_); }
  void close_stream(void* stream) noexcept override { delete static_cast<Capture*>(stream); }
  void begin_capture(void* stream) override { static_cast<Capture*>(stream)->parts.clear(); }
  void* end_capture(void* stream, bool is_wanted) override {
    if (!is_wanted) return nullptr;
    auto& capture = *static_cast<Capture*>(stream);
    for (const auto& part : capture.parts) part->end();
    return new Capture(std::move(capture));
  }
  void replay(void* /*stream*/, void* graph, u64 log, u64 serial) override {
    if (log != 0) memory_.set_word(log + offsetof(ReportLog, base), serial);
    for (const auto& part : static_cast<Capture*>(graph)->parts) {
      memory_.record(nullptr, part->cost,
                     [&](VkCommandBuffer batch) { gpu_.CmdExecuteCommands(batch, 1, &part->handle); });
    }
  }
  void close_graph(void* graph) noexcept override {
    const std::shared_ptr<Capture> capture(static_cast<Capture*>(graph));
    if (gpu_.is_alive()) queue_.retire(capture);
  }

  // Memory

  u64 allocate(void* stream, u64 bytes, bool zeroed) override {
    const u64 address = memory_.on_device.allocate(bytes);
    try {
      if (zeroed) zero(stream, address, bytes);
    } catch (const Error&) {
      release(stream, address);
      throw;
    }
    return address;
  }
  void release(void* /*stream*/, u64 address) override { memory_.on_device.release(address); }
  u64 allocate_pinned(u64 bytes) override { return memory_.pinned.allocate(bytes); }
  void release_pinned(u64 address) noexcept override { memory_.pinned.release(address); }
  void trim() override {
    memory_.on_device.trim();
    memory_.pinned.trim();
  }
  void describe_memory(MemoryUsage& usage) override {
    gpu_.check_alive();
    usage.reserved = memory_.on_device.reserved_bytes();
    gpu_.adapter.describe_memory(usage);
  }

  void zero(void* stream, u64 address, u64 bytes) override { memory_.zero(stream, address, bytes); }
  void copy(void* stream, u64 to, u64 from, u64 bytes) override { memory_.copy(stream, to, from, bytes); }
  void finish_copy(void* stream) override { sync_stream(stream); }

  void check_interoperable() const override {
    fail<Unsupported>(
        {"a vulkan device has no pointers or streams that other code could use. Copy through the host, or use a cuda "
         "or cpu device"});
  }

  // Failures

  u64 report_log_bytes() const override { return sizeof(ReportLog); }
  u64 report_log_capacity() const override { return ReportLog::capacity; }
  bool has_pending_failures() override {
    return gpu_.is_alive() && __atomic_load_n(failure_flag_, __ATOMIC_ACQUIRE) != 0;
  }
  void take_failures(void* stream, Span<u64> logs, std::vector<Failure>& found) override {
    read_report_logs(*this, stream, logs, found);
    __atomic_store_n(failure_flag_, 0, __ATOMIC_RELEASE);
  }

  /// Pinned memory stays readable during exit.
  void check_usable() override {
    if (is_forked()) gpu_.check_alive();
  }
  void shut_down() noexcept override {
    queue_.stop();
    is_broken = gpu_.is_closed = true;
  }

 private:
  static Event& as_event(void* event) { return *static_cast<Event*>(event); }

  void wait_for(u64 batch) {
    queue_.wait(batch);
    prints_.flush(queue_);
  }

  Gpu gpu_;
  Queue queue_{gpu_};
  Memory memory_;
  Events events_{gpu_, queue_};
  const Target target_ = make_target(Probe::complete(stated_capabilities(gpu_.adapter), gpu_, queue_, memory_));
  u64* const failure_flag_ = memory_.zeroed_pinned_words(1);
  DeviceArguments arguments_;
  PrintQueue prints_{memory_};
};

}  // namespace cube::detail::vulkan
