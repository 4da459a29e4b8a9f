// Lowers `print` to stores of its numbers in a queue, which the host formats.
#pragma once

#include <cube/codegen/spirv/legalize/hidden_arguments.hpp>
#include <string>
#include <vector>

namespace cube::codegen::spirv {

/// The queue is this many u64. The first counts the words that units have asked for. Each record then has the program's
/// id with the site's index above it, and a word for each number. A record that does not fit begins with 0, if at all.
inline constexpr u64 print_queue_words = u64{1} << 20;

struct PrintSite {
  std::string format;  ///< as in PrintAttributes
  std::vector<Scalar> types;
};

class PrintLowering final : public Legalizer {
 public:
  PrintLowering(const ir::Function& function, std::vector<PrintSite>& sites) : Legalizer(function), sites_(sites) {}

 private:
  void rewrite(const ir::Node& node) override {
    if (node.op != Op::print) return keep(node);
    std::vector<Term> words{term(hidden(Hidden::program)).to(Scalar::u64) | u64{sites_.size()} << 32};
    PrintSite& site = sites_.emplace_back(PrintSite{source.texts[node.get<ir::PrintAttributes>().text], {}});
    for (const ir::Value operand : node.operands) {
      const Term number = term(mapped(before_widening(operand)));
      site.types.push_back(number.type());
      words.push_back(number.bits().to(Scalar::u64));
    }
    const ir::Value queue = hidden(Hidden::print_queue);
    const Term first = atomic_update(ir::Update::add, element(queue, 0), constant(Scalar::u64, words.size())) + 1;
    add_if((first + words.size() <= print_queue_words).value(), [&] {
      for (u32 k = 0; k < words.size(); ++k) store(element(queue, first + k), words[k].value());
    });
  }

  /// The host widens a float, since the device may have no f64.
  ir::Value before_widening(ir::Value number) const {
    const ir::Node& cast = source.definition(number);
    const bool widens = cast.op == Op::cast && source.type(number).scalar == Scalar::f64 &&
                        is_float(source.type(cast.operands[0]).scalar);
    return widens ? cast.operands[0] : number;
  }

  std::vector<PrintSite>& sites_;
};

}  // namespace cube::codegen::spirv
