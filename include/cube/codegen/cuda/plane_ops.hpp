// Writes ballots, reductions and shuffles over a plane, which is a warp.
//
// Their results are always declared where the op stands. Inlined into a use, one might be reached by other units.
#pragma once

#include <cube/codegen/cuda/atomics.hpp>
#include <cube/codegen/cuda/context.hpp>
#include <string>

namespace cube::codegen::cuda {

inline void write_ballot(Context& ctx, const ir::Node& node) {
  ValueMap& values = ctx.values;
  values.declare(node.result(), text({"__ballot_sync(", values.repeatable(node.operands[0]), ", ",
                                      values.get(node.operands[1]), ")"}));
}

inline void write_reduce(Context& ctx, const ir::Node& node) {
  const ir::Update update = node.get<ir::ReduceAttributes>().update;
  const std::string mask = ctx.values.repeatable(node.operands[0]), x = ctx.values.get(node.operands[1]);
  ctx.values.declare(node.result(), text({name_of(ctx.type(node.result()).scalar), "(__reduce_", ptx_name(update),
                                          "_sync(", mask, ", ", is_bitwise(update) ? "u32(" : "(", x, ")))"}));
}

inline void write_shuffle(Context& ctx, const ir::Node& node) {
  constexpr const char* functions[] = {"__shfl_sync", "__shfl_xor_sync", "__shfl_up_sync", "__shfl_down_sync"};
  const char* const function = functions[static_cast<int>(node.get<ir::ShuffleAttributes>().kind)];
  ValueMap& values = ctx.values;
  const ir::Value x = node.operands[1];
  const ir::Type type = ctx.type(x);
  const std::string mask = values.repeatable(node.operands[0]), source = values.repeatable(node.operands[2]);
  const auto shuffle = [&](const std::string& part) {
    return text({function, "(", mask, ", ", part, ", ", source, ")"});
  };
  if (is_packed(type)) return values.declare_words(node.result(), [&](u32 k) { return shuffle(values.word(x, k)); });
  values.declare(node.result(), values.vector(type, [&](u32 k) {
    std::string moved = shuffle(values.lane(x, k));
    return bytes_of(type.scalar) < 4 ? text({name_of(type.scalar), "(", moved, ")"}) : moved;
  }));
}

}  // namespace cube::codegen::cuda
