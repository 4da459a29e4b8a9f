// A divisor of zero, and a step of zero, under each of the kernel's Bounds.
#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE_TEMPLATE("each form of integer division by zero is reported at its line, or masked", T, i8, u32, i64) {
  const int first_line = __LINE__ + 3;
  const auto body = [](Var<u32> form, Var<T> fixed, Array<T> a) {
    const auto x = a[0], d = a[1];
    const auto quotient = x / d;
    const auto remainder = x % (d + fixed - fixed);
    const auto by_fixed = x / fixed;
    const auto in_lanes = x / Vector<T, 2>{1, d};
    const auto floored = [&] { return mod_floor(x, d); };
    const auto divided = [&](Var<T>& own) { return own /= d; };
    const auto reduced = [&](Var<T>& own) { return own %= fixed; };
    Var<T> copy = x;
    switch_(form)
        .case_(0, [&] { a[0] = quotient; })
        .case_(1, [&] { a[0] = remainder; })
        .case_(2, [&] { a[0] = by_fixed; })
        .case_(3, [&] { a[0] = in_lanes[1]; })
        .case_(4, [&] { a[0] = floored(); })
        .case_(5, [&] { a[0] = divided(copy); })
        .case_(6, [&] { a[0] = reduced(copy); });
  };
  const Kernel reported{"reported", body}, masked{"masked", body, {.bounds = Bounds::mask}};
  const auto run = [](const auto& kernel, u32 form, T divisor) {
    const Buffer<T> a = device().upload<T>({23, divisor});
    device().launch(kernel, one_unit, form, divisor, a);
    return a.download()[0];
  };
  const T by_five[] = {4, 3, 4, 4, 3, 4, 3};
  for (u32 form = 0; form < std::size(by_five); ++form) {
    CAPTURE(form);
    check_error<BoundsError>([&] { run(reported, form, 0); },
                             {"division.cpp:" + std::to_string(first_line + form), "division by zero"});
    CHECK(run(reported, form, 5) == by_five[form]);
    CHECK(run(masked, form, 0) == 0);
    CHECK(run(masked, form, 5) == by_five[form]);
  }
}

TEST_CASE("a division that its condition skips is not reported, in a vector's lanes either") {
  const auto body = [](Array<Vector<i32, 2>> a) {
    const auto x = a[0], d = a[1];
    a[2] = select(d != 0, x / d, -1);
    a[3] = select(d == 0, -1, select(x > 0, mod_floor(x, d) + 1, 0));
    a[4] = cast<i32>(d != 0 && x / d > 2) + 2 * cast<i32>(d == 0 || x % d == 0);
    a[5][0] = select(d[0] != 0, x[0] / d[0], -1);
    if_(d[0] > 0, [&] { a[5][1] = x[0] / d[0]; });
  };
  std::vector<i32> values = {7, 14, 0, 4};
  values.resize(12);
  CHECK(run_on(values, body) == std::vector<i32>{7, 14, 0, 4, -1, 3, -1, 3, 2, 1, -1, 0});

  const auto used_elsewhere = [](Array<Vector<i32, 2>> a) {
    const Vector<i32, 2> quotient = a[0] / a[1];
    a[2] = select(a[1] != 0, quotient, -1) + quotient;
  };
  check_error<BoundsError>([&] { run_on(values, used_elsewhere); }, {"division by zero"});
}

TEST_CASE("an unchecked division by zero does not crash, and check finds it") {
  const auto divide = [] {
    return run_on<i32>({7, 0, 1}, [](Array<i32> a) { a[0] = a[0] / a[1] + a[0] % a[1]; },
                       {.bounds = Bounds::unchecked});
  };
  if (device().name().starts_with("check")) {
    check_error<CheckError>(divide, {"division.cpp", "division by zero"});
  } else {
    CHECK(divide()[2] == 1);
  }
}

TEST_CASE("a range whose device step is zero is reported, or masked to no iterations") {
  const int first_line = __LINE__ + 4;
  const auto body = [](Var<u32> form, Array<i32> a) {
    // clang-format off
    switch_(form)
        .case_(0, [&] { for (auto i : range<i32>(0, 5, cast<u8>(a[0]))) a[1] += i + 1; })
        .case_(1, [&] { for (auto i : range<i32>(0, 5, a[0])) a[1] += i + 1; })
        .case_(2, [&] { for (auto i : range<i32>(0, 5, cast<u64>(a[0])).reverse()) a[1] += i + 1; });
    // clang-format on
  };
  const Kernel reported{"reported", body}, masked{"masked", body, {.bounds = Bounds::mask}};
  const auto run = [](const auto& kernel, u32 form, i32 step) {
    const Buffer<i32> a = device().upload<i32>({step, 0});
    device().launch(kernel, one_unit, form, a);
    return a.download()[1];
  };
  for (u32 form = 0; form < 3; ++form) {
    check_error<BoundsError>([&] { run(reported, form, 0); },
                             {"division.cpp:" + std::to_string(first_line + form), "step of zero"});
    CHECK(run(reported, form, 2) == 1 + 3 + 5);
    CHECK(run(masked, form, 0) == 0);
  }
}

}  // namespace
