// Finds the specialization for a launch: by its key where that settles the code, and otherwise by tracing.
#pragma once

#include <atomic>
#include <cube/passes/explicit_fma.hpp>
#include <cube/runtime/launch/tile_sources.hpp>
#include <cube/runtime/specialization/specialization.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <mutex>
#include <vector>

namespace cube::detail {

/// For a launch whose sizes the narrow variant is not right for.
inline Plan widened(Plan plan) {
  plan.geometry.is_narrow = false;
  return plan;
}

/// What a trace has led to, for the launches that have the same key and so would record the same.
struct Shortcut {
  LaunchKey key;
  std::shared_ptr<Specialization> specialization;
  std::vector<Argument> floats;
  std::unique_ptr<const RawTrace> trace = {};  ///< On `check`, each launch must record this again.
  const Shortcut* older = nullptr;
  u64 last_use = 0;
};

/// A specialization and the arguments to launch it with. It stays alive, even if the kernel forgets it meanwhile.
class Selected {
 public:
  Selected(const Call& call, Specialization& chosen, Span<Argument> floats, std::shared_ptr<Specialization> owner = {})
      : specialization(chosen), owner_(std::move(owner)), own_(call.arguments, call.count) {
    if (!floats.empty()) extend(floats);
  }

  Span<Argument> arguments() const { return extended_.empty() ? own_ : extended_; }

  Specialization& specialization;

 private:
  void extend(Span<Argument> floats) {
    extended_.reserve(own_.size() + floats.size());
    for (const Span<Argument> part : {own_, floats}) extended_.insert(extended_.end(), part.begin(), part.end());
  }

  std::shared_ptr<Specialization> owner_;
  Span<Argument> own_;
  std::vector<Argument> extended_;
};

/// A kernel's specializations and shortcuts. It is used under the kernel's lock, and forgets the least recently used.
class SpecializationCache {
 public:
  static constexpr std::size_t max_entries = 256;
  /// The first shortcuts are never forgotten, so that a launch can search them without the lock.
  static constexpr std::size_t max_permanent = 32;

  Selected select(const Request& request) {
    // The lambda may launch its own kernel, and so change the lists.
    const std::shared_ptr<Shortcut> known = find_shortcut(request);
    if (known == nullptr) return select_by_floats(request);
    known->last_use = known->specialization->last_use = ++clock_;
    if (known->trace != nullptr) expect_same_trace(request.call, *known->trace);
    return {request.call, *known->specialization, known->floats, known->specialization};
  }

 private:
  std::shared_ptr<Shortcut> find_shortcut(const Request& request) const {
    // Another thread may have added a permanent one while this waited for the lock.
    for (const auto* const list : {&recent_, &permanent_}) {
      for (const std::shared_ptr<Shortcut>& shortcut : *list) {
        if (shortcut->key.matches(request)) return shortcut;
      }
    }
    return nullptr;
  }

  Selected select_by_floats(const Request& request) {
    Fingerprint print;
    for (const std::shared_ptr<Specialization>& known : specializations_) {
      if (known->sample == nullptr || !known->sample->predict(request, print)) continue;
      if (!known->floats.suit(known->print, print)) continue;
      known->last_use = ++clock_;
      const std::vector<Argument> floats = known->floats.arguments_for(print);
      return {request.call, *known, floats, known};
    }
    return select_by_tracing(request);
  }

  Selected select_by_tracing(const Request& request) {
    const Call& call = request.call;
    const KernelCore& kernel = call.kernel;
    const bool trusts_key = kernel.options.trace_once || kernel.source != nullptr;
    const bool is_checked = !trusts_key && request.is_interpreted();
    const ir::Signature signature = signature_of(call, request.plan.geometry, request.target);
    const auto lambda = [&] { call.kernel.run_lambda(call.arguments); };

    // Each trial of a mutable lambda starts where the real trace does, and leaves the lambda alone.
    const std::unique_ptr<KernelCore> before = is_checked ? kernel.copy_if_mutable() : nullptr;
    const auto trial = [&] { before != nullptr ? before->copy_if_mutable()->run_lambda(call.arguments) : lambda(); };
    HostVariableCheck check(signature, trial);
    if (is_checked && kernel.may_change && !has_key(request)) check.look_ahead();
    RawTrace raw{ir::Function(signature), BodyLog()};
    if (kernel.source == nullptr) record_into(raw.function, is_checked ? &raw.bodies : nullptr, lambda);

    // The key alone selects the specialization unless the lambda can read something that the key does not hold.
    const bool is_keyed = !kernel.may_change && LaunchKey(request, false).is_complete();
    const Fingerprint print = is_keyed ? Fingerprint() : fingerprint_of(raw.function);
    const auto find_or_add = [&](const Request& wanted) {
      std::vector<std::shared_ptr<Specialization>> alike;
      for (const std::shared_ptr<Specialization>& known : specializations_) {
        if (!known->key.matches(wanted) || known->print.code != print.code) continue;
        if (known->floats.suit(known->print, print)) return known;
        if (!wanted.keeps_constants) alike.push_back(known);
      }
      if (is_checked && alike.empty()) check.run(raw);
      return add_specialization(wanted, raw.function, print, alike);
    };
    std::shared_ptr<Specialization> found = find_or_add(request);
    found->last_use = ++clock_;
    const bool gets_shortcut = is_keyed || trusts_key;
    if (!gets_shortcut && !found->narrow_guard.admits(call, request.plan.cubes)) {
      // Both variants come from the same trace, so the lambda runs once for each launch.
      const Plan wide = widened(request.plan);
      raw.function.signature.geometry = wide.geometry;
      found = find_or_add({call, wide, request.target, request.backend, request.keeps_constants});
      found->last_use = ++clock_;
    }

    const std::vector<Argument> floats = found->floats.arguments_for(print);
    if (trusts_key && !floats.empty()) {
      if (FloatSample sample(request, print); sample.is_useful())
        found->sample = std::make_unique<const FloatSample>(std::move(sample));
    }
    if (gets_shortcut) {
      add_shortcut(call.kernel, {LaunchKey(request, true), found, floats,
                                 is_checked ? std::make_unique<RawTrace>(std::move(raw)) : nullptr});
    }
    return {call, *found, floats, found};
  }

