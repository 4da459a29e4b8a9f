// Writes bounds checks and assertions. A failed one ends the launch, so the access that follows it needs no mask.
#pragma once

#include <cube/codegen/cpu/context.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// A check is usually a test and a branch. But compilers relate each branch to all those that dominate it, which takes
/// quadratic time. So where the code `avoids_branches`, a check is a call, which on failure leaves by `longjmp`.
class ReportWriter {
 public:
  explicit ReportWriter(Context& ctx) : ctx_(ctx), uses_(ctx.function.value_count()) {
    for (const ir::Node& node : ctx.function.nodes()) {
      for (const ir::Value operand : node.operands) ++uses_[operand.id];
    }
  }

  bool uses_longjmp() const { return ctx_.prelude.is_defined("escape"); }

  /// Whether a node compares an increasing affine index with a size, only for the report that follows it. If so,
  /// `write` does the comparison: a size never has its top bit set, so all units pass exactly if the first and the last
  /// do. Under a mask it takes a few instructions to find those two, which is only worth it in an out-of-line check.
  bool is_affine_check(const ir::Node& test) const {
    constexpr i64 max_stride = 1 << 20;
    const ir::Function& function = ctx_.function;
    if (test.op != Op::less || uses_[test.result().id] != 1 || !(ctx_.all_active || ctx_.flow.avoids_branches(test)))
      return false;
    const ir::Node& report = function.node(test.id + 1);
    if (report.op != Op::report || report.operands[0] != test.result()) return false;
    const auto check = report.get<ir::CheckAttributes>();
    if (check.is_unmaskable || check.is_assertion || check.is_check_error || check.is_whole_message) return false;
    const ir::Value index = test.operands[0], size = test.operands[1];
    const Scalar type = function.type(index).scalar;
    if (!is_unsigned(type) || bytes_of(type) < 4 || !is_lossless_copy(index, report.operands[1]) ||
        size != report.operands[2] ||
        (function.is_constant(size) && function.constant_bits(size) > highest(type) / 2)) {
      return false;
    }
    const ir::Uniformity& uniformity = ctx_.uniformity;
    return uniformity.is_affine(index) && uniformity.stride(index) > 0 && uniformity.stride(index) <= max_stride &&
           uniformity.is_uniform(size);
  }

  void write(const ir::Node& node) {
    const ir::Value passes = node.operands[0], index = node.operands[1], size = node.operands[2];
    const std::size_t site = ctx_.module.sites.size();
    ctx_.module.sites.push_back(ir::FaultSite::of(ctx_.function, node));
    if (const ir::Node& test = ctx_.function.definition(passes); is_affine_check(test))
      return write_affine_check(test, site);
    const std::string failed = text({"(~", ctx_.values.bitmask(passes), " & ", ctx_.mask(), ")"});
    if (ctx_.flow.avoids_branches(node) && ctx_.uniformity.is_uniform(size) && ctx_.type(index).is_index())
      return write_check_call(index, ctx_.values.scalar(size), failed, site);
    const bool is_scalar = ctx_.layouts[passes] == Layout::scalar;
    ctx_.out.statement({"if (!LIKELY(", is_scalar ? ctx_.values.scalar(passes) : failed + " == 0", ")) {"});
    ctx_.out.statement({"const u32 u = __builtin_ctz", failed, "; ", host_report(), "(launch, cube, ", site, ", ",
                        ctx_.values.of_unit(index), ", ", ctx_.values.of_unit(size), "); return ",
                        status_literal(GangStatus::failed), "; }"});
  }

 private:
  /// Whether `value` is `original`, or a cast of it that drops no bits.
  bool is_lossless_copy(ir::Value value, ir::Value original) const {
    const ir::Node& cast = ctx_.function.definition(value);
    return value == original || (cast.op == Op::cast && cast.operands[0] == original &&
                                 ctx_.type(value).bytes() >= ctx_.type(original).bytes());
  }

  std::string host_report() { return ctx_.prelude.import("report", "void", "void*, u64, u32, u64, u64"); }

