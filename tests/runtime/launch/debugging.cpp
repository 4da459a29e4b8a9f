// print and assert_.
#include <unistd.h>

#include <cstdio>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class Action>
std::string captured_stdout(const Action& action) {
  std::FILE* const file = std::tmpfile();
  REQUIRE(file != nullptr);
  std::fflush(stdout);
  const int original = dup(STDOUT_FILENO);
  dup2(fileno(file), STDOUT_FILENO);
  CHECK_NOTHROW(action());
  std::fflush(stdout);
  dup2(original, STDOUT_FILENO);
  close(original);
  std::string output(4096, '\0');
  std::rewind(file);
  output.resize(std::fread(output.data(), 1, output.size(), file));
  std::fclose(file);
  return output;
}

TEST_CASE("print writes every kind of value, once for each unit that reaches it") {
  const auto body = [](Array<i8> a) {
    if_(unit_pos() == 2, [&] {
      print("{} {} {} {} {}\n", a[0], ~cast<u64>(unit_pos()), cast<f16>(a[0]) / 8, a[0] < 0, 1.5e20);
      print("100% {{\"{}\"}} %d\n", Vector<i32, 2>{a[0], 7});
    });
    print("#");
  };
  std::string output = captured_stdout([&] { run_on<i8>({-3}, body, {}, {.units = 3}); });
  CHECK(std::erase(output, '#') == 3);
  CHECK(output == "-3 18446744073709551613 -0.375 1 1.5e+20\n100% {\"[-3, 7]\"} %d\n");
}

TEST_CASE("a format that does not suit its values is refused") {
  const auto check_refused = [](const char* words, auto body) {
    check_error<TraceError>([&] { run_on<u8>({0}, body); }, {"debugging.cpp", words});
  };
  check_refused("2 placeholders", [](Array<u8> a) { print("{} {}", a[0]); });
  check_refused("0 placeholders", [](Array<u8> a) { print("%d", a[0]); });
  check_refused("cannot read", [](Array<u8> a) { print("{:x}", a[0]); });
  check_refused("cannot read", [](Array<u8>) { print("}"); });
  check_refused("has 33", [](Array<u8> a) { print("{} {} {}", Vector<u8, 16>(), Vector<u8, 16>(), a[0]); });
}

TEST_CASE("a failed assertion names its line, ends its unit and leaves the device usable") {
  const std::string line = "debugging.cpp:" + std::to_string(__LINE__ + 2);
  const auto body = [](Array<u32> a) {
    assert_(a[0] < a.size(), "the index fits");
    a[a[0]] = 7;
  };
  for (const Bounds bounds : {Bounds::report, Bounds::mask, Bounds::unchecked}) {
    check_error<AssertionError>(
        [&] {
          run_on<u32>({1 << 30, 0}, body, {bounds});
        },
        {line, "under_test", "the index fits"});
    CHECK(run_on<u32>({1, 0}, body, {bounds}) == std::vector<u32>{1, 7});
  }
}

}  // namespace
