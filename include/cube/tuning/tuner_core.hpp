// Chooses the candidate for each call of a tuner, and remembers what it has chosen.
#pragma once

#include <charconv>
#include <cube/runtime/fork.hpp>
#include <cube/tuning/race.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace cube::detail::tuning {

/// A ranking belongs to a key, which many calls share. Which of its candidates fits is a matter of the exact call.
class TunerCore {
 public:
  TunerCore(std::string name, std::vector<std::string> names, const TunerOptions& options)
      : name(std::move(name)), names(std::move(names)), options_(options) {
    check_definition();
  }

  /// Gives the candidate that ran.
  std::size_t run(const Stream& stream, Arguments arguments, Invoke invoke) {
    const StreamCore& core = *HostAccess::contents(stream);
    const StreamKind kind = seam::kind_of(core);
    if (kind == StreamKind::compiles) {
      Attempt attempt(name, names, stream, arguments, invoke);
      attempt.offer_all(stream);
      return attempt.first_that([&](std::size_t i) { return !attempt.is_refused_by(i); });
    }
    std::optional<std::size_t> chosen = chosen_before(seam::device_of(core), arguments);
    if (!chosen) {
      Attempt attempt(name, names, stream, arguments, invoke);
      chosen = choose(attempt, kind == StreamKind::runs);
    }
    invoke(*chosen, stream, nullptr);
    return *chosen;
  }

  const std::string name;
  const std::vector<std::string> names;

 private:
  static constexpr std::size_t max_calls = 4096;

  struct Known {
    Ranking ranking;
    bool is_worth_saving = true;
  };

  struct Call {
    std::vector<u64> facts;
    std::size_t candidate;
  };

  void check_definition() const {
    const std::string prefix = text({"tuner ", quote(name), ": "});
    if (names.empty()) fail<Error>({prefix, "it has no candidates. Give it at least one"});
    for (auto each = names.begin(); each != names.end(); ++each) {
      if (std::find(names.begin(), each, *each) != each)
        fail<Error>({prefix, "two candidates are named ", quote(*each), ". Choices are saved by name, so rename one"});
    }
    for (const f64 tolerance : {options_.relative_tolerance, options_.absolute_tolerance}) {
      if (!(tolerance >= 0)) fail<Error>({prefix, "a tolerance is ", number_text(tolerance), ". Give 0 or more"});
      if (tolerance != 0 && !options_.compare)
        fail<Error>({prefix, "a tolerance of ", number_text(tolerance), " has no effect. Add .compare = true"});
    }
  }

  static u64 hash_of(const DeviceCore& device, Arguments arguments) {
    u64 hash = 0;
    for_each_fact(device, arguments, [&](u64 fact) { hash = ir::mix(hash, fact); });
    return hash;
  }

  /// The warm path, which allocates nothing.
  std::optional<std::size_t> chosen_before(const DeviceCore& device, Arguments arguments) {
    const u64 hash = hash_of(device, arguments);
    const std::lock_guard lock(mutex_);
    const auto found = calls_.find(hash);
    if (found == calls_.end()) return std::nullopt;
    const std::vector<u64>& facts = found->second.facts;
    std::size_t count = 0;
    bool is_same = true;
    for_each_fact(device, arguments, [&](u64 fact) { is_same &= count < facts.size() && facts[count++] == fact; });
    return is_same && count == facts.size() ? std::optional(found->second.candidate) : std::nullopt;
  }

  std::size_t remember(const Attempt& attempt, std::size_t candidate) {
    if (attempt.lacked_memory) return candidate;  // A better one may fit next time.
    const DeviceCore& device = seam::device_of(*HostAccess::contents(attempt.stream));
    Call call{{}, candidate};
    for_each_fact(device, attempt.arguments, [&](u64 fact) { call.facts.push_back(fact); });
    const std::lock_guard lock(mutex_);
    if (calls_.size() >= max_calls) calls_.clear();
    calls_[hash_of(device, attempt.arguments)] = std::move(call);
    return candidate;
  }