  /// The array has room for the `jmp_buf` of any architecture.
  void declare_longjmp() {
    ctx_.prelude.define("escape", {"extern \"C\" __attribute__((returns_twice)) int _setjmp(void*);\n"
                                   "extern \"C\" __attribute__((noreturn)) void _longjmp(void*, int);\n"
                                   "struct Escape { void* launch; u64 cube; alignas(16) u64 jump[128]; };"});
  }

  void write_affine_check(const ir::Node& test, std::size_t site) {
    const std::string type = name_of(ctx_.type(test.operands[0]).scalar), wide = type == "u64" ? "__int128" : "i64";
    const std::string first = ctx_.values.scalar(test.operands[0]), size = ctx_.values.scalar(test.operands[1]);
    const i64 stride = ctx_.uniformity.stride(test.operands[0]);
    const std::string arguments = text({site, ", ", first, ", ", stride, ", ", size, ", ", ctx_.mask(), ")"});
    const std::string parameters = text({"u32 site, ", type, " first, u32 stride, ", type, " size, u32 m)"});
    const std::string report = "report_affine_" + type, check = "check_affine_" + type;
    ctx_.prelude.define(report, {"NOINLINE __attribute__((cold)) void ", report, "(void* launch, u64 cube, ",
                                 parameters, " {\n  FOR_EACH(u, m) if (first + u * stride >= size) return ",
                                 host_report(), "(launch, cube, site, first + u * stride, size);\n}"});
    if (!ctx_.flow.avoids_branches(test)) {
      return ctx_.out.statement({"if (!LIKELY(", wide, "(", first, ") + ", stride * (ctx_.gang.units - 1), " < ", size,
                                 ")) return ", report, "(launch, cube, ", arguments, ", ",
                                 status_literal(GangStatus::failed), ";"});
    }
    declare_longjmp();
    ctx_.prelude.define(check, {"NOINLINE void ", check, "(Escape* e, ", parameters,
                                " {\n  if (LIKELY(first + __builtin_ctz(m) * stride < size && ",
                                "first + (31 - __builtin_clz(m)) * stride < size)) return;\n  ", report,
                                "(e->launch, e->cube, site, first, stride, size, m), _longjmp(e->jump, 1);\n}"});
    ctx_.out.statement({check, "(escape, ", arguments, ";"});
  }

  /// `failed` is the bitmask of the units that fail. The call gets the indices of all units, and reports the first.
  void write_check_call(ir::Value index, const std::string& size, const std::string& failed, std::size_t site) {
    const bool is_scalar = ctx_.layouts[index] == Layout::scalar;
    const u32 count = ctx_.values.count(index), lanes = ctx_.gang.lanes;
    const std::string type = ctx_.values.type_name(index), name = "check_" + type;
    std::string parameters = comma_list(count, [&](u32 k) { return text({type, " i", k}); });
    std::string arguments = comma_list(ctx_.values.get(index));
    if (is_scalar) {
      append_item(parameters, {"u64 stride"});
      append_item(arguments, {static_cast<u64>(ctx_.uniformity.stride(index)), "ull"});
    }
    const std::string elements = comma_list(count, [](u32 k) { return text({"i", k}); });
    const std::string failed_index =
        is_scalar ? "index[0] + u * stride" : text({"index[u / ", lanes, "][u % ", lanes, "]"});
    declare_longjmp();
    ctx_.prelude.define(
        name, {"NOINLINE void ", name, "(Escape* e, u32 site, u32 failed, u64 size, ", parameters,
               ") {\n  if (LIKELY(failed == 0)) return;\n  const u32 u = __builtin_ctz(failed);\n  const ", type,
               " index[] = {", elements, "};\n  ", host_report(), "(e->launch, e->cube, site, ", failed_index,
               ", size), _longjmp(e->jump, 1);\n}"});
    ctx_.out.statement({name, "(escape, ", site, ", ", failed, ", ", size, ", ", arguments, ");"});
  }

  Context& ctx_;
  std::vector<u32> uses_;  // by value
};

}  // namespace cube::codegen::cpu
