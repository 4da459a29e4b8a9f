// A log of queued work, with the addresses that each step reads and writes, through which a failure is followed later.
#pragma once

#include <cube/runtime/failures/footprint.hpp>
#include <cube/runtime/streams/ordering.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

/// The ranges, numbers and attachments of all steps lie in arrays of their own, so adding a step seldom allocates.
class WorkLog {
 public:
  enum class Kind : u8 {
    compute,    ///< A launch, or native code if it has no program. Its numbers, if any, are for a CoverageProof.
    copy,       ///< From its first range to its second.
    overwrite,  ///< Its range gets good values, or is freed.
    send,       ///< Its range goes to another device with the attached TaintTransfer. Its number is the address there.
    receive,    ///< Its range comes from another device with the attached TaintTransfer.
    replay,     ///< Of the attached WorkLog. Its numbers: the base of that log's serials, and whether all of it ran.
    wait,       ///< For an event. Its numbers: the id of the event's stream, and its serial.
  };

  struct Range {
    u64 begin, end;
    Usage usage = {};
  };

  struct Step {
    Kind kind;
    bool can_fail = false;
    u32 program = 0;
    u32 ranges = 0, numbers = 0;
    const StreamCore* stream = nullptr;
    u64 stream_id = 0, serial = 0;

    bool has_attachment() const { return kind == Kind::send || kind == Kind::receive || kind == Kind::replay; }
  };

  struct Position {
    std::size_t step = 0, range = 0, number = 0, attachment = 0;
  };

  /// A step with all that belongs to it.
  struct Entry {
    const Step& step;
    Span<Range> ranges;
    Span<u64> numbers;
    void* attachment;
  };

  /// Describes the step that is the stream's latest work.
  static Step latest(Kind kind, const StreamCore& stream, bool can_fail = false) {
    return {kind, can_fail, 0, 0, 0, &stream, stream.id, stream.latest};
  }

  bool empty() const { return steps_.empty(); }
  bool has_attachments() const { return !attachments_.empty(); }
  /// A rough measure of the memory that it takes.
  std::size_t size() const { return steps_.size() + ranges_.size() + numbers_.size() + 16 * attachments_.size(); }

  void reserve(std::size_t steps) {
    steps_.reserve(steps);
    ranges_.reserve(4 * steps);
    numbers_.reserve(8 * steps);
  }

  void add(Step step, Span<Range> ranges, Span<u64> numbers = {}, std::shared_ptr<void> attachment = nullptr) {
    step.ranges = static_cast<u32>(ranges.size());
    step.numbers = static_cast<u32>(numbers.size());
    append_range(ranges_, ranges);
    append_range(numbers_, numbers);
    if (step.has_attachment()) attachments_.push_back(std::move(attachment));
    steps_.push_back(step);
  }

  void add_launch(const StreamCore& stream, const Program& program, const Invocation& invocation, bool can_fail) {
    const Footprint& footprint = *program.footprint;
    const Argument* const arguments = invocation.arguments.begin();
    const bool has_formulas = !footprint.formulas.stores.empty(), fills_outputs = footprint.fills_outputs;
    const auto ranges = static_cast<u32>(footprint.buffers.size());
    const auto numbers = static_cast<u32>(has_formulas ? 3 + footprint.inputs.size() : 0);
    const Step step{Kind::compute, can_fail, program.id, ranges, numbers, &stream, stream.id, invocation.serial};
    steps_.push_back(step);
    for (const Usage& usage : footprint.buffers) {
      const Argument& argument = arguments[usage.parameter];
      ranges_.push_back({argument.extent.address, argument.extent.end(), usage});
      if (fills_outputs && usage.writes) ranges_.back().usage.is_filled = has_no_gaps(argument);
    }
    if (!has_formulas) return;
    for (const u64 count : {invocation.cubes.x, invocation.cubes.y, invocation.cubes.z}) numbers_.push_back(count);
    for (const Footprint::Input& input : footprint.inputs)
      numbers_.push_back(arguments[input.parameter].read(input.op, input.axis));
  }

  /// Native code may read all that it may write, and need not write any of it.
  void add_native(const StreamCore& stream, Span<BufferAccess> accesses) {
    for (const auto& [extent, writes] : accesses)
      ranges_.push_back({extent.address, extent.end(), {.reads = true, .writes = writes}});
    Step step = latest(Kind::compute, stream);
    step.ranges = static_cast<u32>(accesses.size());
    steps_.push_back(step);
  }

  void add_copy(const StreamCore& stream, const Extent& to, const Extent& from) {
    add(latest(Kind::copy, stream), {{from.address, from.end()}, {to.address, to.end()}});
  }

  void add_overwrite(u64 begin, u64 end) { add({Kind::overwrite}, {{begin, end}}); }

  bool is_end(const Position& at) const { return at.step == steps_.size(); }

  Entry operator[](const Position& at) const {
    const Step& step = steps_[at.step];
    return {step,
            {ranges_.data() + at.range, step.ranges},
            {numbers_.data() + at.number, step.numbers},
            step.has_attachment() ? attachments_[at.attachment].get() : nullptr};
  }

  void advance(Position& at) const {
    const Step& step = steps_[at.step++];
    at.range += step.ranges;
    at.number += step.numbers;
    at.attachment += step.has_attachment() ? 1 : 0;
  }

  /// Drops the steps before `at` once they are half of all, so that each is moved only once on average.
  void drop_before(Position& at) {
    if (2 * at.step < steps_.size()) return;
    const auto drop_first = [](auto& list, std::size_t count) {
      list.erase(list.begin(), list.begin() + static_cast<std::ptrdiff_t>(count));
    };
    drop_first(steps_, at.step);
    drop_first(ranges_, at.range);
    drop_first(numbers_, at.number);
    drop_first(attachments_, at.attachment);
    at = {};
  }

  Position end() const { return {steps_.size(), ranges_.size(), numbers_.size(), attachments_.size()}; }

 private:
  /// Whether the view's axes, in some order, step through all the memory between its first and last elements.
  static bool has_no_gaps(const Argument& argument) {
    u64 covered = 1;
    for (u64 before = 0; covered != before;) {
      before = covered;
      for (std::size_t axis = argument.shape.size(); axis-- > 0;) {
        if (argument.strides[axis] == covered) covered *= argument.shape[axis];
      }
    }
    return covered * argument.element_bytes() == argument.extent.bytes;
  }

  std::vector<Step> steps_;
  std::vector<Range> ranges_;
  std::vector<u64> numbers_;
  std::vector<std::shared_ptr<void>> attachments_;
};

}  // namespace cube::detail
