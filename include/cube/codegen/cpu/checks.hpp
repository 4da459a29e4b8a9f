// Writes bounds checks for a processor. A failed one ends the launch, so the access that follows needs no mask.
#pragma once

#include <cube/codegen/cpu/control.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// A check is a test and a branch. But compilers relate each branch to all that dominate it, which takes quadratic
/// time. So where the gang `avoids_branches`, a check is a call, which on failure leaves the kernel by `longjmp`.
class CheckWriter : public ControlWriter {
 public:
  CheckWriter(const ir::Function& function, const Processor& processor)
      : ControlWriter(function, processor), uses_(function.value_count()) {
    for (const ir::Node& node : function.nodes()) {
      for (const ir::Value operand : node.operands) ++uses_[operand.id];
    }
  }

 protected:
  /// Whether a comparison is that of an evenly rising index with its size, and serves only the report that follows. A
  /// size never has its top bit set, so all units pass exactly if the first and the last do, and no lane need be
  /// compared. Under a mask, finding those two costs a few instructions, which a test in line is spared.
  bool is_left_to_report(const ir::Node& test) const {
    constexpr i64 max_stride = 1 << 20;
    if (test.op != Op::less || uses_[test.result().id] != 1 || !(is_full || gang.avoids_branches(test))) return false;
    const ir::Node& report = function.node(test.id + 1);
    if (report.op != Op::report || report.operands[0] != test.result()) return false;
    const auto check = report.get<ir::CheckAttributes>();
    if (check.is_unmaskable || check.is_assertion || check.is_finding || check.is_whole_message) return false;
    const ir::Value index = test.operands[0], size = test.operands[1];
    const Scalar type = function.type(index).scalar;
    if (!is_unsigned(type) || bytes_of(type) < 4 || !has_bits_of(index, report.operands[1]) ||
        size != report.operands[2] ||
        (function.is_constant(size) && function.constant_bits(size) > highest(type) / 2)) {
      return false;
    }
    const ir::Uniformity& uniformity = gang.uniformity();
    return uniformity.is_even(index) && uniformity.stride(index) > 0 && uniformity.stride(index) <= max_stride &&
           uniformity.is_uniform(size);
  }

  void write_report(const ir::Node& node) {
    const ir::Span<ir::Value> x = node.operands;
    const std::size_t site = sites.size();
    sites.push_back(ir::FaultSite::of(function, node));
    if (is_left_to_report(function.definition(x[0]))) return write_even_check(function.definition(x[0]), site);
    const std::string failed = text({"(~", in_form(x[0], Form::bits)[0], " & ", mask(), ")"});
    if (gang.avoids_branches(node) && gang.uniformity().is_uniform(x[2]) && function.type(x[1]).is_index())
      return write_call(x[1], scalar(x[2]), failed, site);
    out.statement({"if (!USUALLY(", gang.form(x[0]) == Form::scalar ? scalar(x[0]) : failed + " == 0", ")) {"});
    const std::string index = of_unit(x[1]), size = of_unit(x[2]);
    out.statement({"const u32 u = __builtin_ctz", failed, "; ", reporter(), "(launch, cube, ", site, ", ", index, ", ",
                   size, "); return ", static_cast<int>(Turn::failed), "; }"});
  }

  bool has_calls() const { return prelude.has("escape"); }

  std::vector<ir::FaultSite> sites;

 private:
  bool has_bits_of(ir::Value value, ir::Value original) const {
    const ir::Node& made = function.definition(value);
    return value == original || (made.op == Op::cast && made.operands[0] == original &&
                                 function.type(value).bytes() >= function.type(original).bytes());
  }

  std::string reporter() { return prelude.import("report", "void", "void*, u64, u32, u64, u64"); }

  /// The buffer has room for any processor's `jmp_buf`.
  void define_escape() {
    prelude.define("escape", {"extern \"C\" __attribute__((returns_twice)) int _setjmp(void*);\n"
                              "extern \"C\" __attribute__((noreturn)) void _longjmp(void*, int);\n"
                              "struct Escape { void* launch; u64 cube; alignas(16) u64 jump[128]; };"});
  }

  void write_even_check(const ir::Node& test, std::size_t site) {
    const std::string type = name_of(function.type(test.operands[0]).scalar), wide = type == "u64" ? "__int128" : "i64";
    const std::string first = scalar(test.operands[0]), size = scalar(test.operands[1]);
    const i64 stride = gang.uniformity().stride(test.operands[0]);
    const std::string arguments = text({site, ", ", first, ", ", stride, ", ", size, ", ", mask(), ")"});
    const std::string parameters = text({"u32 site, ", type, " first, u32 stride, ", type, " size, u32 m)"});
    const std::string report = prelude.define(
        "report_even_" + type, {"APART __attribute__((cold)) void report_even_", type, "(void* launch, u64 cube, ",
                                parameters, " {\n  EACH(u, m) if (first + u * stride >= size) return ", reporter(),
                                "(launch, cube, site, first + u * stride, size);\n}"});
    if (!gang.avoids_branches(test)) {
      return out.statement({"if (!USUALLY(", wide, "(", first, ") + ", stride * (gang.units - 1), " < ", size,
                            ")) return ", report, "(launch, cube, ", arguments, ", ", static_cast<int>(Turn::failed),
                            ";"});
    }
    define_escape();
    const std::string check = prelude.define(
        "check_even_" + type, {"APART void check_even_", type, "(Escape* e, ", parameters,
                               " {\n  if (USUALLY(first + __builtin_ctz(m) * stride < size && ",
                               "first + (31 - __builtin_clz(m)) * stride < size)) return;\n  ", report,
                               "(e->launch, e->cube, site, first, stride, size, m), _longjmp(e->jump, 1);\n}"});
    out.statement({check, "(escape, ", arguments, ";"});
  }

  void write_call(ir::Value index, const std::string& size, const std::string& failed, std::size_t site) {
    const bool is_scalar = gang.form(index) == Form::scalar;
    const std::string name = text({"check_", type_of(index)});
    std::string parameters, arguments, list;
    for (u32 k = 0; k < name_count(index); ++k) {
      detail::append(parameters, {", ", type_of(index), " i", k});
      detail::append(arguments, {", ", names_of(index)[k]});
      detail::append_item(list, {"i", k});
    }
    define_escape();
    prelude.define(
        name,
        {"APART void ", name, "(Escape* e, u32 site, u32 failed, u64 size", parameters, is_scalar ? ", u64 stride" : "",
         ") {\n  if (USUALLY(failed == 0)) return;\n  const u32 u = __builtin_ctz(failed);\n  const ", type_of(index),
         " index[] = {", list, "};\n  ", reporter(), "(e->launch, e->cube, site, ",
         is_scalar ? "index[0] + u * stride" : text({"index[u / ", gang.lanes, "][u % ", gang.lanes, "]"}),
         ", size), _longjmp(e->jump, 1);\n}"});
    if (is_scalar) detail::append(arguments, {", ", static_cast<u64>(gang.uniformity().stride(index)), "ull"});
    out.statement({name, "(escape, ", site, ", ", failed, ", ", size, arguments, ");"});
  }

  std::vector<u32> uses_;  // by value
};

}  // namespace cube::codegen::cpu
