// The state that all parts of the cpu code generator share while they write the function of one gang.
//
// That function is unstructured code with labels, so that a suspended gang can jump back to where it stopped. Its
// variable `m` is the execution mask: it has a bit for each active unit, and is never zero.
#pragma once

#include <cube/codegen/cpu/values.hpp>
#include <cube/codegen/table_numbers.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <map>
#include <string>
#include <vector>

namespace cube::codegen::cpu {

/// What a gang's function returns. The generated code has the same list: see scheduler.hpp.
enum class GangStatus : u8 { at_barrier, waiting, done, failed };

inline std::string status_literal(GangStatus status) { return text({static_cast<int>(status)}); }

/// What a kernel shares with its subroutines.
struct Module {
  Module(const ir::Function& lowered, const CpuFeatures& features)
      : kernel(lowered),
        prelude(features, lowered.signature.target.simd_bytes(), gang.lanes, lowered.signature.options.fast_math) {}

  const ir::Function& kernel;
  const Gang gang{kernel};
  Prelude prelude;
  std::vector<ir::FaultSite> sites;  ///< A failure is reported with an index into these.
  TableNumbers tables;
  std::vector<u8> takes_escape;  ///< by subroutine: whether its checks may leave by `longjmp`
};

struct Context {
  Context(Module& module, const ir::Function& lowered, const Gang& gang)
      : module(module), function(lowered), gang(gang) {}

  Module& module;
  const ir::Function& function;
  const Gang& gang;
  const ir::Uniformity& uniformity = gang.uniformity();
  const Layouts layouts{function, gang};
  const ControlFlow flow{function, gang};

  Prelude& prelude = module.prelude;
  SourceWriter out;
  ValueMap values{function, gang, layouts, flow, prelude, out};

  bool all_active = false;     ///< whether all the gang's units are known to be active at the current statement
  bool is_never_full = false;  ///< whether some unit is inactive throughout the function
  bool has_spin_loop = false;  ///< whether a loop that may wait for another gang or cube has been written
  u32 resume_points = 0;
  /// In a steady state, by value: for an index that is the position `x` plus a constant of the row, that constant.
  std::map<u32, std::string> origins;

  ir::Type type(ir::Value value) const { return function.type(value); }

  /// The execution mask, as a constant where it is known.
  std::string mask() const { return all_active ? gang.full_mask() : "m"; }

  /// Writes `full` for a gang whose units are all active, and `partial` for any other.
  void by_mask(FunctionRef<void()> full, FunctionRef<void()> partial) {
    if (all_active) return full();
    if (is_never_full) return partial();
    for (const bool is_full : {true, false}) {
      out.statement({is_full ? text({"if (LIKELY(m == ", gang.full_mask(), ")) {"}) : "} else {"});
      all_active = is_full;
      values.in_scope(is_full ? full : partial);
    }
    out.statement({"}"});
  }

  void label(const std::string& name) {
    out.line({name, ":;"});
    values.begin_block();
  }

  /// Returns to the scheduler if `condition` holds, and resumes here when the gang is next called.
  void suspend(GangStatus status, const std::string& condition = "true") {
    const u32 point = ++resume_points;
    out.statement({"if (", condition, ") { f.resume = ", point, "; ", all_active ? "" : "f.m = m; ", "return ",
                   status_literal(status), "; resume", point, ": m = ", all_active ? mask() : "f.m", "; }"});
    label(out.fresh_name("resumed"));
  }
};

}  // namespace cube::codegen::cpu
