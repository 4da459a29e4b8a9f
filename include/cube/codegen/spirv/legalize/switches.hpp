// Turns each switch into a row of `if`s. In a SPIR-V switch, units that reach one case by different labels need not
// run it together, and plane operations rely on that.
#pragma once

#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <vector>

namespace cube::codegen::spirv {

class SwitchLowering final : public Legalizer {
 public:
  using Legalizer::Legalizer;

 private:
  void rewrite(const ir::Node& node) override {
    if (node.op != Op::switch_) return keep(node);
    const std::vector<ir::Value> results = make_slots(node.results);
    for (const ir::RegionId arm : node.regions) {
      add_if(takes_arm(node, arm), [&] {
        const std::vector<ir::Value> yielded = inline_arm(arm);
        for (std::size_t i = 0; i < yielded.size(); ++i) store(results[i], yielded[i]);
      });
    }
    for (u32 i = 0; i < results.size(); ++i) map(node.results[i], load(results[i]));
  }
};

}  // namespace cube::codegen::spirv
