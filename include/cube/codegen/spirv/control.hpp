// Writes branches, loops and jumps as SPIR-V's structured control flow. Their results, and slots, become variables,
// which every driver promotes to registers.
#pragma once

#include <cube/codegen/spirv/context.hpp>
#include <cube/support/function_ref.hpp>
#include <utility>
#include <vector>

namespace cube::codegen::spirv {

class ControlWriter {
 public:
  using WriteRegion = detail::FunctionRef<void(ir::RegionId)>;

  explicit ControlWriter(Context& ctx) : ctx_(ctx), variables_(ctx.function.value_count()) {}

  void write_if(const ir::Node& node, WriteRegion write_region) {
    const Id arms[] = {module_.new_id(), module_.new_id()}, merge = module_.new_id();
    const Id outer = std::exchange(branch_end_, merge);
    module_.statement(spv::OpSelectionMerge, {merge, spv::SelectionControlMaskNone});
    module_.statement(spv::OpBranchConditional, {ctx_.get(node.operands[0]), arms[0], arms[1]});
    for (u32 k = 0; k < 2; ++k) {
      module_.statement(spv::OpLabel, {arms[k]});
      write_region(node.regions[k]);
    }
    branch_end_ = outer;
    module_.statement(spv::OpLabel, {merge});
    for (const ir::Value result : node.results) load(result, result);
  }

  void write_loop(const ir::Node& node, WriteRegion write_region) {
    for (u32 i = 0; i < node.results.size(); ++i) store(node.results[i], node.operands[i]);
    const Id header = module_.new_id(), body = module_.new_id();
    const Loop outer = std::exchange(loop_, {module_.new_id(), module_.new_id()});
    fall_into(header);
    const u32 unroll = node.get<ir::LoopAttributes>().unroll;
    const Words hint = unroll == 0   ? Words{spv::LoopControlMaskNone}
                       : unroll == 1 ? Words{spv::LoopControlDontUnrollMask}
                                     : Words{spv::LoopControlPartialCountMask, unroll};
    module_.statement(spv::OpLoopMerge, {loop_.end, loop_.latch}, hint);
    fall_into(body);
    for (u32 i = 0; i < node.results.size(); ++i) load(carried_arguments(ctx_.function, node)[i], node.results[i]);
    write_region(node.regions[0]);
    module_.statement(spv::OpLabel, {loop_.latch});
    module_.statement(spv::OpBranch, {header});
    module_.statement(spv::OpLabel, {loop_.end});
    loop_ = outer;
    for (const ir::Value result : node.results) load(result, result);
  }

  void write_jump(const ir::Node& node) {
    const ir::Node& target = ctx_.function.jump_target(node);
    for (u32 i = 0; i < node.operands.size(); ++i) store(target.results[i], node.operands[i]);
    module_.statement(spv::OpBranch, {node.op == Op::yield    ? branch_end_
                                      : node.op == Op::break_ ? loop_.end
                                                              : loop_.latch});
  }

  void write_slot(const ir::Node& node) {
    const Id zero = module_.constant(ctx_.scalar(node.result()), 0);
    for (const Id variable : variables_of(node.result())) module_.statement(spv::OpStore, {variable, zero});
  }

  /// The `owner` of the variables is a slot, or a result of a branch or a loop.
  void store(ir::Value owner, ir::Value x) {
    for (u32 k = 0; k < ctx_.type(x).width; ++k)
      module_.statement(spv::OpStore, {variables_of(owner)[k], ctx_.lanes(x)[k]});
  }
  void load(ir::Value result, ir::Value owner) {
    Words lanes;
    for (const Id variable : variables_of(owner))
      lanes.push_back(module_.value(spv::OpLoad, ctx_.type_id(owner), {variable}));
    ctx_.define(result, std::move(lanes));
  }

 private:
  struct Loop {
    Id latch = 0, end = 0;
  };

  const Words& variables_of(ir::Value owner) {
    Words& ids = variables_[owner.id];
    while (ids.size() < ctx_.type(owner).width)
      ids.push_back(module_.variable(spv::StorageClassFunction, ctx_.type_id(owner)));
    return ids;
  }

  void fall_into(Id block) {
    module_.statement(spv::OpBranch, {block});
    module_.statement(spv::OpLabel, {block});
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
  std::vector<Words> variables_;  // by value, one for each lane
  Id branch_end_ = 0;             // of the innermost branch
  Loop loop_;
};

}  // namespace cube::codegen::spirv
