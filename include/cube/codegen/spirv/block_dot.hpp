// Writes a block_dot with cooperative matrices. Each block of an operand is loaded once.
#pragma once

#include <cube/codegen/spirv/addresses.hpp>

namespace cube::codegen::spirv {

class BlockDotWriter {
 public:
  BlockDotWriter(Context& ctx, AddressWriter& addresses, const ir::Node& node)
      : ctx_(ctx), addresses_(addresses), node_(node) {
    module_.require(spv::CapabilityCooperativeMatrixKHR, "SPV_KHR_cooperative_matrix");
  }

  void write() {
    const Id a_type = matrix_type(16, shape_.rows, shape_.depth, spv::CooperativeMatrixUseMatrixAKHR);
    const Id b_type = matrix_type(16, shape_.depth, shape_.columns, spv::CooperativeMatrixUseMatrixBKHR);
    const Id sum_type = matrix_type(32, shape_.rows, shape_.columns, spv::CooperativeMatrixUseMatrixAccumulatorKHR);
    Words sums(std::size_t{multiply_.rows} * multiply_.columns,
               module_.value(spv::OpCompositeConstruct, sum_type, {module_.constant(Scalar::f32, 0)}));
    for (u32 k = 0; k < multiply_.steps * shape_.depth; k += shape_.depth) {
      Words a, b;
      for (u32 row = 0; row < multiply_.rows; ++row)
        a.push_back(load(a_type, 1, multiply_.a, row * shape_.rows, k, multiply_.a.is_k_major));
      for (u32 column = 0; column < multiply_.columns; ++column)
        b.push_back(load(b_type, 2, multiply_.b, column * shape_.columns, k, !multiply_.b.is_k_major));
      for (std::size_t i = 0; i < sums.size(); ++i)
        sums[i] =
            module_.value(spv::OpCooperativeMatrixMulAddKHR, sum_type, {a[i / b.size()], b[i % b.size()], sums[i]});
    }
    const u32 row_bytes = shape_.columns * sizeof(f32);
    for (u32 i = 0; i < sums.size(); ++i) {
      module_.statement(spv::OpCooperativeMatrixStoreKHR,
                        {pointer(0, i * shape_.rows * row_bytes), sums[i], order(true), stride(row_bytes), access});
    }
  }

 private:
  /// Pointers and strides count in these, whatever the type of the matrix.
  static constexpr ir::Type chunk = ir::Type::of(Scalar::u32, 4);
  static constexpr u32 access = spv::MemoryAccessNonPrivatePointerMask;

  Id matrix_type(u32 bits, u32 rows, u32 columns, spv::CooperativeMatrixUse use) {
    return module_.type(spv::OpTypeCooperativeMatrixKHR,
                        {module_.float_type(bits), module_.word(spv::ScopeSubgroup), module_.word(rows),
                         module_.word(columns), module_.word(use)});
  }

  Id load(Id type, u32 operand, ir::SharedOperand layout, u32 outer, u32 k, bool is_row_major) {
    return module_.value(
        spv::OpCooperativeMatrixLoadKHR, type,
        {pointer(operand, layout.offset(outer, k, sizeof(f16))), order(is_row_major), stride(layout.swizzle), access});
  }

  Id pointer(u32 operand, u32 bytes) {
    return addresses_.pointer(addresses_.of(node_.operands[operand]).after(bytes), chunk);
  }
  Id stride(u32 bytes) { return module_.word(bytes / chunk.bytes()); }
  Id order(bool is_row_major) {
    return module_.word(is_row_major ? spv::CooperativeMatrixLayoutRowMajorKHR
                                     : spv::CooperativeMatrixLayoutColumnMajorKHR);
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
  AddressWriter& addresses_;
  const ir::Node& node_;
  const ir::BlockDotAttributes multiply_ = node_.get<ir::BlockDotAttributes>();
  const detail::BlockDotShape shape_ = ctx_.function.capabilities().block_dot;
};

}  // namespace cube::codegen::spirv
