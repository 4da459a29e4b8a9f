// Moves constant arrays to one buffer. As initialized variables, some drivers would copy them for every unit.
#pragma once

#include <cstring>
#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <map>
#include <string>

namespace cube::codegen::spirv {

class TableLowering final : public Legalizer {
 public:
  TableLowering(const ir::Function& function, std::string& bytes) : Legalizer(function), bytes_(bytes) {}

 private:
  void rewrite(const ir::Node& node) override {
    if (node.op == Op::load && fold_load(node)) return;
    if (node.op != Op::constant_array) return keep(node);
    const auto [place, is_new] = offsets_.try_emplace(node.get<ir::ConstantArrayAttributes>().text, bytes_.size());
    if (is_new) {
      bytes_ += source.texts[place->first];
      bytes_.resize(detail::round_up(bytes_.size() + 1, detail::max_access_bytes));
    }
    const ir::Value first = element(hidden(Hidden::tables), place->second / sizeof(u64));
    map(node.result(), builder.reinterpret(first, source.type(node.result())));
  }

  /// The driver cannot see the buffer's contents, so a scalar at a constant index becomes a constant here.
  bool fold_load(const ir::Node& load) {
    const ir::Node& offset = source.definition(load.operands[0]);
    const ir::Type type = source.type(load.result());
    if (offset.op != Op::offset || type.width != 1 || !source.is_constant(offset.operands[1])) return false;
    const ir::Node& table = source.definition(offset.operands[0]);
    if (table.op != Op::constant_array) return false;
    const auto [length, text, padding] = table.get<ir::ConstantArrayAttributes>();
    const u64 index = source.constant_bits(offset.operands[1]);
    u64 bits = 0;
    if (index < length) std::memcpy(&bits, &source.texts[text][index * type.bytes()], type.bytes());
    map(load.result(), builder.constant(type, bits));
    return true;
  }

  std::string& bytes_;
  std::map<u32, u64> offsets_;  // by text
};

}  // namespace cube::codegen::spirv
