// Times launches between pairs of events, and totals the times for each specialization. It is under the device's lock.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cube/runtime/streams/ordering.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail {

class KernelTimer {
 public:
  struct Row {
    u32 program;
    KernelStats stats;
  };

  KernelTimer(Backend& backend, bool is_always_on)
      : is_always_on(is_always_on), backend_(backend), users_(is_always_on ? 1 : 0) {}

  /// Launches are timed while the timer has a user. The totals are reset when the last one leaves.
  bool is_on() const { return users_ != 0; }
  void add_user() { ++users_; }
  void remove_user() noexcept {
    if (--users_ != 0) return;
    for (Interval& interval : pending_) close(interval);
    pending_.clear();
    rows_.clear();
  }

  /// These two enclose a launch. One that throws is never stopped, and is not counted.
  void start(StreamCore& stream, const Program& program, const Dim3& units) {
    if (pending_.size() >= max_pending) add_to_totals(max_pending / 2);
    pending_.push_back({row_of(program, units)});
    Interval& interval = pending_.back();
    interval.start = backend_.open_event(true);
    interval.end = backend_.open_event(true);
    backend_.record(stream.handle, interval.start);
  }
  void stop(StreamCore& stream) {
    backend_.record(stream.handle, pending_.back().end);
    pending_.back().is_stopped = true;
  }

  /// Waits for the launches that have been timed.
  const std::vector<Row>& rows() {
    add_to_totals(pending_.size());
    return rows_;
  }

  /// The totals as text, with the slowest kernel first.
  std::string table() {
    std::vector<Row> sorted = rows();
    std::sort(sorted.begin(), sorted.end(),
              [](const Row& a, const Row& b) { return a.stats.seconds > b.stats.seconds; });
    std::string out = "  launches    total ms     each us  registers  spilled  shared  occupancy  kernel\n";
    for (const auto& [program, stats] : sorted) {
      const auto launches = static_cast<f64>(stats.launches);
      append(out, {cell(10, 0, launches), cell(12, 3, 1e3 * stats.seconds), cell(12, 1, 1e6 * stats.seconds / launches),
                   cell(11, 0, stats.registers), cell(9, 0, stats.spilled_bytes), cell(8, 0, stats.shared_bytes),
                   cell(11, 2, stats.occupancy)});
      append(out, {"  ", quote(stats.name), ", ", volume(stats.units), " units (", stats.file, ":", stats.line, ")\n"});
    }
    return out;
  }

  const bool is_always_on;  ///< CUBE_TIMES is set.

 private:
  static constexpr std::size_t max_pending = 2048;

  struct Interval {
    std::size_t row;
    void *start = nullptr, *end = nullptr;
    bool is_stopped = false;
  };

  /// A negative number stands for an unknown one.
  static std::string cell(int width, int digits, f64 number) {
    if (number < 0) return std::string(width - 1, ' ') + "-";
    char formatted[32];
    std::snprintf(formatted, sizeof formatted, "%*.*f", width, digits, number);
    return formatted;
  }

  std::size_t row_of(const Program& program, const Dim3& units) {
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (rows_[i].program == program.id && rows_[i].stats.units == units) return i;
    }
    Row row{program.id, {program.name, program.location.file, static_cast<int>(program.location.line), units}};
    program.describe(row.stats);
    rows_.push_back(row);
    return rows_.size() - 1;
  }

  void add_to_totals(std::size_t count) {
    const auto end = pending_.begin() + static_cast<std::ptrdiff_t>(count);
    for (auto interval = pending_.begin(); interval != end; ++interval) {
      if (std::exchange(interval->is_stopped, false)) {
        backend_.sync_event(interval->end);
        rows_[interval->row].stats.seconds += backend_.seconds_between(interval->start, interval->end);
        rows_[interval->row].stats.launches += 1;
      }
      close(*interval);
    }
    pending_.erase(pending_.begin(), end);
  }

  void close(Interval& interval) noexcept {
    for (void** const event : {&interval.start, &interval.end}) {
      if (*event != nullptr) backend_.close_event(std::exchange(*event, nullptr), true);
    }
  }

  Backend& backend_;
  u32 users_;
  std::vector<Row> rows_;
  std::vector<Interval> pending_;
};

}  // namespace cube::detail
