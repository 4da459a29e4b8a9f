// Chooses the candidate for each call of a tuner, and remembers what it has chosen.
#pragma once

#include <algorithm>
#include <cube/ir/hash_table.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/tuning/benchmark.hpp>
#include <cube/tuning/choice_file.hpp>
#include <cube/tuning/key.hpp>
#include <cube/tuning/tuner_call.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace cube::detail::tuning {

/// It has two caches. One maps a key, which similar calls share, to a ranking. The other maps the exact signature of a
/// call to the first candidate of that ranking that accepts the call.
class TunerCore {
 public:
  TunerCore(std::string name, std::vector<std::string> names, const TunerOptions& options)
      : name(std::move(name)), names(std::move(names)), options_(options) {
    check_definition();
  }

  /// Returns the index of the candidate that ran.
  std::size_t run(const Stream& stream, Arguments arguments, Invoke invoke) {
    const StreamCore& core = *HostAccess::contents(stream);
    const StreamKind kind = api::kind_of(core);
    if (kind == StreamKind::compiles) {
      TunerCall call(name, names, stream, arguments, invoke);
      call.precompile_all(stream);
      return call.first_not_skipped();
    }
    std::optional<std::size_t> chosen = cached_choice(api::device_of(core), arguments);
    if (!chosen) {
      TunerCall call(name, names, stream, arguments, invoke);
      chosen = choose(call, kind == StreamKind::runs);
    }
    invoke(*chosen, stream, nullptr);
    return *chosen;
  }

  const std::string name;
  const std::vector<std::string> names;

 private:
  static constexpr std::size_t max_choices = 4096;

  struct Entry {
    Ranking ranking;
    bool is_worth_saving = true;
  };

  struct Choice {
    std::vector<u64> signature;
    std::size_t candidate;
  };

  void check_definition() const {
    const std::string prefix = message_prefix_for(name);
    if (names.empty()) fail<Error>({prefix, "it has no candidates. Give it at least one"});
    for (auto each = names.begin(); each != names.end(); ++each) {
      if (std::find(names.begin(), each, *each) != each)
        fail<Error>({prefix, "two candidates are named ", quote(*each), ". Choices are saved by name, so rename one"});
    }
    for (const f64 tolerance : {options_.relative_tolerance, options_.absolute_tolerance}) {
      if (!(tolerance >= 0)) fail<Error>({prefix, "a tolerance is ", shortest_text(tolerance), ". Give 0 or more"});
      if (tolerance != 0 && !options_.compare)
        fail<Error>({prefix, "a tolerance of ", shortest_text(tolerance), " has no effect. Add .compare = true"});
    }
  }

  static u64 hash_of(const DeviceCore& device, Arguments arguments) {
    u64 hash = 0;
    visit_signature(device, arguments, [&](u64 word) { hash = ir::mix(hash, word); });
    return hash;
  }

  /// The fast path, for a call that is exactly like an earlier one. It allocates nothing.
  std::optional<std::size_t> cached_choice(const DeviceCore& device, Arguments arguments) {
    const u64 hash = hash_of(device, arguments);
    const std::lock_guard lock(mutex_);
    const auto found = choices_.find(hash);
    if (found == choices_.end()) return std::nullopt;
    const std::vector<u64>& signature = found->second.signature;
    std::size_t count = 0;
    bool is_same = true;
    visit_signature(device, arguments,
                    [&](u64 word) { is_same &= count < signature.size() && signature[count++] == word; });
    return is_same && count == signature.size() ? std::optional(found->second.candidate) : std::nullopt;
  }

  std::size_t cache_choice(const TunerCall& call, std::size_t candidate) {
    if (call.ran_out_of_memory) return candidate;  // A faster one may fit in memory next time.
    const DeviceCore& device = call.device();
    Choice choice{{}, candidate};
    visit_signature(device, call.arguments, [&](u64 word) { choice.signature.push_back(word); });
    const std::lock_guard lock(mutex_);
    if (choices_.size() >= max_choices) choices_.clear();
    choices_[hash_of(device, call.arguments)] = std::move(choice);
    return candidate;
  }

  std::size_t choose(TunerCall& call, bool may_tune) {
    check_devices(call);
    const std::vector<std::string> keys = entry_keys(name, names, options_, call.device(), call.arguments);
    if (const auto best = best_that_can_run(call, entry_for(keys).ranking)) return cache_choice(call, *best);
    if (!may_tune) return call.first_that_can_run();

    // Two benchmarks at once would disturb each other's times. It is recursive because a candidate may call a tuner.
    static RecursiveMutex benchmarking;
    // It guards no data, so a child that was forked during a benchmark goes on without it.
    const auto lock = benchmarking.is_abandoned() ? std::unique_lock<RecursiveMutex>() : std::unique_lock(benchmarking);
    Entry entry = entry_for(keys);  // Another thread may have tuned meanwhile.
    if (const auto best = best_that_can_run(call, entry.ranking)) return cache_choice(call, *best);
    return cache_choice(call, tune(call, keys[0], std::move(entry)));
  }

  static std::optional<std::size_t> best_that_can_run(TunerCall& call, const Ranking& ranking) {
    for (const Timing& timing : ranking) {
      if (call.can_run(timing.candidate)) return timing.candidate;
    }
    return std::nullopt;
  }

  /// No ranked candidate accepts the call, so this times the others and appends them to the ranking.
  std::size_t tune(TunerCall& call, const std::string& key, Entry entry) {
    Ranking added = Benchmark(call, options_).run();
    if (added.empty()) {
      added.push_back({call.first_not_skipped(), 0});
      print_message({call.prefix(), "there is no memory for copies of ", key_of(call.arguments), ", so ",
                     quote(names[added[0].candidate]), " runs untimed. To have it tuned, call it while more is free"});
    }
    entry.ranking.insert(entry.ranking.end(), added.begin(), added.end());
    entry.is_worth_saving &= !call.ran_out_of_memory;
    if (entry.is_worth_saving) ChoiceFile::store(key, names, entry.ranking, call.skip_reasons);
    const std::lock_guard lock(mutex_);
    entries_[key] = std::move(entry);
    return added[0].candidate;
  }

  Entry entry_for(const std::vector<std::string>& keys) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = entries_.find(keys[0]); found != entries_.end()) return found->second;
    }
    Entry saved{ChoiceFile::find(keys, names)};
    if (saved.ranking.empty()) return saved;
    const std::lock_guard lock(mutex_);
    return entries_.emplace(keys[0], std::move(saved)).first->second;
  }

  static void check_devices(const TunerCall& call) {
    const DeviceCore& device = call.device();
    for (std::size_t i = 0; i < call.arguments.size(); ++i) {
      const Allocation* const allocation = call.arguments[i].extent().allocation;
      if (allocation == nullptr || &api::device_of(*allocation) == &device) continue;
      fail<LaunchError>({call.prefix(), "argument ", i + 1, " is on the device ",
                         api::name_of(api::device_of(*allocation)), ", but the call is on ", api::name_of(device),
                         ". Copy it to a buffer there first"});
    }
  }

  const TunerOptions options_;
  Mutex mutex_;                              // It is never held while a candidate runs or the device is waited for.
  std::map<std::string, Entry> entries_;     // by key
  std::unordered_map<u64, Choice> choices_;  // by the hash of the signature
};

}  // namespace cube::detail::tuning
