// Lesson 13: softmax, a matrix product and FlashAttention, written with tiles. The kernels are in tiles/.
//
// Attention is computed twice: by its fused kernel, and from two products and a softmax, which store all the scores.
#include <cmath>
#include <cstdio>
#include <cube/ops/map.hpp>
#include <cube/ops/random.hpp>

#include "tiles/attention.hpp"
#include "tiles/matmul.hpp"
#include "tiles/softmax.hpp"

using namespace cube;

int main() try {
  // Neither is a multiple of a tile.
  constexpr u64 tokens = 150, d = 40;
  const Device device = Device::open();
  const auto random_matrix = [&](u64 seed) {
    Buffer<f16> values = device.empty<f16>(tokens * d);
    ops::normal(seed, values);
    return values;
  };
  const Buffer<f16> q = random_matrix(1), k = random_matrix(2), v = random_matrix(3);
  const Buffer<f16> fused = device.empty<f16>(tokens * d), unfused = device.empty<f16>(tokens * d);

  const auto head = [&](const Buffer<f16>& values) { return values.view({1, tokens, d}); };
  // Some GPUs have too little shared memory for the default tiles.
  const bool is_small = device.target().max_shared_bytes() < 64 * 1024;
  lessons::attention(device, head(q), head(k), head(v), head(fused), {.queries = is_small ? 64U : 128U});

  std::vector<f32> causal_mask(tokens * tokens);
  for (u64 i = 0; i < causal_mask.size(); ++i) causal_mask[i] = i % tokens <= i / tokens ? 0 : -INFINITY;
  const TensorView<f16> scores = device.empty<f16>(tokens * tokens).view({tokens, tokens});
  const TensorView<f32> weights = device.upload(causal_mask).view({tokens, tokens});
  lessons::matmul(device, q.view({tokens, d}), k.view({tokens, d}).transpose(), scores);
  ops::map([](auto score, auto mask) { return score / std::sqrt(f32{d}) + mask; }, scores, weights, weights);
  lessons::softmax(device, weights, weights);
  ops::copy(weights, scores);
  lessons::matmul(device, scores, v.view({tokens, d}), unfused.view({tokens, d}));

  const std::vector<f16> first = fused.download(), second = unfused.download();
  int wrong = 0;
  for (u64 i = 0; i < first.size(); ++i)
    wrong += !(std::abs(static_cast<f32>(first[i]) - static_cast<f32>(second[i])) < 0.01);
  std::printf("device: %s\n%d of %zu elements differ between the two ways\n", device.name().c_str(), wrong,
              first.size());
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "13_tiles: %s\n", error.what());
  return 1;
}
