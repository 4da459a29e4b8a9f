// Inlines the subroutines of a finished trace, for a device that gains nothing from a call.
#pragma once

#include <cube/passes/calls/resolve.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class SubroutineInliner {
 public:
  explicit SubroutineInliner(const Function& kernel) : kernel_(kernel), result_(kernel.signature) {
    result_.texts = kernel.texts;
    result_.signature.subroutines = nullptr;
    result_.signature.may_fail_elsewhere = false;
  }

  Function run() {
    Activation outermost{kernel_};
    copy_region(outermost, Function::body);
    return std::move(result_);
  }

 private:
  /// One copy of the kernel or of a subroutine.
  struct Activation {
    const Function& source;
    std::vector<Value> arguments = {}, results = {};
    u32 shared_frame = 0, frame = 0;
    std::vector<Value> mapping = std::vector<Value>(source.value_count());

    void map(Values old, Values replacements) {
      for (u32 i = 0; i < old.size(); ++i) mapping[old[i].id] = replacements[i];
    }
  };

  void copy_region(Activation& from, RegionId region) {
    const Function& source = from.source;
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      std::vector<Value> operands;
      for (const Value old : node.operands) {
        operands.push_back(source.is_constant(old) ? builder_.constant(source.type(old), source.constant_bits(old))
                                                   : from.mapping[old.id]);
      }
      builder_.location =
          from.frame != 0 ? calls::moved_to_frame(node.location, from.shared_frame, from.frame) : node.location;
      if (node.op == Op::results) {
        from.results = operands;
        return;
      }
      if (node.op == Op::parameter) {
        from.mapping[node.result().id] = from.arguments[node.get<ParameterAttributes>().index];
      } else if (node.op == Op::call) {
        inline_call(from, node, operands);
      } else {
        copy_node(from, node, operands);
      }
    }
  }

  void copy_node(Activation& from, const Node& node, Span<Value> operands) {
    Node& copy = rebuild(builder_, from.source, node, operands);
    from.map(node.results, copy.results);
    for (const RegionId region : node.regions) {
      const RegionId added = builder_.add_region(copy);
      result_.region(added).labels = from.source.region(region).labels;
      from.map(from.source.region(region).arguments, result_.region(added).arguments);
      builder_.inside(added, [&] { copy_region(from, region); });
    }
  }

  void inline_call(Activation& from, const Node& call, Span<Value> operands) {
    const auto attributes = call.get<CallAttributes>();
    const SourceLocation at = builder_.location;
    Activation callee{.source = subroutines_of(kernel_)[attributes.subroutine],
                      .arguments = {operands.begin() + attributes.written_end, operands.end()},
                      .shared_frame = calls::shared_frame_of(kernel_, call),
                      .frame = detail::CallFrame::intern(kernel_.texts[attributes.text], at.file, at.line, at.call)};
    copy_region(callee, Function::body);
    for (u32 i = 0; i < call.results.size(); ++i) from.mapping[call.results[i].id] = callee.results[i];
  }

  const Function& kernel_;
  Function result_;
  Builder builder_{result_};
};

/// Each subroutine was finished alone, so the same reads happen as on a device that calls it.
inline Function inline_subroutines(const Function& kernel) { return SubroutineInliner(kernel).run(); }

}  // namespace cube::ir
