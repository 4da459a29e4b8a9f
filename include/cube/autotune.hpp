// Tuner: runs the fastest of several ways to do one job, for each kind of device and size of input.
#pragma once

#include <array>
#include <cube/cube.hpp>
#include <cube/tuning/argument_traits.hpp>
#include <cube/tuning/options.hpp>
#include <cube/tuning/tuner_core.hpp>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace cube {
namespace detail::tuning {

/// `work(candidate, stream, arguments...)` queues one candidate. Returns the index of the one that was chosen.
template <class Work, class... Args>
std::size_t run(TunerCore& core, const DeviceOrStream& on, const Work& work, const Args&... arguments) {
  const std::array<TunedArgument, sizeof...(Args)> erased{ArgumentTraits<Args>::erase(arguments)...};
  const auto invoke = [&](std::size_t candidate, const Stream& stream, const Storage* copies) {
    if (copies == nullptr) return work(candidate, stream, arguments...);
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      work(candidate, stream, ArgumentTraits<Args>::rebind(arguments, copies[k])...);
    }
    (std::index_sequence_for<Args...>());
  };
  return core.run(Access::make<Stream>(HostAccess::contents(on)), {erased.data(), erased.size()}, invoke);
}

}  // namespace detail::tuning

/// Copies share their choices, and any thread may use them. An argument that is a `std::reference_wrapper<const T>`
/// reaches the candidates as a captured variable would: it is not copied for tuning, and is no part of the key.
template <class... Args>
class Tuner {
  static_assert((detail::tuning::Tunable<Args> && ...),
                "cube: a Tuner's arguments must be Buffer<T>, TensorView<T>, numbers, enums or "
                "std::reference_wrapper<const T>, without const or &. Pass a struct's members one by one, so that "
                "tuning can copy its buffers");

 public:
  /// `work` only queues work, on the stream that it is given, and writes no buffer but its arguments and those that it
  /// allocates. It may be called any number of times, and throws Unsupported to reject its arguments.
  struct Candidate {
    std::string name;
    std::function<void(const Stream&, const Args&...)> work;
  };

  Tuner(std::string name, std::vector<Candidate> candidates, const TunerOptions& options = {})
      : contents_(std::make_shared<Contents>(std::move(name), std::move(candidates), options)) {}
  // There is no move, so a tuner that was moved from stays usable.
  Tuner(const Tuner&) = default;
  Tuner& operator=(const Tuner&) = default;
  ~Tuner() = default;

  /// Queues the work of the fastest candidate that can take these arguments, once, and returns its name. If no choice
  /// is known it first waits for the device and times the candidates on copies, but never inside a capture.
  const std::string& run(const DeviceOrStream& on, const Args&... arguments) const {
    const auto work = [&](std::size_t candidate, const Stream& stream, const Args&... given) {
      contents_->candidates[candidate].work(stream, given...);
    };
    return contents_->core.names[detail::tuning::run(contents_->core, on, work, arguments...)];
  }

 private:
  struct Contents {
    Contents(std::string name, std::vector<Candidate> given, const TunerOptions& options)
        : candidates(std::move(given)), core(std::move(name), names(), options) {
      for (const Candidate& candidate : candidates) {
        if (candidate.work) continue;
        detail::fail<Error>({"tuner ", detail::quote(core.name), ": the candidate ", detail::quote(candidate.name),
                             " has no function. Give it one, or leave it out"});
      }
    }

    std::vector<std::string> names() const {
      std::vector<std::string> all(candidates.size());
      for (std::size_t i = 0; i < all.size(); ++i) all[i] = candidates[i].name;
      return all;
    }

    const std::vector<Candidate> candidates;
    detail::tuning::TunerCore core;
  };

  std::shared_ptr<Contents> contents_;
};

}  // namespace cube