  bool has_key(const Request& request) const {
    for (const std::shared_ptr<Specialization>& known : specializations_) {
      if (known->key.matches(request)) return true;
    }
    return false;
  }

  /// Those that are `alike` have the same key and code, and other floats.
  [[gnu::cold]] std::shared_ptr<Specialization> add_specialization(const Request& request, const ir::Function& raw,
                                                                   const Fingerprint& print,
                                                                   Span<std::shared_ptr<Specialization>> alike) {
    std::vector<const Fingerprint*> earlier;
    for (const std::shared_ptr<Specialization>& other : alike) earlier.push_back(&other->print);
    const FloatArguments floats = alike.empty() ? FloatArguments() : FloatArguments(raw, print, earlier);
    ir::Function function = finish_call(request.call.kernel, raw, floats);
    if (!print.floats.empty() && raw.signature.options.fuse && !request.is_interpreted())
      function = ir::make_fma_explicit(function);
    auto made = std::make_shared<Specialization>(request, std::move(function), print, floats);
    if (specializations_.size() >= max_entries) {
      const std::shared_ptr<Specialization> evicted = take_oldest(specializations_);
      std::erase_if(recent_, [&](const std::shared_ptr<Shortcut>& each) { return each->specialization == evicted; });
    }
    return specializations_.emplace_back(std::move(made));
  }

  [[gnu::cold]] void add_shortcut(KernelCore& kernel, Shortcut shortcut) {
    if (!shortcut.key.is_complete()) return;
    const auto made = std::make_shared<Shortcut>(std::move(shortcut));
    made->last_use = clock_;
    if (made->trace == nullptr && permanent_.size() < max_permanent) {
      made->older = kernel.newest.load(std::memory_order_relaxed);
      kernel.newest.store(permanent_.emplace_back(made).get(), std::memory_order_release);
      return;
    }
    if (recent_.size() >= max_entries) take_oldest(recent_);
    recent_.push_back(made);
  }

  template <class T>
  static std::shared_ptr<T> take_oldest(std::vector<std::shared_ptr<T>>& entries) {
    std::shared_ptr<T> oldest = entries[0];
    for (const std::shared_ptr<T>& entry : entries) {
      if (entry->last_use < oldest->last_use) oldest = entry;
    }
    std::erase_if(entries, [&](const std::shared_ptr<T>& entry) { return entry == oldest; });
    return oldest;
  }

  std::vector<std::shared_ptr<Specialization>> specializations_;
  std::vector<std::shared_ptr<Shortcut>> permanent_, recent_;
  u64 clock_ = 0;
};

/// Threads that need the same new one wait for the first.
inline Selected search_specializations(const Request& request) {
  KernelCore& kernel = request.call.kernel;
  for (const Shortcut* known = kernel.newest.load(std::memory_order_acquire); known != nullptr; known = known->older) {
    if (!known->key.matches(request)) continue;
    kernel.last_used.store(known, std::memory_order_release);
    return {request.call, *known->specialization, known->floats};
  }
  const std::lock_guard lock(kernel.mutex);
  if (kernel.cache == nullptr) kernel.cache = std::make_shared<SpecializationCache>();
  return kernel.cache->select(request);
}

inline Selected specialize(const Request& request) {
  const Call& call = request.call;
  const Shortcut* const last = call.kernel.last_used.load(std::memory_order_acquire);
  Selected selected = last != nullptr && last->key.matches(request)
                          ? Selected(call, *last->specialization, last->floats)
                          : search_specializations(request);
  Specialization& found = selected.specialization;
  if (!found.tile_sources.empty()) check_tile_sources(call, found.tile_sources);
  if (found.narrow_guard.admits(call, request.plan.cubes)) return selected;
  return specialize({call, widened(request.plan), request.target, request.backend, request.keeps_constants});
}

}  // namespace cube::detail
