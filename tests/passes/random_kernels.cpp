// Plain C++, the trace, the IR after each pass and the device all agree on random kernels, bit for bit.
//
// On `check:plane_N`, the passes run for planes of that size. CUBE_TEST_SEEDS="first count" runs other seeds than the
// usual ones.
#include <bit>
#include <cstring>
#include <sstream>

#include "support/ir.hpp"
#include "support/random_kernel.hpp"

namespace {

using namespace cube;
using namespace testing;
namespace rk = testing::random_kernel;

bool is_interpreted() { return device().name().starts_with("check"); }

constexpr u32 dumped_lanes = rk::variable_count * rk::vector_lanes;

/// The bits of each buffer's scalars: the common arrays, the three that units have slices of, and the variables.
enum Position : u32 { first_words = rk::argument_arrays, second_words, vectors, variables, buffer_count };
using Contents = std::array<std::vector<u64>, buffer_count>;

/// A buffer between elements that are not zero, so that a device shows an access whose check was wrongly removed.
template <class T>
class Padded {
 public:
  Padded(const Device& on, const std::vector<u64>& bits) : whole_(on.upload(padded(bits))) {}

  Buffer<T> inside() const { return whole_.slice(margin, whole_.size() - margin); }

  void check(const std::vector<u64>& bits, const char* name) const {
    const std::vector<T> got = whole_.download(), want = padded(bits);
    if (std::memcmp(got.data(), want.data(), got.size() * sizeof(T)) == 0) return;
    std::size_t i = 0;
    while (std::bit_cast<Bits>(got[i]) == std::bit_cast<Bits>(want[i])) ++i;
    FAIL_CHECK("element ", static_cast<i64>(i - margin), " of ", std::string(name), " has the bits ",
               std::bit_cast<Bits>(got[i]), ", not ", std::bit_cast<Bits>(want[i]));
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 2, u16, reference::Bits<T>>;
  static constexpr std::size_t margin = 8;

  static std::vector<T> padded(const std::vector<u64>& bits) {
    std::vector<T> values(bits.size() + 2 * margin, T(99));
    T* to = values.data() + margin;
    for (const u64 element : bits) *to++ = std::bit_cast<T>(static_cast<Bits>(element));
    return values;
  }

  Buffer<T> whole_;
};

class Trial {
 public:
  explicit Trial(u64 seed) : seed_(seed), generator_(seed, seed % 3 == 0), body_(generator_.kernel()) {
    rk::State state = initial_state();
    before_ = contents_of(state);
    const rk::Mask finished = body_.run(state, ~rk::Mask{0} >> (rk::max_units - generator_.units()));
    after_ = contents_of(state);
    for_dumped([&](u32 position, const rk::Expression& lane) {
      const rk::PerUnit values = lane.run(state, finished);
      rk::for_units(finished, [&](u32 unit) { after_[variables][unit * dumped_lanes + position] = values[unit][0]; });
    });
    bounds_ = seed % 3 == 1                             ? Bounds::report
              : seed % 3 == 0 || state.has_failed_check ? Bounds::mask
                                                        : Bounds::unchecked;
    must_fail_ = bounds_ == Bounds::report && state.has_failed_check;
    is_defined_ = !state.may_have_flushed;
  }

  /// The results are open if the kernel computes with a subnormal that the device may flush.
  bool is_defined() const { return is_defined_; }

