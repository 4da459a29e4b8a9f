// Computes the address that a pointer has in each unit of a gang. Pointers have no variables: each use does this anew.
#pragma once

#include <cube/codegen/cpu/context.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// Unit `u` points to `base + u * stride`, plus each term's index times its scale.
struct Address {
  struct Term {
    ir::Value index;
    u64 scale;
  };

  std::string base;
  u64 stride = 0;
  std::vector<Term> terms = {};
};

/// The index of an active unit is below 2^31. The first unit may be inactive and a little below 0, so an affine index
/// is sign-extended. Its constant part is added in 64 bits, where it becomes the instruction's displacement.
inline Address address_of(Context& ctx, ir::Value pointer) {
  constexpr i64 max_stride = 1 << 16;
  const ir::Node& root = ctx.layouts.root(pointer);
  const bool is_interleaved = ctx.layouts.is_interleaved(pointer);
  Address address{ctx.values.get(root.result())[0]};
  if (root.op == Op::local_array)
    address.stride = is_interleaved ? bytes_of(ctx.type(pointer).scalar) : array_bytes(ctx.function, root);
  for (const ir::Node* step = &ctx.function.definition(pointer); step != &root;
       step = &ctx.function.definition(step->operands[0])) {
    if (step->op == Op::reinterpret) continue;
    const ir::Value index = step->operands[1];
    const u64 scale = u64{ctx.type(step->result()).bytes()} * (is_interleaved ? ctx.gang.units : 1);
    const i64 stride = ctx.uniformity.stride(index);
    if (ctx.layouts[index] != Layout::scalar || stride < 0 || stride > max_stride ||
        (stride != 0 && step->op != Op::offset)) {
      address.terms.push_back({index, scale});
      continue;
    }
    const auto [variable, constant] = ctx.gang.split_constant(index);
    address.stride += static_cast<u64>(stride) * scale;
    if (const auto origin = ctx.origins.find(variable.id); origin != ctx.origins.end()) {
      append(address.base, {" + i64(i32(", origin->second, ")) * ", scale, " + (x + ", constant, ") * ", scale});
      continue;
    }
    append(address.base, {ctx.type(index).bytes() == 4 ? " + (i64(i32(" : " + (i64((", ctx.values.scalar(variable),
                          ")) + ", constant, ") * ", scale});
  }
  return address;
}

/// Whether the units' addresses differ, by a constant from each to the next.
inline bool has_constant_stride(const Context& ctx, ir::Value pointer) {
  bool varies = false;
  for (const ir::Node* step = &ctx.function.definition(pointer); !step->operands.empty();
       step = &ctx.function.definition(step->operands[0])) {
    if (step->op == Op::reinterpret) continue;
    if (!ctx.uniformity.is_affine(step->operands[1])) return false;
    varies |= !ctx.uniformity.is_uniform(step->operands[1]);
  }
  return varies;
}

/// The address of unit `u`, for a loop over the units. As for `ValueMap::of_unit`, the caller opens a scope first.
inline std::string address_of_unit(Context& ctx, const Address& address) {
  std::string sum = text({"(", address.base, " + u * ", address.stride, "ull"});
  for (const Address::Term& term : address.terms)
    append(sum, {" + u64(", ctx.values.of_unit(term.index), ") * ", term.scale});
  return sum + ")";
}

inline std::string address_of_unit(Context& ctx, ir::Value pointer) {
  return address_of_unit(ctx, address_of(ctx, pointer));
}

}  // namespace cube::codegen::cpu
