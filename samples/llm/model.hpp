// A transformer's weights on a device, and its forward pass.
#pragma once

#include <cube/ops.hpp>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "config.hpp"
#include "tensors.hpp"

namespace llm {

using namespace cube;
using ops::WeightFormat;

inline const std::map<std::string, WeightFormat> weight_formats = {{"f32", WeightFormat::f32},
                                                                   {"f16", WeightFormat::f16},
                                                                   {"bf16", WeightFormat::bf16},
                                                                   {"q8", WeightFormat::q8},
                                                                   {"q4", WeightFormat::q4}};

struct Linear {
  ops::Weights weights;
  Buffer<f32> bias = {};  ///< empty if there is none
};

struct Norm {
  Buffer<f32> weight, bias;  ///< An RMS norm has no bias.
};

struct Layer {
  Norm attention_norm;
  Linear qkv, attention_out;
  Norm mlp_norm;
  Linear up, down;  ///< With SwiGLU, `up` gives the gates and then the values.
};

struct Parameters {
  std::vector<Layer> layers;
  Norm final_norm;
  ops::Weights embedding, head;    ///< two handles of one matrix if they are tied
  Buffer<f32> embedding_scales;    ///< what GPT-2's embedding has been multiplied by, column by column
  Buffer<f32> position_embedding;  ///< GPT-2's
  Buffer<f32> rotary_frequencies;  ///< Llama's
  std::size_t bytes;
};

/// Reads the tensors piece by piece, and packs the matrices in `format`.
Parameters load_parameters(const Device& device, const Config& config, WeightFormat format, const TensorSource& source);

/// For each layer, [token, head, element]: the heads of the keys, and then those of the values.
struct KvCache {
  std::vector<std::variant<TensorView<f32>, TensorView<f16>>> layers;
  std::size_t bytes = 0;
};

class Model {
 public:
  /// The source may be a Checkpoint, or `random_tensor`.
  Model(const Device& device, const Config& config, WeightFormat format, const TensorSource& source);

  const Device& device() const { return device_; }
  const Config& config() const { return config_; }
  WeightFormat format() const { return parameters_.layers[0].qkv.weights.format(); }
  std::size_t bytes() const { return parameters_.bytes; }

  /// The cache is f32 if the weights are, and otherwise f16.
  KvCache new_cache(std::size_t tokens) const;

  /// Adds the tokens to the cache, which must hold all earlier positions. Then writes the logits of as many of the last
  /// tokens as `logits` has room for. Nothing here waits or reads a value on the host, so a graph can capture it.
  void forward(const Stream& on, const Buffer<Token>& tokens, Buffer<u32> positions, const KvCache& cache,
               const Buffer<f32>& logits) const;

 private:
  void normalize(const Stream& on, const Norm& norm, const Buffer<f32>& in, const Buffer<f32>& out) const;
  void project(const Stream& on, const Linear& linear, const Buffer<f32>& in, const Buffer<f32>& out,
               const Buffer<f32>& residual = {}) const;
  void activate(const Stream& on, const Buffer<f32>& in, const Buffer<f32>& out) const;

  Device device_;
  Config config_;
  Parameters parameters_;
  Buffer<f32> zeros_;  // as long as any row
};

}  // namespace llm