  void run() const {
    const Kernel kernel{
        "random",
        [this](Array<u32> first, Array<u32> second, Array<Vector<i16, rk::vector_lanes>> vectors, Array<u64> variables,
               Array<const u32> input, Tensor<const u32> table, Array<u32> output, Array<i32> i32_totals,
               Array<u64> u64_totals, Array<f32> f32_totals, Array<f16> f16_totals, Array<bf16> bf16_totals, Var<i8> a,
               Var<i16> b, Var<i32> c, Var<i64> d, Var<u8> e, Var<u16> f, Var<u32> g, Var<u64> h, Var<usize> size) {
          rk::Scope scope{.memory = {own_slice(first), own_slice(second), own_slice(vectors)}, .table = &table};
          for (const auto& window :
               {window_of(input), window_of(table), window_of(output), window_of(i32_totals), window_of(u64_totals),
                window_of(f32_totals), window_of(f16_totals), window_of(bf16_totals)})
            scope.common.emplace(scope.common.size(), window);
          scope.uniforms = values_of(a, b, c, d, e, f, g, h, size, input.size(), output.size(), table.shape(0),
                                     table.shape(1), table.stride(0));
          record(scope, variables);
        },
        {.bounds = bounds_, .fuse = false, .wide_usize = has_wide_usize()}};

    check_outcome("the device", device(), [&](const auto&... arguments) -> std::string {
      try {
        device().launch(kernel, arguments...);
        device().sync();
      } catch (const BoundsError& error) {
        return error.what();
      }
      return "";
    });
    if (!is_interpreted()) return;
    const Target target = device().target().plane_dim() == 32 ? Target::cuda(90) : device().target();
    std::optional<ir::Function> function;
    const auto interpreted = [&](const auto&... arguments) {
      if (!function) {
        function = trace_for(target, kernel, arguments...);
        ir::narrowing::Precondition precondition;
        if (ir::can_narrow_indices(*function)) lower_until_narrow(*function, precondition);
        function->signature.geometry.is_narrow = meets(precondition, kernel, arguments...);
      }
      return interpret(*function, kernel, arguments...);
    };
    check_outcome("the trace", checker(), interpreted);
    for (const ir::Pass& pass : ir::rewriting_passes) {
      if (pass.is_needed != nullptr && !pass.is_needed(*function)) continue;
      function = pass.run(*function);
      verify(*function);
      check_outcome(pass.name, checker(), interpreted);
    }
  }

 private:
  bool has_wide_usize() const { return seed_ % 5 == 0; }
  u32 own_elements() const { return generator_.units() * rk::slice_length; }

  template <class T>
  static detail::record::SliceState window_of(const Slice<const T>& slice) {
    return detail::Access::state(slice);
  }

  template <class T>
  static detail::record::SliceState own_slice(const Slice<const T>& all) {
    return window_of(all.slice(unit_pos() * rk::slice_length, (unit_pos() + 1) * rk::slice_length));
  }

  template <class... X>
  static std::vector<ir::Value> values_of(const X&... x) {
    return {detail::recorded(x)...};
  }

