// Times launches between pairs of events, and adds the times up for each specialization.
#pragma once

#include <cstdio>
#include <cube/runtime/streams/ordering.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <vector>

namespace cube::detail {

/// It is used under the device's lock.
class KernelTimer {
 public:
  struct Row {
    u32 program;
    KernelStats stats;
  };

  explicit KernelTimer(Backend& backend) : backend_(backend) {}

  /// A launch lies between these two. One that throws is never stopped, and does not count.
  void start(StreamCore& stream, const Program& program, const Dim3& units) {
    if (pending_.size() >= max_pending) add_up(max_pending / 2);
    Timed& timed = pending_.emplace_back(Timed{row_of(program, units)});
    timed.start = backend_.open_event(true);
    timed.end = backend_.open_event(true);
    backend_.record(stream.handle, timed.start);
  }
  void stop(StreamCore& stream) {
    backend_.record(stream.handle, pending_.back().end);
    pending_.back().counts = true;
  }

  void unwatch() noexcept {
    if (--watchers != 0) return;
    for (Timed& timed : pending_) close(timed);
    pending_.clear();
    rows_.clear();
  }

  /// It waits for the launches that it has timed.
  const std::vector<Row>& rows() {
    add_up(pending_.size());
    return rows_;
  }

  /// The slowest first.
  std::string table() {
    std::vector<Row> left = rows();
    std::string out = "  launches    total ms     each us  registers  spilled  shared  occupancy  kernel\n";
    for (; !left.empty(); left.pop_back()) {
      for (Row& row : left) {
        if (row.stats.seconds > left.back().stats.seconds) std::swap(row, left.back());
      }
      const KernelStats& stats = left.back().stats;
      const auto column = [&](int width, int digits, f64 number) {
        char cell[32];
        number < 0 ? std::snprintf(cell, sizeof cell, "%*s", width, "-")
                   : std::snprintf(cell, sizeof cell, "%*.*f", width, digits, number);
        out += cell;
      };
      const auto launches = static_cast<f64>(stats.launches);
      column(10, 0, launches), column(12, 3, 1e3 * stats.seconds), column(12, 1, 1e6 * stats.seconds / launches);
      column(11, 0, stats.registers), column(9, 0, stats.spilled_bytes), column(8, 0, stats.shared_bytes),
          column(11, 2, stats.occupancy);
      append(out, {"  ", quote(stats.name), ", ", volume(stats.units), " units (", stats.file, ":", stats.line, ")\n"});
    }
    return out;
  }

  /// Launches are timed while this is above 0.
  u32 watchers = 0;

 private:
  static constexpr std::size_t max_pending = 2048;

  struct Timed {
    std::size_t row;
    void *start = nullptr, *end = nullptr;
    bool counts = false;
  };

  std::size_t row_of(const Program& program, const Dim3& units) {
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (rows_[i].program == program.id && rows_[i].stats.units == units) return i;
    }
    Row row{program.id, {program.name, program.location.file, static_cast<int>(program.location.line), units}};
    program.describe(row.stats);
    rows_.push_back(row);
    return rows_.size() - 1;
  }

  void add_up(std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      Timed& timed = pending_[i];
      if (std::exchange(timed.counts, false)) {
        backend_.sync_event(timed.end);
        rows_[timed.row].stats.seconds += backend_.seconds_between(timed.start, timed.end);
        rows_[timed.row].stats.launches += 1;
      }

      close(timed);
    }
    pending_.erase(pending_.begin(), pending_.begin() + count);
  }

  void close(Timed& timed) noexcept {
    for (void** const event : {&timed.start, &timed.end}) {
      if (*event != nullptr) backend_.close_event(std::exchange(*event, nullptr), true);
    }
  }

  Backend& backend_;
  std::vector<Row> rows_;
  std::vector<Timed> pending_;
};

}  // namespace cube::detail
