// Serializes an unfinished trace, so that two can be compared without finishing or compiling either.
#pragma once

#include <bit>
#include <cstring>
#include <cube/ir/function.hpp>
#include <cube/runtime/api.hpp>
#include <string>
#include <utility>

namespace cube::detail {

inline Fingerprint fingerprint_of(const ir::Function& function) {
  Fingerprint result;
  std::size_t size = 0;
  // Appending each word to the string would take as long as tracing.
  const auto extend = [&](std::size_t bytes) {
    if (size + bytes > result.code.size())
      result.code.resize(2 * size + bytes + std::size_t{64} * function.node_count());
    return result.code.data() + std::exchange(size, size + bytes);
  };
  const auto add = [&](auto... words) {
    const u32 all[] = {static_cast<u32>(words)...};
    std::memcpy(extend(sizeof all), all, sizeof all);
  };
  const auto add_list = [&](const auto& items) {
    add(items.size());
    const std::size_t bytes = items.size() * sizeof(items[0]);
    if (bytes != 0) std::memcpy(extend(bytes), &*items.begin(), bytes);
  };

  const ir::Signature& signature = function.signature;
  add(function.node_count(), function.region_count(), function.value_count(), signature.tile_sources.size(),
      signature.max_registers);
  for (const ir::Node& node : function.nodes()) {
    ir::Attributes attributes = node.attributes;
    if (is_host_float(node)) {
      const auto constant = node.get<ir::ConstantAttributes>();
      if (constant.host_float_index == result.floats.size()) result.floats.push_back(constant.bits);
      attributes.set(&ir::ConstantAttributes::bits, 0);
    }
    const ir::AttributeWords& words = attributes.words();
    const auto file = reinterpret_cast<u64>(node.location.file);
    add(static_cast<u32>(node.op) | node.results.count << 8, words[0], words[1], words[2], words[3], node.location.line,
        file, file >> 32);
    add_list(node.operands);
    result.has_checks |= is_guard(node.op) || node.op == ir::Op::report;
    result.has_effects |= is_loop(node.op) || node.op == ir::Op::print || node.op == ir::Op::assembly;
  }
  for (ir::RegionId id = 0; id < function.region_count(); ++id) {
    const ir::Region& region = function.region(id);
    add(region.owner);
    add_list(region.nodes);
    add_list(region.labels);
  }
  for (u32 id = 0; id < function.value_count(); ++id) add(std::bit_cast<u32>(function.type({id})));
  for (const ir::TileSource& source : signature.tile_sources) add(source.parameter, source.rows, source.swizzle);
  for (const std::string& text : function.texts) add_list(text);
  result.code.resize(size);
  return result;
}

}  // namespace cube::detail
