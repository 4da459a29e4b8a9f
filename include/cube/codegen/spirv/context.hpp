// The state that all parts of the SPIR-V generator share: the module, and the ids of the IR's values.
#pragma once

#include <cube/codegen/spirv/module.hpp>
#include <cube/ir/function.hpp>
#include <map>
#include <vector>

namespace cube::codegen::spirv {

using ir::Op;

/// A value has an id for each lane. SPIR-V's vectors have at most four, and appear only in loads and stores.
class Context {
 public:
  explicit Context(const ir::Function& legalized) : function(legalized), lanes_(legalized.value_count()) {}

  ir::Type type(ir::Value value) const { return function.type(value); }
  Scalar scalar(ir::Value value) const { return type(value).scalar; }
  /// The type of each lane.
  Id type_id(ir::Value value) { return module.type(scalar(value)); }

  const Words& lanes(ir::Value value) {
    Words& ids = lanes_[value.id];
    if (ids.empty()) ids.assign(type(value).width, module.constant(scalar(value), function.constant_bits(value)));
    return ids;
  }
  Id get(ir::Value value) { return lanes(value)[0]; }
  void define(ir::Value value, Words ids) { lanes_[value.id] = std::move(ids); }

  Id compute(spv::Op op, Scalar result, Span<u32> operands) { return module.value(op, module.type(result), operands); }

  /// An integer in another width, extended by the sign of `from`.
  Id resize(Id x, Scalar from, Scalar to) {
    return bytes_of(from) == bytes_of(to) ? x : compute(is_signed(from) ? spv::OpSConvert : spv::OpUConvert, to, {x});
  }
  Id bit_cast(Id x, Scalar from, Scalar to) {
    return module.type(from) == module.type(to) ? x : compute(spv::OpBitcast, to, {x});
  }

  /// A built-in u32, or a vector of them.
  Id built_in(spv::BuiltIn which, u32 width = 1) {
    const Id type = module.type(ir::Type::of(Scalar::u32, width));
    Id& variable = built_ins_[which];
    if (variable == 0)
      module.decorate(variable = module.variable(spv::StorageClassInput, type), spv::DecorationBuiltIn, {which});
    return module.value(spv::OpLoad, type, {variable});
  }

  const ir::Function& function;
  Module module;

 private:
  std::vector<Words> lanes_;
  std::map<spv::BuiltIn, Id> built_ins_;
};

}  // namespace cube::codegen::spirv
