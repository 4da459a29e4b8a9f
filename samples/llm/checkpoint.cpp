// A safetensors file is the length of its header in 8 bytes, a header in JSON, and the tensors' bytes.
#include "checkpoint.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cube/cube.hpp>
#include <memory>
#include <numeric>
#include <set>

#include "files.hpp"

namespace llm {
namespace {

static_assert(std::endian::native == std::endian::little, "as safetensors is");

template <class T>
void read_at(std::istream& file, const std::filesystem::path& path, std::size_t offset, std::span<T> out) {
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(reinterpret_cast<char*>(out.data()), static_cast<std::streamsize>(out.size_bytes())))
    fail(path.string(), " is cut off before byte ", offset + out.size_bytes(), ". Download it again");
}

template <class T>
TensorReader reader_of(const std::filesystem::path& path, std::size_t offset) {
  const auto file = std::make_shared<std::ifstream>();
  file->rdbuf()->pubsetbuf(nullptr, 0);  // Reads may be short and far apart, and a buffer would read more.
  file->open(path, std::ios::binary);
  return [=, stored = std::vector<T>()](std::size_t first, std::span<float> out) mutable {
    stored.resize(out.size());
    read_at(*file, path, offset + first * sizeof(T), std::span(stored));
    std::ranges::transform(stored, out.begin(), [](T value) { return static_cast<float>(value); });
  };
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder) : folder_(folder) {
  const auto whole = folder / "model.safetensors", index = folder / "model.safetensors.index.json";
  std::set files{whole};
  if (!exists(whole) && exists(index)) {
    files.clear();
    read_json(index, [&](const Json& json) {
      for (const Json& shard : field<Json>(json, "weight_map")) files.insert(folder / shard.get<std::string>());
    });
  }
  for (const auto& file : files) read_header(file);
  if (entries_.empty()) fail(folder.string(), " holds no tensors");
}

void Checkpoint::read_header(const std::filesystem::path& path) {
  std::ifstream file = open_file(path);
  std::uint64_t length = 0;
  read_at(file, path, 0, std::span(&length, 1));
  if (length > 100'000'000) fail(path.string(), " is not a safetensors file. Download it again");
  std::string header(length, '\0');
  read_at(file, path, sizeof length, std::span<char>(header));

  const std::size_t start = sizeof length + length, available = file_size(path) - start;
  parse_json(path, header, [&](const Json& json) {
    for (const auto& [name, tensor] : json.items()) {
      if (name == "__metadata__") continue;
      const auto [begin, end] = field<std::array<std::size_t, 2>>(tensor, "data_offsets");
      if (begin > end) fail(name, " ends before it begins");
      if (end > available) fail("it is cut off: ", name, " lacks ", end - available, " bytes. Download it again");
      entries_[name] = {path, field<std::string>(tensor, "dtype"), field<Shape>(tensor, "shape"), start + begin,
                        end - begin};
    }
  });
}

TensorReader Checkpoint::operator()(const std::string& name, const Shape& shape) const {
  // A model that was saved without its head lacks the first part of each name, such as "transformer.".
  auto found = entries_.find(name);
  if (found == entries_.end()) found = entries_.find(name.substr(name.find('.') + 1));
  if (found == entries_.end()) fail(folder_.string(), " has no tensor ", name, ", which its config.json calls for");

  const Entry& entry = found->second;
  const std::string what = entry.file.string() + ": " + found->first;
  if (entry.shape != shape)
    fail(what, " has the shape ", Json(entry.shape), ", but config.json calls for ", Json(shape));
  if (entry.type != "F32" && entry.type != "F16" && entry.type != "BF16")
    fail(what, " has the type ", entry.type, ". Use a model in F32, F16 or BF16");
  const std::size_t count = std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
  if (entry.bytes != count * (entry.type == "F32" ? 4 : 2))
    fail(what, " has ", entry.bytes, " bytes for ", count, " elements of ", entry.type, ". Download it again");

  if (entry.type == "F16") return reader_of<cube::f16>(entry.file, entry.offset);
  if (entry.type == "BF16") return reader_of<cube::bf16>(entry.file, entry.offset);
  return reader_of<float>(entry.file, entry.offset);
}

void Checkpoint::expect_layers(std::size_t count) const {
  const std::string number = "." + std::to_string(count) + ".";
  for (const auto& [name, entry] : entries_) {
    if (name.find(number) != std::string::npos)
      fail(entry.file.string(), " has the tensor ", name, ", but config.json calls for only ", count, " layers");
  }
}

std::string Checkpoint::main_type() const {
  const Entry& largest = std::ranges::max_element(entries_, {}, [](const auto& e) { return e.second.bytes; })->second;
  return largest.type == "F16" ? "f16" : largest.type == "BF16" ? "bf16" : "f32";
}

}  // namespace llm
