// Runs candidates against one another on scratch copies, and ranks them by time.
#pragma once

#include <algorithm>
#include <cube/tuning/attempt.hpp>
#include <cube/tuning/choice_file.hpp>
#include <cube/tuning/comparison.hpp>
#include <cube/tuning/progress.hpp>
#include <cube/tuning/scratch.hpp>
#include <vector>

namespace cube::detail::tuning {

class Race {
 public:
  Race(Attempt& attempt, const TunerOptions& options)
      : attempt_(attempt), options_(options), progress_(attempt.tuner) {}

  /// Of the candidates that have not refused, those that run, the fastest first. Without room for the copies, none.
  Ranking run() {
    const Device device = attempt_.stream.device();
    progress_.show({"compiling"});
    device.precompile([&](const Stream& rehearsal) { attempt_.offer_all(rehearsal); });
    for (std::size_t i = 0; i < attempt_.names.size(); ++i) {
      if (attempt_.fits(i)) runners_.push_back({i, {}});
    }
    if (runners_.empty()) attempt_.refuse();

    // Earlier work must not be timed.
    StreamCore& stream = *HostAccess::contents(attempt_.stream);
    seam::wait_for_all(seam::device_of(stream));
    try {
      const Scratch scratch(stream, attempt_.arguments);
      // No candidate is to blame for the failures of the stream's earlier work, or for those in the arguments.
      scratch.refill();
      attempt_.stream.sync();
      warm_up(scratch);
      if (!runners_.empty()) time_rounds(scratch);
    } catch (const OutOfMemory&) {
      attempt_.lacked_memory = true;
      return {};
    }
    return ranking();
  }

 private:
  static constexpr std::size_t min_rounds = 3, max_rounds = 25;
  /// No round after `min_rounds` begins later than this.
  static constexpr f64 budget_seconds = 0.25;
  /// A candidate this many times as slow as the best sits out the rounds after `min_rounds`.
  static constexpr f64 hopeless_ratio = 3;

  struct Runner {
    std::size_t candidate;
    std::vector<f64> seconds;  ///< in order of size

    f64 median() const { return seconds[(seconds.size() - 1) / 2]; }
  };

  /// One untimed run of each, which also shows its faults and its results.
  void warm_up(const Scratch& scratch) {
    for (std::size_t i = 0; i < runners_.size(); ++i) {
      const std::size_t candidate = runners_[i].candidate;
      progress_.show({"trying ", i + 1, " of ", runners_.size(), ", ", quote(attempt_.names[candidate])});
      scratch.refill();
      const bool has_run = attempt_.tries(candidate, [&] {
        attempt_.invoke(candidate, attempt_.stream, scratch.copies());
        attempt_.stream.sync();
      });
      if (has_run && options_.compare) compare(candidate, scratch);
    }
    drop_refusers();
    expected_.clear();
  }

  /// With the first that has run.
  void compare(std::size_t candidate, const Scratch& scratch) {
    if (expected_.empty()) {
      reference_ = candidate;
      for (std::size_t i = 0; i < attempt_.arguments.size(); ++i) expected_.push_back(scratch.download(i));
      return;
    }
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const std::string difference =
          first_difference(attempt_.arguments[i], expected_[i], scratch.download(i), options_);
      if (difference.empty()) continue;
      fail<Error>({attempt_.prefix(), quote(attempt_.names[candidate]), " disagrees with ",
                   quote(attempt_.names[reference_]), " on argument ", i + 1, ": ", difference,
                   ". Mend one of them or, if this is rounding, raise relative_tolerance or absolute_tolerance"});
    }
  }

  /// Taking turns, and in an order that rotates, spreads a drifting clock and a neighbour's load over all of them.
  void time_rounds(const Scratch& scratch) {
    const Event start = attempt_.stream.record();
    for (std::size_t round = 0; round < max_rounds && !runners_.empty(); ++round) {
      f64 limit = 0;
      if (round >= min_rounds) {
        if (runners_.size() == 1 || attempt_.stream.record().seconds_since(start) > budget_seconds) return;
        limit = hopeless_ratio * std::min_element(runners_.begin(), runners_.end(), is_faster)->median();
      }
      progress_.show({"timing, round ", round + 1});
      for (std::size_t turn = 0; turn < runners_.size(); ++turn) {
        Runner& runner = runners_[(round + turn) % runners_.size()];
        if (round < min_rounds || runner.median() <= limit) time_once(runner, scratch);
      }
      drop_refusers();
    }
  }

  /// Each run starts from the caller's elements, since a second run on the results could take another time or fail.
  void time_once(Runner& runner, const Scratch& scratch) {
    scratch.refill();
    attempt_.tries(runner.candidate, [&] {
      const Event before = attempt_.stream.record();
      attempt_.invoke(runner.candidate, attempt_.stream, scratch.copies());
      const f64 seconds = attempt_.stream.record().seconds_since(before);
      runner.seconds.insert(std::upper_bound(runner.seconds.begin(), runner.seconds.end(), seconds), seconds);
    });
  }

  Ranking ranking() {
    std::sort(runners_.begin(), runners_.end(), is_faster);
    Ranking ranking;
    for (const Runner& runner : runners_)
      ranking.push_back({runner.candidate, static_cast<u64>(1e9 * std::max(runner.median(), 0.0))});
    if (!ranking.empty()) {
      progress_.conclude({"for ", key_of(attempt_.arguments), ": ", quote(attempt_.names[ranking[0].candidate]),
                          " is the fastest of ", ranking.size(), ", at ", ranking[0].nanoseconds, " ns"});
    }
    return ranking;
  }

  static bool is_faster(const Runner& a, const Runner& b) {
    return a.median() != b.median() ? a.median() < b.median() : a.candidate < b.candidate;
  }

  void drop_refusers() {
    std::erase_if(runners_, [&](const Runner& runner) { return attempt_.is_refused_by(runner.candidate); });
  }

  Attempt& attempt_;
  const TunerOptions& options_;
  Progress progress_;
  std::vector<Runner> runners_;
  std::size_t reference_ = 0;
  std::vector<std::vector<u8>> expected_;  // by argument
};

}  // namespace cube::detail::tuning
