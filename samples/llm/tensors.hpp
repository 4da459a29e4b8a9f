// Where a model gets its weights from: a checkpoint, or random numbers.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace llm {

using Shape = std::vector<std::size_t>;

/// Fills `out` with a tensor's elements in row-major order, from number `first` on.
using TensorReader = std::function<void(std::size_t first, std::span<float> out)>;

/// Opens a tensor by its name in transformers, or throws if there is none of that shape.
using TensorSource = std::function<TensorReader(const std::string& name, const Shape& shape)>;

/// A TensorSource that has every tensor, for tests and benchmarks. Its values keep the activations near 1.
inline TensorReader random_tensor(const std::string& name, const Shape& shape) {
  const bool is_norm_weight = shape.size() == 1 && name.ends_with(".weight");
  const float middle = is_norm_weight ? 1 : 0, range = 4 / std::sqrt(static_cast<float>(shape.back()));
  return [=, seed = std::hash<std::string>()(name)](std::size_t first, std::span<float> out) {
    for (float& value : out) {
      std::uint64_t bits = seed + first++;
      for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15;
      value = middle + range * (static_cast<float>(bits >> 40) * 0x1p-24f - 0.5f);
    }
  };
}

}  // namespace llm
