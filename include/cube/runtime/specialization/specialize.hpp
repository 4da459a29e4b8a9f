// Finds the specialization for a launch: by its key where that determines the code, and otherwise by tracing.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/passes/explicit_fma.hpp>
#include <cube/runtime/launch/tile_sources.hpp>
#include <cube/runtime/specialization/specialization.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <mutex>
#include <vector>

namespace cube::detail {

/// The plan with a 64-bit `usize`, for a launch that fails the precondition of the narrow variant.
inline Plan widened(Plan plan) {
  plan.geometry.is_narrow = false;
  return plan;
}

/// The result of one trace, which later launches with the same key reuse instead of tracing.
struct KeyEntry {
  LaunchKey key;
  std::shared_ptr<Specialization> specialization;
  std::vector<Argument> floats;
  std::unique_ptr<const RawTrace> trace = {};  ///< On `check`, each launch is traced anyway, and must match this.
  const KeyEntry* older = nullptr;
  u64 last_use = 0;
};

/// A specialization and the arguments to launch it with. It stays alive even if the kernel evicts it meanwhile.
class SelectedSpecialization {
 public:
  /// A permanent KeyEntry needs no `owner`, and so its launches change no reference count.
  SelectedSpecialization(const Call& call, Specialization& chosen, Span<Argument> floats,
                         std::shared_ptr<Specialization> owner = {})
      : specialization(chosen), owner_(std::move(owner)), given_(call.arguments, call.count) {
    if (!floats.empty()) append_floats(floats);
  }

  Span<Argument> arguments() const { return with_floats_.empty() ? given_ : with_floats_; }

  Specialization& specialization;

 private:
  [[gnu::cold]] void append_floats(Span<Argument> floats) {
    with_floats_.reserve(given_.size() + floats.size());
    append_range(with_floats_, given_);
    append_range(with_floats_, floats);
  }

  std::shared_ptr<Specialization> owner_;
  Span<Argument> given_;
  std::vector<Argument> with_floats_;
};

/// A kernel's specializations and the keys that lead to them, as two LRU caches. It is under the kernel's lock.
class SpecializationCache {
 public:
  static constexpr std::size_t max_entries = 256;
  /// The first keys are never evicted, so that a launch can search them without the lock.
  static constexpr std::size_t max_permanent = 32;

  SelectedSpecialization select(const Request& request) {
    // This owns the entry, since the lambda may launch its own kernel and so change the lists.
    const std::shared_ptr<KeyEntry> entry = find_key(request);
    if (entry == nullptr) return select_by_prediction(request);
    entry->last_use = entry->specialization->last_use = ++clock_;
    if (entry->trace != nullptr) expect_same_trace(request.call, *entry->trace);
    return {request.call, *entry->specialization, entry->floats, entry->specialization};
  }

 private:
  std::shared_ptr<KeyEntry> find_key(const Request& request) const {
    // Another thread may have added a permanent key while this one waited for the lock.
    for (const auto* const entries : {&recent_keys_, &permanent_keys_}) {
      for (const std::shared_ptr<KeyEntry>& entry : *entries) {
        if (entry->key.matches(request)) return entry;
      }
    }
    return nullptr;
  }

  SelectedSpecialization select_by_prediction(const Request& request) {
    std::vector<u64> floats;
    for (const std::shared_ptr<Specialization>& known : specializations_) {
      if (known->predictor == nullptr || !known->predictor->predict(request, floats)) continue;
      if (!known->floats.can_serve(known->fingerprint.floats, floats)) continue;
      known->last_use = ++clock_;
      return {request.call, *known, known->floats.arguments_for(floats), known};
    }
    return select_by_tracing(request);
  }

