// Tuner: runs the fastest of several ways to do one job, for each kind of device and size of input.
#pragma once

#include <array>
#include <cube/cube.hpp>
#include <cube/tuning/options.hpp>
#include <cube/tuning/tuner_core.hpp>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube {
namespace detail::tuning {

template <StorableOrStruct T>
TunedArgument erase_memory(const Storage& storage, const View* view) {
  TunedArgument erased{.storage = &storage, .view = view, .bytes_each = sizeof(T), .holds_structs = Struct<T>};
  if constexpr (Struct<T>) {
    erased.fields = fields_of<T>();
  } else {
    static constexpr Field only{0, scalar_of<T>()};
    erased.fields = {&only, 1};
  }
  return erased;
}

/// How an argument is erased, and made again over a copy of its memory.
template <class A>
struct Tuned {};

template <class A>
requires HostNumber<A> || std::is_enum_v<A>
struct Tuned<A> {
  static TunedArgument erase(const A& value) {
    if constexpr (std::is_enum_v<A>) {
      return {.number = static_cast<std::underlying_type_t<A>>(value), .is_enumerator = true};
    } else {
      return {.number = value};
    }
  }
  static A over(const A& value, const Storage&) { return value; }
};

template <class T>
struct Tuned<Buffer<T>> {
  static TunedArgument erase(const Buffer<T>& buffer) { return erase_memory<T>(HostAccess::contents(buffer), nullptr); }
  static Buffer<T> over(const Buffer<T>&, const Storage& copy) { return Access::make<Buffer<T>>(copy); }
};

template <class T>
struct Tuned<TensorView<T>> {
  static TunedArgument erase(const TensorView<T>& tensor) {
    const View& view = HostAccess::contents(tensor);
    return erase_memory<T>(view.storage, &view);
  }
  static TensorView<T> over(const TensorView<T>& tensor, const Storage& copy) {
    const View& view = HostAccess::contents(tensor);
    return Access::make<TensorView<T>>(View{copy, view.shape, view.strides});
  }
};

/// Any other type could hide a buffer, which tuning would then change.
template <class A>
concept Tunable = requires(const A& argument) {
  Tuned<A>::erase(argument);
};

/// `work(candidate, stream, arguments...)` queues one candidate. This gives the number of the one that was chosen.
template <class Work, class... Args>
std::size_t run(TunerCore& core, const DeviceOrStream& on, const Work& work, const Args&... arguments) {
  const std::array<TunedArgument, sizeof...(Args)> erased{Tuned<Args>::erase(arguments)...};
  const auto invoke = [&](std::size_t candidate, const Stream& stream, const Storage* copies) {
    if (copies == nullptr) return work(candidate, stream, arguments...);
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      work(candidate, stream, Tuned<Args>::over(arguments, copies[k])...);
    }
    (std::index_sequence_for<Args...>());
  };
  return core.run(Access::make<Stream>(HostAccess::contents(on)), {erased.data(), erased.size()}, invoke);
}

}  // namespace detail::tuning

/// Copies share their choices, and any thread may use them.
template <class... Args>
class Tuner {
  static_assert((detail::tuning::Tunable<Args> && ...),
                "cube: a Tuner's arguments must be Buffer<T>, TensorView<T>, numbers or enums, without const or &. "
                "Pass a struct's members one by one, so that tuning can copy its buffers");

 public:
  /// `work` only queues work, on the stream that it is given, and writes no buffer but its arguments and those that it
  /// allocates. It may be called any number of times, and throws Unsupported to turn its arguments down.
  struct Candidate {
    std::string name;
    std::function<void(const Stream&, const Args&...)> work;
  };

  Tuner(std::string name, std::vector<Candidate> candidates, const TunerOptions& options = {})
      : contents_(std::make_shared<Contents>(std::move(name), std::move(candidates), options)) {}
  // There is no move, so a tuner that was moved from is still whole.
  Tuner(const Tuner&) = default;
  Tuner& operator=(const Tuner&) = default;
  ~Tuner() = default;

  /// Queues the work of the fastest candidate that can take these arguments, once, and gives its name. Where no choice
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
