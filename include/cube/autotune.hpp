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
    using namespace detail::tuning;
    const std::array<TunedArgument, sizeof...(Args)> erased{ArgumentTraits<Args>::erase(arguments)...};
    const auto invoke = [&](std::size_t candidate, const Stream& stream, const detail::Storage* copies) {
      const auto& work = contents_->candidates[candidate].work;
      if (copies == nullptr) return work(stream, arguments...);
      run_on_copies(work, stream, copies, std::index_sequence_for<Args...>(), arguments...);
    };
    const Stream stream = detail::Access::make<Stream>(detail::HostAccess::contents(on));
    return contents_->core.names[contents_->core.run(stream, {erased.data(), erased.size()}, invoke)];
  }

 private:
  template <std::size_t... k>
  static void run_on_copies(const auto& work, const Stream& stream, [[maybe_unused]] const detail::Storage* copies,
                            std::index_sequence<k...>, const Args&... arguments) {
    work(stream, detail::tuning::ArgumentTraits<Args>::rebind(arguments, copies[k])...);
  }

  struct Contents {
    Contents(std::string name, std::vector<Candidate> given, const TunerOptions& options)
        : candidates(std::move(given)), core(std::move(name), names(), options) {
      for (const Candidate& candidate : candidates) {
        if (candidate.work) continue;
        detail::fail<Error>({detail::tuning::message_prefix_for(core.name), "the candidate ",
                             detail::quote(candidate.name), " has no function. Give it one, or leave it out"});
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
