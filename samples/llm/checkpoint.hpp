// The tensors of a Hugging Face folder: model.safetensors, or the shards that its index lists.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tensors.hpp"

namespace llm {

class Checkpoint {
 public:
  /// Reads the headers only, and checks that no file is cut off.
  explicit Checkpoint(const std::filesystem::path& folder);

  /// Serves as a TensorSource. It does not map the file, since that would count as the process's memory.
  TensorReader operator()(const std::string& name, const Shape& shape) const;

  /// Refuses files that have more layers, which would otherwise be ignored silently.
  void expect_layers(std::size_t count) const;

  /// "f32", "f16" or "bf16": the type of the largest tensor.
  std::string main_type() const;

 private:
  struct Entry {
    std::filesystem::path file;
    std::string type;
    Shape shape;
    std::size_t offset, bytes;
  };

  void read_header(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::map<std::string, Entry> entries_;
};

}  // namespace llm
