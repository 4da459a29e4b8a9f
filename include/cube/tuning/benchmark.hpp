// Times a tuner's candidates on scratch copies of the arguments, and ranks them.
#pragma once

#include <algorithm>
#include <cube/tuning/choice_text.hpp>
#include <cube/tuning/comparison.hpp>
#include <cube/tuning/progress.hpp>
#include <cube/tuning/scratch.hpp>
#include <cube/tuning/tuner_call.hpp>
#include <string>
#include <vector>

namespace cube::detail::tuning {

class Benchmark {
 public:
  Benchmark(TunerCall& call, const TunerOptions& options) : call_(call), options_(options), progress_(call.tuner) {}

  /// Ranks the candidates that are not skipped, the fastest first. Empty if the copies do not fit in memory.
  Ranking run() {
    const Device device = call_.stream.device();
    progress_.show({"compiling"});
    device.precompile([&](const Stream& compiling) { call_.precompile_all(compiling); });
    for (std::size_t i = 0; i < call_.names.size(); ++i) {
      if (call_.can_run(i)) measured_.push_back({i, {}});
    }
    if (measured_.empty()) call_.throw_all_skipped();

    // Earlier work must not be timed.
    api::wait_for_all(call_.device());
    try {
      const Scratch scratch(*HostAccess::contents(call_.stream), call_.arguments);
      // This throws the failures of earlier work, so that no candidate is blamed for them.
      scratch.refill();
      call_.stream.sync();
      warm_up(scratch);
      if (!measured_.empty()) time_rounds(scratch);
    } catch (const OutOfMemory&) {
      call_.ran_out_of_memory = true;
      return {};
    }
    return ranking();
  }

 private:
  static constexpr std::size_t min_rounds = 3, max_rounds = 25;
  /// After `min_rounds`, no round begins once this much time has passed.
  static constexpr f64 budget_seconds = 0.25;
  /// After `min_rounds`, a candidate that is this many times as slow as the best is not timed again.
  static constexpr f64 cutoff_ratio = 3;

  struct Measurements {
    std::size_t candidate;
    std::vector<f64> seconds;  ///< sorted

    f64 median() const { return seconds[(seconds.size() - 1) / 2]; }
  };

  /// Runs each candidate once without timing it, which also exposes its failures and its results.
  void warm_up(const Scratch& scratch) {
    for (std::size_t i = 0; i < measured_.size(); ++i) {
      const std::size_t candidate = measured_[i].candidate;
      progress_.show({"trying ", i + 1, " of ", measured_.size(), ", ", quote(call_.names[candidate])});
      scratch.refill();
      const bool has_run = call_.run_or_skip(candidate, [&] {
        call_.invoke(candidate, call_.stream, scratch.copies());
        call_.stream.sync();
      });
      if (has_run && options_.compare) compare(candidate, scratch);
    }
    drop_skipped();
    expected_.clear();
  }

  /// Compares a candidate's results with those of the first candidate that ran.
  void compare(std::size_t candidate, const Scratch& scratch) {
    if (expected_.empty()) {
      reference_ = candidate;
      for (std::size_t i = 0; i < call_.arguments.size(); ++i) expected_.push_back(scratch.download(i));
      return;
    }
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const std::string difference = first_difference(call_.arguments[i], expected_[i], scratch.download(i), options_);
      if (difference.empty()) continue;
      fail<Error>({call_.prefix(), quote(call_.names[candidate]), " disagrees with ", quote(call_.names[reference_]),
                   " on argument ", i + 1, ": ", difference,
                   ". Fix one of them or, if this is rounding, raise relative_tolerance or absolute_tolerance"});
    }
  }

  /// The candidates take turns in an order that rotates, so that clock drift and other load affect them all alike.
  void time_rounds(const Scratch& scratch) {
    const Event start = call_.stream.record();
    for (std::size_t round = 0; round < max_rounds && !measured_.empty(); ++round) {
      f64 limit = 0;
      if (round >= min_rounds) {
        if (measured_.size() == 1 || call_.stream.record().seconds_since(start) > budget_seconds) return;
        limit = cutoff_ratio * std::ranges::min_element(measured_, is_faster)->median();
      }
      progress_.show({"timing, round ", round + 1});
      for (std::size_t turn = 0; turn < measured_.size(); ++turn) {
        Measurements& measured = measured_[(round + turn) % measured_.size()];
        if (round < min_rounds || measured.median() <= limit) time_once(measured, scratch);
      }
      drop_skipped();
    }
  }

  /// Each run starts from the caller's elements, since a second run on the results could take another time or fail.
  void time_once(Measurements& measured, const Scratch& scratch) {
    scratch.refill();
    call_.run_or_skip(measured.candidate, [&] {
      const Event before = call_.stream.record();
      call_.invoke(measured.candidate, call_.stream, scratch.copies());
      const f64 seconds = call_.stream.record().seconds_since(before);
      measured.seconds.insert(std::ranges::upper_bound(measured.seconds, seconds), seconds);
    });
  }

  Ranking ranking() {
    std::ranges::sort(measured_, is_faster);
    Ranking ranking;
    for (const Measurements& measured : measured_)
      ranking.push_back({measured.candidate, static_cast<u64>(1e9 * std::max(measured.median(), 0.0))});
    if (!ranking.empty()) {
      progress_.conclude({"for ", key_of(call_.arguments), ": ", quote(call_.names[ranking[0].candidate]),
                          " is the fastest of ", ranking.size(), ", at ", ranking[0].nanoseconds, " ns"});
    }
    return ranking;
  }

  static bool is_faster(const Measurements& a, const Measurements& b) {
    return a.median() != b.median() ? a.median() < b.median() : a.candidate < b.candidate;
  }

  void drop_skipped() {
    std::erase_if(measured_, [&](const Measurements& measured) { return call_.is_skipped(measured.candidate); });
  }

  TunerCall& call_;
  const TunerOptions& options_;
  Progress progress_;
  std::vector<Measurements> measured_;
  std::size_t reference_ = 0;              // the candidate that gave `expected_`
  std::vector<std::vector<u8>> expected_;  // by argument
};

}  // namespace cube::detail::tuning