  void record(rk::Scope& scope, const Array<u64>& dump) const {
    scope.memory.push_back(own_slice(SharedMemory<f64>(own_elements())));
    scope.memory.push_back(window_of(LocalArray<i8>(rk::slice_length)));
    for (const u32 array : {rk::shared, rk::local}) {
      for (u32 i = 0; i < rk::slice_length; ++i)
        rk::assign(array, rk::constant(Workbench::word, i), {}, 1, rk::constant(rk::element_of[array], 0))
            .record(scope);
    }
    for (const ir::Type type : generator_.variables())
      scope.variables.push_back(detail::record::variable(rk::form_of(type)));
    body_.record(scope);
    for_dumped([&](u32 position, const rk::Expression& lane) {
      dump[unit_pos() * dumped_lanes + position] = untyped::to_bits(lane.record(scope));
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

  rk::State initial_state() {
    rk::State state{.plane_dim = device().target().plane_dim(),
                    .subnormal_types = detail::capabilities_of(device().target()).subnormal_types,
                    .is_aliased = seed_ % 2 == 0};
    state.variables.resize(rk::variable_count);
    for (const u32 array : {rk::first_words, rk::second_words, rk::vectors}) {
      const ir::Type type = rk::element_of[array];
      for (rk::PerUnit& element : state.memory[array]) {
        for (u32 unit = 0; unit < generator_.units(); ++unit) {
          for (u32 k = 0; k < type.width; ++k) element[unit][k] = generator_.value(type.scalar);
        }
      }
    }
    for (u32 id = 0; id < rk::argument_arrays; ++id) {
      const Scalar type = rk::scalar_of[id];
      // A float starts as a small whole number, since atomics may flush a subnormal one and change a NaN.
      for (rk::Lanes& lanes : state.common.emplace_back(generator_.argument(id).size))
        lanes[0] = is_float(type) ? reference::compute(Op::cast, Scalar::i8, type, generator_.value(Scalar::i8))
                                  : generator_.value(type);
    }
    return state;
  }

  Contents contents_of(rk::State& state) const {
    Contents contents;
    for (u32 id = 0; id < rk::argument_arrays; ++id) {
      for (const rk::Lanes& lanes : state.common[id]) contents[id].push_back(lanes[0]);
    }
    for (const u32 array : {rk::first_words, rk::second_words, rk::vectors}) {
      for (u32 i = 0; i < own_elements(); ++i) {
        const rk::Lanes& lanes = *state.element(array, i / rk::slice_length, i % rk::slice_length);
        for (u32 k = 0; k < rk::element_of[array].width; ++k) contents[first_words + array].push_back(lanes[k]);
      }
    }
    contents[variables].resize(std::size_t{generator_.units()} * dumped_lanes);
    return contents;
  }

  /// `launch` gives the failure, if there is one.
  template <class Launcher>
  void check_outcome(const std::string& stage, const Device& on, const Launcher& launch) const {
    INFO("seed ", seed_, ", ", stage);
    const Padded<u32> first(on, before_[first_words]), input(on, before_[rk::input]), table(on, before_[rk::table]),
        output(on, before_[rk::output]), second = seed_ % 2 == 0 ? first : Padded<u32>(on, before_[second_words]);
    const Padded<i16> lanes(on, before_[vectors]);
    const Padded<u64> dump(on, before_[variables]), u64_totals(on, before_[rk::first_total + 1]);
    const Padded<i32> i32_totals(on, before_[rk::first_total]);
    const Padded<f32> f32_totals(on, before_[rk::first_total + 2]);
    const Padded<f16> f16_totals(on, before_[rk::first_total + 3]);
    const Padded<bf16> bf16_totals(on, before_[rk::first_total + 4]);
    const auto bits = [&](u32 position) { return generator_.uniform_bits(position); };

    const std::string failure =
        launch(Launch{.cubes = 1, .units = generator_.units()}, first.inside(), second.inside(), lanes.inside(),
               dump.inside(), input.inside(), table.inside().view({bits(rk::table_rows), bits(rk::table_columns)}),
               output.inside(), i32_totals.inside(), u64_totals.inside(), f32_totals.inside(), f16_totals.inside(),
               bf16_totals.inside(), static_cast<i8>(bits(0)), static_cast<i16>(bits(1)), static_cast<i32>(bits(2)),
               static_cast<i64>(bits(3)), bits(4), bits(5), bits(6), bits(7), bits(rk::size_argument));
    if (must_fail_) {
      CHECK_MESSAGE((failure.find("out of bounds") != std::string::npos || failure.find(" zero") != std::string::npos),
                    "the failure is '", failure, "'");
      return;
    }
    CHECK(failure == "");
    if (!failure.empty()) return;
    first.check(after_[first_words], "first");
    second.check(after_[second_words], "second");
    lanes.check(after_[vectors], "vectors");
    dump.check(after_[variables], "variables");
    output.check(after_[rk::output], "output");
    i32_totals.check(after_[rk::first_total], "i32_totals");
    u64_totals.check(after_[rk::first_total + 1], "u64_totals");
    f32_totals.check(after_[rk::first_total + 2], "f32_totals");
    f16_totals.check(after_[rk::first_total + 3], "f16_totals");
    bf16_totals.check(after_[rk::first_total + 4], "bf16_totals");
  }

  u64 seed_;
  rk::Generator generator_;
  rk::Statement body_;
  Contents before_, after_;
  Bounds bounds_;
  bool must_fail_, is_defined_;
};

TEST_CASE("random kernels mean the same in plain C++, after every pass and on the device") {
  u64 first = 0, count = is_interpreted() ? 200 : device().name() == "cpu" ? 4 : 20;
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> count;
  for (u64 seed = first; count != 0; ++seed) {
    const Trial trial(seed);
    if (!trial.is_defined()) continue;
    trial.run();
    --count;
  }
}

}  // namespace
