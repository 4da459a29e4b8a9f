// Plain C++, the trace, the IR after each pass and the device all agree on random kernels, bit for bit.
//
// CUBE_TEST_SEEDS="first count" runs other seeds than the usual ones.
#include <sstream>

#include "support/ir.hpp"
#include "support/random_kernel.hpp"

namespace {

using namespace cube;
using namespace testing;
namespace rk = testing::random_kernel;

constexpr u32 elements = rk::units * rk::run_length, dumped_lanes = rk::variable_count * rk::vector_lanes;

/// All that a launch leaves behind.
struct Outcome {
  std::vector<u32> first, second;
  std::vector<i16> vectors;
  std::vector<u64> variables = std::vector<u64>(std::size_t{rk::units} * dumped_lanes);
};

class Trial {
 public:
  explicit Trial(u64 seed) : generator_(seed, seed % 3 == 0), body_(generator_.kernel()), seed_(seed) {
    start_.is_aliased = seed % 2 == 0;
    start_.variables.resize(rk::variable_count);
    for (const u32 array : {rk::first_words, rk::second_words, rk::vectors}) {
      for (rk::PerUnit& element : start_.memory[array]) {
        for (rk::Lanes& lanes : element) {
          for (u64& lane : lanes) lane = generator_.value(rk::element_of[array].scalar);
        }
      }
    }
  }

  void run() const {
    constexpr Bounds modes[] = {Bounds::mask, Bounds::report, Bounds::unchecked};
    const Kernel kernel{"random",
                        [this](Array<u32> first, Array<u32> second, Array<Vector<i16, rk::vector_lanes>> vectors,
                               Array<u64> variables) { record(first, second, vectors, variables); },
                        {.bounds = modes[seed_ % 3], .fuse = false, .wide_usize = seed_ % 5 == 0}};
    const Outcome want = run_plain();

    check_outcome("the device", want, device(),
                  [&](const auto&... arguments) { device().launch(kernel, arguments...); });
    if (device().name() != "check") return;
    std::optional<ir::Function> function;
    check_outcome("the trace", want, checker(), [&](const auto&... arguments) {
      function = trace(kernel, arguments...);
      CHECK(interpret(*function, kernel, arguments...) == "");
    });
    for (const ir::Pass& pass : ir::rewriting_passes) {
      if (pass.is_needed != nullptr && !pass.is_needed(*function)) continue;
      function = pass.run(*function);
      verify(*function);
      check_outcome(pass.name, want, checker(),
                    [&](const auto&... arguments) { CHECK(interpret(*function, kernel, arguments...) == ""); });
    }
  }

 private:
  /// Reaches the window behind a container.
  template <class T>
  struct Opened : Slice<T> {
    explicit Opened(const Slice<T>& slice) : Slice<T>(slice) {}
    using Slice<T>::window_;
  };

  void record(const Array<u32>& first, const Array<u32>& second, const Array<Vector<i16, rk::vector_lanes>>& vectors,
              const Array<u64>& variables) const {
    const auto own = []<class T>(const Slice<T>& all) {
      return all.slice(unit_pos() * rk::run_length, (unit_pos() + 1) * rk::run_length);
    };
    const Slice<f64> shared = own(SharedMemory<f64>(elements));
    const LocalArray<i8> local(rk::run_length);
    for (u32 i = 0; i < rk::run_length; ++i) shared[i] = 0, local[i] = 0;
    rk::Scope scope{{Opened(own(first)).window_, Opened(own(second)).window_, Opened(own(vectors)).window_,
                     Opened(shared).window_, Opened<i8>(local).window_},
                    {}};
    for (const ir::Type type : generator_.variables())
      scope.variables.push_back(detail::record::variable(rk::form_of(type)));
    body_.record(scope);
    for_dumped([&](u32 position, const rk::Expression& lane) {
      variables[unit_pos() * dumped_lanes + position] = untyped::to_bits(lane.record(scope));
    });
  }

  template <class Visit>
  void for_dumped(const Visit& visit) const {
    for (u32 i = 0; i < rk::variable_count; ++i) {
      const rk::Expression whole = rk::without_nan(rk::variable(i, generator_.variables()[i]));
      for (u32 k = 0; k < whole.type.width; ++k)
        visit(i * rk::vector_lanes + k, rk::extract(whole, rk::constant(Workbench::word, k)));
    }
  }

  static Outcome buffers_of(rk::State& state) {
    Outcome outcome;
    for (u32 i = 0; i < elements; ++i) {
      const auto lanes = [&](u32 array) { return *state.element(array, i / rk::run_length, i % rk::run_length); };
      outcome.first.push_back(static_cast<u32>(lanes(rk::first_words)[0]));
      outcome.second.push_back(static_cast<u32>(lanes(rk::second_words)[0]));
      for (const u64 lane : lanes(rk::vectors)) outcome.vectors.push_back(static_cast<i16>(lane));
    }
    return outcome;
  }

  Outcome run_plain() const {
    rk::State state = start_;
    const rk::Mask finished = body_.run(state, rk::all_units);
    Outcome outcome = buffers_of(state);
    for_dumped([&](u32 position, const rk::Expression& lane) {
      const rk::PerUnit values = lane.run(state, finished);
      rk::for_units(finished, [&](u32 unit) { outcome.variables[unit * dumped_lanes + position] = values[unit][0]; });
    });
    return outcome;
  }

  template <class Launcher>
  void check_outcome(const std::string& stage, const Outcome& want, const Device& on, const Launcher& launch) const {
    INFO("seed ", seed_, ", ", stage);
    rk::State state = start_;
    const Outcome initial = buffers_of(state);
    const Buffer<u32> first = on.upload(initial.first), second = start_.is_aliased ? first : on.upload(initial.second);
    const Buffer<i16> vectors = on.upload(initial.vectors);
    const Buffer<u64> variables = on.upload(initial.variables);

    launch(Launch{.cubes = 1, .units = rk::units}, first, second, vectors, variables);
    CHECK(first.download() == want.first);
    CHECK(second.download() == want.second);
    CHECK(vectors.download() == want.vectors);
    CHECK(variables.download() == want.variables);
  }

  rk::Generator generator_;
  rk::Statement body_;
  rk::State start_;
  u64 seed_;
};

TEST_CASE("random kernels mean the same in plain C++, after every pass and on the device") {
  u64 first = 0, count = device().name() == "check" ? 200 : 60;
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> count;
  for (u64 seed = first; seed < first + count; ++seed) Trial(seed).run();
}

}  // namespace
