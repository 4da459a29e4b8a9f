// Kernels that use a type or an atomic which their target lacks.
#include <array>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

/// A GPU without f64 and u64, and without atomics on f32.
Target limited_target() {
  detail::Capabilities capabilities = detail::capabilities_of(Target::cuda(80));
  capabilities.types = capabilities.types.without(detail::Scalar::f64).without(detail::Scalar::u64);
  capabilities.atomic_types = capabilities.types.without(detail::Scalar::f32);
  return detail::make_target(capabilities);
}

using LimitedBody = void (*)(Array<f32>, Array<const f64>);

Compiled compile_for_limited_target(LimitedBody body) {
  return compile(Kernel{"limited", body}, limited_target(), one_unit, device().zeros<f32>(4), device().zeros<f64>(4));
}

/// The body must be written on one line with the call.
void check_unsupported(const char* query, LimitedBody body, SourceLocation at = SourceLocation::here()) {
  check_error<Unsupported>([&] { compile_for_limited_target(body); },
                           {"unsupported.cpp:" + std::to_string(at.line) + ":", "\"limited\"", query}, at);
}

TEST_CASE("a value of a type that the target lacks is Unsupported, wherever it comes from") {
  const char* const query = "target().has_type<f64>()";
  check_unsupported(query, [](auto out, auto in) { out[0] = cast<f32>(in[0]); });
  check_unsupported(query, [](auto out, auto) { out[0] = cast<f32>(cast<f64>(out[1]) * 0.1); });
  check_unsupported(query, [](auto out, auto) { out[0] = cast<f32>(select(out[1] > 0, 0.5, 1.5)); });
  check_unsupported(query, [](auto out, auto) { out[0] = cast<f32>(plane_broadcast(0.5, 0)); });
  check_unsupported(query, [](auto, auto) { const Vector<f64, 2> pair; });
  check_unsupported(query, [](auto, auto) { SharedMemory<f64>(1)[0] = 1; });
  check_unsupported(query, [](auto, auto) { const Var<std::array<f64, 2>> pair; });
  check_unsupported("target().has_type<u64>()", [](auto, auto) { const Var<u64> count; });
}

TEST_CASE("an atomic on a type for which the target has none is Unsupported") {
  const char* const query = "target().has_atomics<f32>()";
  check_unsupported(query, [](auto out, auto) { atomic_add(out[0], 1); });
  check_unsupported(query, [](auto out, auto) { atomic_max(out[0], 1); });
  check_unsupported(query, [](auto out, auto) { atomic_store(out[0], 1); });
  check_unsupported(query, [](auto out, auto) { atomic_compare_exchange(out[0], 0, 1); });
}

TEST_CASE("a kernel that asks first compiles, and so do usize and host numbers of the missing types") {
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  const Compiled compiled = compile_for_limited_target([](auto out, auto in) {
    const Var<usize> last = out.size() - 1;
    out[last] = out[u64{1}] * 0.5 + cast<f32>(0.25);
    if (target().has_type<f64>()) out[1] = cast<f32>(in[0]);
    if (target().has_atomics<f32>()) atomic_add(out[2], 1);
    if (target().has_atomics<u32>()) atomic_or(reinterpret<u32>(out)[0], 1);
  });
  CHECK(compiled.source().find("atom") != std::string::npos);
}

}  // namespace