  std::size_t choose(Attempt& attempt, bool may_tune) {
    const DeviceCore& device = seam::device_of(*HostAccess::contents(attempt.stream));
    check_devices(attempt, device);
    const std::string key = key_for(device, attempt.arguments);
    for (const Timing& timing : known_for(key).ranking) {
      if (attempt.fits(timing.candidate)) return remember(attempt, timing.candidate);
    }
    if (!may_tune) return attempt.first_that([&](std::size_t i) { return attempt.fits(i); });

    // Two races at once would time each other. A candidate may call another tuner.
    static RecursiveMutex racing;
    // It guards no data, so a child that was forked during a race does without.
    const auto lock = racing.is_abandoned() ? std::unique_lock<RecursiveMutex>() : std::unique_lock(racing);
    Known known = known_for(key);  // Another thread may have tuned meanwhile.
    for (const Timing& timing : known.ranking) {
      if (attempt.fits(timing.candidate)) return remember(attempt, timing.candidate);
    }
    return remember(attempt, tune(attempt, key, std::move(known)));
  }

  /// All that are ranked have refused, so this ranks others behind them.
  std::size_t tune(Attempt& attempt, const std::string& key, Known known) {
    Ranking more = Race(attempt, options_).run();
    if (more.empty()) {
      more.push_back({attempt.first_that([&](std::size_t i) { return !attempt.is_refused_by(i); }), 0});
      tell_user({attempt.prefix(), "there is no memory for copies of ", key_of(attempt.arguments), ", so ",
                 quote(names[more[0].candidate]), " runs untimed. To have it tuned, call it while more is free"});
    }
    known.ranking.insert(known.ranking.end(), more.begin(), more.end());
    known.is_worth_saving &= !attempt.lacked_memory;
    if (known.is_worth_saving) ChoiceFile::store(key, names, known.ranking, attempt.reasons);
    const std::lock_guard lock(mutex_);
    known_[key] = std::move(known);
    return more[0].candidate;
  }

  Known known_for(const std::string& key) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = known_.find(key); found != known_.end()) return found->second;
    }
    Known saved{ChoiceFile::find(key, names)};
    if (saved.ranking.empty()) return saved;
    const std::lock_guard lock(mutex_);
    return known_.emplace(key, std::move(saved)).first->second;
  }

  static void check_devices(const Attempt& attempt, const DeviceCore& device) {
    for (std::size_t i = 0; i < attempt.arguments.size(); ++i) {
      const Allocation* const allocation = attempt.arguments[i].extent().allocation;
      if (allocation == nullptr || &seam::device_of(*allocation) == &device) continue;
      fail<LaunchError>({attempt.prefix(), "argument ", i + 1, " is on the device ",
                         seam::name_of(seam::device_of(*allocation)), ", but the call is on ", seam::name_of(device),
                         ". Copy it to a buffer there first"});
    }
  }

  /// As it stands in the file, so it must not change while the format is 1.
  std::string key_for(const DeviceCore& device, Arguments arguments) const {
    std::string key = text({"tuner ", quote(name), " version ", options_.version, "\ncandidates"});
    for (const std::string& each : names) append(key, {" ", quote(each)});
    append(key, {"\ncompare ",
                 options_.compare ? text({"relative ", number_text(options_.relative_tolerance), " absolute ",
                                          number_text(options_.absolute_tolerance)})
                                  : "no",
                 "\ndevice ", quote(seam::model_of(device)), " sm_", seam::target_of(device).architecture(),
                 "\narguments ", key_of(arguments), "\n"});
    return key;
  }

  /// The shortest that tells it from its neighbours, whatever the locale.
  static std::string number_text(f64 number) {
    char digits[32];
    return {digits, std::to_chars(digits, digits + sizeof digits, number).ptr};
  }

  const TunerOptions options_;
  Mutex mutex_;  // It is never held while a candidate runs or the device is waited for.
  std::map<std::string, Known> known_;
  std::unordered_map<u64, Call> calls_;  // by the hash of their facts
};

}  // namespace cube::detail::tuning
