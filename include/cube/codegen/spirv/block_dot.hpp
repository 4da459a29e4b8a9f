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
    const Id zero = module_.value(spv::OpCompositeConstruct, sum_type_, {module_.constant(Scalar::f32, 0)});
    Words sums(std::size_t{multiply_.rows} * multiply_.columns);
    for (Id& sum : sums) sum = make_variable(sum_type_, zero);

    // The driver unrolls this loop if that pays. Unrolled, it would take lavapipe seconds to compile.
    const Id counter = make_variable(module_.type(Scalar::u32), module_.word(0));
    const Id header = module_.new_id(), end = module_.new_id();
    module_.statement(spv::OpBranch, {header});
    module_.statement(spv::OpLabel, {header});
    const Id k = ctx_.compute(spv::OpLoad, Scalar::u32, {counter}), next = with(spv::OpIAdd, k, shape_.depth);
    add_products(k, sums);
    module_.statement(spv::OpStore, {counter, next});
    const Id goes_on =
        ctx_.compute(spv::OpULessThan, Scalar::boolean, {next, module_.word(multiply_.steps * shape_.depth)});
    module_.statement(spv::OpLoopMerge, {end, header, spv::LoopControlMaskNone});
    module_.statement(spv::OpBranchConditional, {goes_on, header, end});
    module_.statement(spv::OpLabel, {end});

    const u32 row_bytes = shape_.columns * sizeof(f32);
    for (u32 i = 0; i < sums.size(); ++i) {
      const Id pointer = addresses_.pointer(operand(0).after(i * shape_.rows * row_bytes), chunk);
      module_.statement(spv::OpCooperativeMatrixStoreKHR, {pointer, module_.value(spv::OpLoad, sum_type_, {sums[i]}),
                                                           order(true), stride(row_bytes), access});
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

  Id make_variable(Id type, Id initial) {
    const Id variable = module_.variable(spv::StorageClassFunction, type);
    module_.statement(spv::OpStore, {variable, initial});
    return variable;
  }

  void add_products(Id k, const Words& sums) {
    Words a, b;
    for (u32 row = 0; row < multiply_.rows; ++row)
      a.push_back(load(a_type_, operand(1), multiply_.a, row * shape_.rows, k, multiply_.a.is_k_major));
    for (u32 column = 0; column < multiply_.columns; ++column)
      b.push_back(load(b_type_, operand(2), multiply_.b, column * shape_.columns, k, !multiply_.b.is_k_major));
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const Id before = module_.value(spv::OpLoad, sum_type_, {sums[i]});
      const Id after =
          module_.value(spv::OpCooperativeMatrixMulAddKHR, sum_type_, {a[i / b.size()], b[i % b.size()], before});
      module_.statement(spv::OpStore, {sums[i], after});
    }
  }

  Id load(Id type, Address at, ir::SharedOperand layout, u32 outer, Id k, bool is_row_major) {
    at.offset += layout.offset(outer, 0, sizeof(f16));
    if (const u32 panel_depth = layout.swizzle / sizeof(f16); layout.is_k_major) {
      at.indices.push_back({with(spv::OpUDiv, k, panel_depth), layout.panel_bytes()});
      at.indices.push_back({with(spv::OpUMod, k, panel_depth), sizeof(f16)});
    } else {
      at.indices.push_back({k, layout.swizzle});
    }
    return module_.value(spv::OpCooperativeMatrixLoadKHR, type,
                         {addresses_.pointer(at, chunk), order(is_row_major), stride(layout.swizzle), access});
  }

  const Address& operand(u32 index) const { return addresses_.of(node_.operands[index]); }
  Id with(spv::Op op, Id x, u32 number) { return ctx_.compute(op, Scalar::u32, {x, module_.word(number)}); }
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
  const Id a_type_ = matrix_type(16, shape_.rows, shape_.depth, spv::CooperativeMatrixUseMatrixAKHR);
  const Id b_type_ = matrix_type(16, shape_.depth, shape_.columns, spv::CooperativeMatrixUseMatrixBKHR);
  const Id sum_type_ = matrix_type(32, shape_.rows, shape_.columns, spv::CooperativeMatrixUseMatrixAccumulatorKHR);
};

}  // namespace cube::codegen::spirv
