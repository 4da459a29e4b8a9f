// On data of ordinary sizes, the library's kernels run their narrow variants.
#include "meter.hpp"
#include "support/ir.hpp"
#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class T = f32>
TensorView<T> unset(const Shape& shape) {
  return device().empty<T>(count_of(shape)).view(shape);
}

void check_stays_narrow(const std::string& what, const Work& work) {
  int launches = 0;
  Watcher::run(work, [&](const detail::Call& call) {
    const detail::Plan plan = plan_launch(call, device().target());
    ir::narrowing::Precondition precondition;
    lower_until_narrow(trace_call(call, plan.geometry, device().target()), precondition);
    detail::NarrowGuard guard;
    guard.set_precondition(precondition);
    CHECK_MESSAGE((plan.geometry.is_narrow && guard.admits(call, plan.cubes)), call.kernel.name, " in ", what);
    ++launches;
  });
  CHECK(launches > 0);
}

template <class T>
void check_products() {
  for (const Shape& size : {Shape{4096, 4096, 4096}, Shape{1000, 1001, 1002}, Shape{1, 50'257, 768},
                            Shape{8, 4096, 4096}, Shape{64, 64, 200'000}}) {
    const u64 m = size[0], n = size[1], k = size[2];
    check_stays_narrow(text_of(size), [&](const Stream& on) {
      ops::matmul(on, unset<T>({m, k}), unset<T>({k, n}), unset<T>({m, n}));
      ops::matmul(on, unset<T>({m, k}), unset<T>({n, k}).transpose(), unset<T>({m, n}));
    });
  }
}

TEST_CASE("products of large matrices are indexed in 32 bits") {
  check_products<f32>();
  check_products<bf16>();
}

TEST_CASE("a language model's layers are indexed in 32 bits") {
  for (const u64 tokens : {1, 700}) {
    for (const ops::WeightFormat format : {ops::WeightFormat::bf16, ops::WeightFormat::q4}) {
      const ops::Weights weights(device(), 11'008, 4096, format);
      check_stays_narrow("linear", [&](const Stream& on) {
        ops::linear(on, unset({tokens, 4096}), weights, unset({tokens, 11'008}));
      });
    }
    check_stays_narrow("attention", [&](const Stream& on) {
      const TensorView<f32> keys = unset({8, 30'000, 128});
      ops::attention(on, unset({32, tokens, 128}), keys, keys, unset({32, tokens, 128}), {.causal = true});
    });
  }
}

TEST_CASE("the operations that memory bounds are indexed in 32 bits") {
  for (const Shape& shape : {Shape{4099, 4097}, Shape{3, 5'000'001}, Shape{5'000'001, 3}}) {
    check_stays_narrow(text_of(shape), [&](const Stream& on) {
      const TensorView<f32> x = unset(shape), y = unset(shape);
      ops::copy(on, unset({shape[1], shape[0]}).transpose(), y);
      ops::map(
          on, [](auto a, auto b) { return a + b; }, x, unset({shape[1]}), y);
      ops::sum(on, x, 0, unset({shape[1]}));
      ops::argmax(on, x, 1, unset<u32>({shape[0]}));
      ops::inclusive_sum(on, unset({count_of(shape)}), unset({count_of(shape)}));
      ops::softmax(on, x, y);
      ops::layer_norm(on, x, y);
      ops::uniform(on, 1, y);
    });
  }
}

}  // namespace