  SelectedSpecialization select_by_tracing(const Request& request) {
    const Call& call = request.call;
    const KernelCore& kernel = call.kernel;
    const bool trusts_key = kernel.options.trace_once || kernel.source != nullptr;
    const bool is_checked = !trusts_key && request.is_interpreted();
    const ir::Signature signature = signature_of(call, request.plan.geometry, request.target);
    const auto lambda = [&] { call.kernel.run_lambda(call.arguments); };

    // Each trial of a mutable lambda runs on a copy of the state that the real trace starts from.
    const std::unique_ptr<KernelCore> before = is_checked ? kernel.copy_if_mutable() : nullptr;
    const auto trial = [&] { before != nullptr ? before->copy_if_mutable()->run_lambda(call.arguments) : lambda(); };
    HostVariableCheck check(signature, trial);
    const auto has_same_key = [&](const std::shared_ptr<Specialization>& known) { return known->key.matches(request); };
    if (is_checked && kernel.captures_may_change &&
        std::none_of(specializations_.begin(), specializations_.end(), has_same_key))
      check.run_early_trials();
    RawTrace raw{ir::Function(signature), BodyLog()};
    if (kernel.source == nullptr) record_into(raw.function, is_checked ? &raw.bodies : nullptr, lambda);
    add_layouts_for_tiles(call, raw.function.signature);

    // The key determines the code unless the lambda can read something that the key does not hold.
    const bool is_determined = !kernel.captures_may_change && LaunchKey(request, false).is_complete();
    const Fingerprint fingerprint = is_determined ? Fingerprint() : fingerprint_of(raw.function);
    const auto find_or_add = [&](const Request& wanted) {
      std::vector<const Fingerprint*> with_other_floats;
      for (const std::shared_ptr<Specialization>& known : specializations_) {
        if (!known->key.matches(wanted) || known->fingerprint.code != fingerprint.code) continue;
        if (known->floats.can_serve(known->fingerprint.floats, fingerprint.floats)) return known;
        if (!wanted.keeps_constants) with_other_floats.push_back(&known->fingerprint);
      }
      if (is_checked && with_other_floats.empty()) check.run(raw);
      return add_specialization(wanted, raw.function, fingerprint, with_other_floats);
    };
    std::shared_ptr<Specialization> found = find_or_add(request);
    found->last_use = ++clock_;
    const bool caches_key = is_determined || trusts_key;
    if (!caches_key && !found->narrow_guard.admits(call, request.plan.cubes)) {
      // Both variants come from the same trace, so the lambda runs once for each launch.
      const Plan wide = widened(request.plan);
      raw.function.signature.geometry = wide.geometry;
      found = find_or_add(request.with_plan(wide));
      found->last_use = ++clock_;
    }

    const std::vector<Argument> floats = found->floats.arguments_for(fingerprint.floats);
    if (trusts_key && !floats.empty()) {
      auto predictor = std::make_unique<const FloatPredictor>(request, fingerprint);
      if (predictor->is_useful()) found->predictor = std::move(predictor);
    }
    if (caches_key) {
      add_key(call.kernel, {LaunchKey(request, true), found, floats,
                            is_checked ? std::make_unique<RawTrace>(std::move(raw)) : nullptr});
    }
    return {call, *found, floats, found};
  }

  /// `earlier` has the fingerprints of the specializations that differ from this one only in their floats.
  std::shared_ptr<Specialization> add_specialization(const Request& request, const ir::Function& raw,
                                                     const Fingerprint& fingerprint, Span<const Fingerprint*> earlier) {
    const FloatArguments floats = earlier.empty() ? FloatArguments() : FloatArguments(raw, fingerprint.floats, earlier);
    ir::Function function = finish_call(request.call.kernel, raw, floats);
    if (!fingerprint.floats.empty() && raw.signature.options.fuse && !request.is_interpreted())
      function = ir::make_fma_explicit(function);
    auto added = std::make_shared<Specialization>(request, std::move(function), fingerprint, floats);
    if (specializations_.size() >= max_entries) {
      const std::shared_ptr<Specialization> evicted = evict(specializations_);
      std::erase_if(recent_keys_, [&](const auto& entry) { return entry->specialization == evicted; });
    }
    return specializations_.emplace_back(std::move(added));
  }

  void add_key(KernelCore& kernel, KeyEntry entry) {
    if (!entry.key.is_complete()) return;
    const auto added = std::make_shared<KeyEntry>(std::move(entry));
    added->last_use = clock_;
    if (added->trace == nullptr && permanent_keys_.size() < max_permanent) {
      added->older = kernel.newest_key.load(std::memory_order_relaxed);
      kernel.newest_key.store(permanent_keys_.emplace_back(added).get(), std::memory_order_release);
      return;
    }
    if (recent_keys_.size() >= max_entries) evict(recent_keys_);
    recent_keys_.push_back(added);
  }

  /// Removes and returns the least recently used entry.
  template <class T>
  static std::shared_ptr<T> evict(std::vector<std::shared_ptr<T>>& entries) {
    const auto oldest = std::min_element(entries.begin(), entries.end(),
                                         [](const auto& a, const auto& b) { return a->last_use < b->last_use; });
    std::shared_ptr<T> evicted = std::move(*oldest);
    entries.erase(oldest);
    return evicted;
  }

  std::vector<std::shared_ptr<Specialization>> specializations_;
  std::vector<std::shared_ptr<KeyEntry>> permanent_keys_, recent_keys_;
  u64 clock_ = 0;
};

/// Searches the permanent keys, and then the cache. Threads that need the same new specialization wait for the first.
inline SelectedSpecialization search_specializations(const Request& request) {
  KernelCore& kernel = request.call.kernel;
  for (const KeyEntry* entry = kernel.newest_key.load(std::memory_order_acquire); entry; entry = entry->older) {
    if (!entry->key.matches(request)) continue;
    kernel.last_used_key.store(entry, std::memory_order_release);
    return {request.call, *entry->specialization, entry->floats};
  }
  const std::lock_guard lock(kernel.mutex);
  if (kernel.cache == nullptr) kernel.cache = std::make_shared<SpecializationCache>();
  return kernel.cache->select(request);
}

inline SelectedSpecialization specialize(const Request& request) {
  const Call& call = request.call;
  const KeyEntry* const last = call.kernel.last_used_key.load(std::memory_order_acquire);
  SelectedSpecialization selected = last != nullptr && last->key.matches(request)
                                        ? SelectedSpecialization(call, *last->specialization, last->floats)
                                        : search_specializations(request);
  Specialization& found = selected.specialization;
  if (!found.tile_sources.empty()) check_tile_sources(call, found.tile_sources);
  if (found.narrow_guard.admits(call, request.plan.cubes)) return selected;
  return specialize(request.with_plan(widened(request.plan)));
}

}  // namespace cube::detail
