// Writes bounds checks and assertions, and the code that puts a failed one into the report log.
#pragma once

#include <cube/codegen/cuda/context.hpp>
#include <cube/codegen/cuda/interface.hpp>
#include <cube/codegen/report_log.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::codegen::cuda {

/// A check has no branch, since one would keep the loads around it from being issued together. A unit holds its first
/// failure in registers, and publishes it when it exits. The first unit to raise `latest` writes its launch's entry.
/// Unbounded loops poll `latest` now and then, since they may be waiting for a unit that has failed.
class ReportWriter {
 public:
  explicit ReportWriter(Context& ctx) : ctx_(ctx) {}

  /// The statement that begins the function. A subroutine holds and publishes its own first failure, unless
  /// its caller already has one.
  std::string setup() const {
    const bool is_kernel = &ctx_.function == &ctx_.module.kernel;
    const std::string header = is_kernel ? info_member(ctx_.function.info_layout, "reports") : "reports, is_caller_ok";
    return has_reports_ ? text({"  Bounds bounds(", header, ");\n"}) : "";
  }

  void write(const ir::Node& node) {
    const ir::Value passes = node.operands[0], index = node.operands[1], size = node.operands[2];
    if (ctx_.type(index).bytes() == 8) widest_index_ = Scalar::u64;
    ctx_.out.statement({"bounds.check(", ctx_.values.get(passes), ", ", sites_.size(), ", ", ctx_.values.get(index),
                        ", ", ctx_.values.get(size), ");"});
    sites_.push_back(ir::FaultSite::of(ctx_.function, node));
  }

  /// Publishes a failure before an op that waits for other units, one of which may be in a loop that only ends once it
  /// sees the failure. It is not repeated within a region unless a check lies between.
  void publish_before(const ir::Node& wait) {
    const std::pair here(wait.parent, sites_.size());
    if (polls_for_failure_ && std::exchange(last_published_, here) != here) ctx_.out.statement({"bounds.publish();"});
  }

  /// The types for the prelude. They depend on the checks, so these must have been written.
  std::string definitions() const {
    if (!has_reports_) return {};
    const bool is_wide = !subroutines_of(ctx_.function).empty();  // Subroutines are not narrowed.
    const char* const index = name_of(is_wide ? Scalar::u64 : widest_index_);
    const char* const size = name_of(is_wide ? Scalar::u64 : ctx_.function.index_type());
    // NOLINTBEGIN(bugprone-suspicious-missing-comma)
    // clang-format off
    return text({
        "struct ReportEntry { u64 launch, index, size; u32 program, site; };\n"
        "struct ReportLog { u64 base, latest, count; ReportEntry entries[", ReportLog::capacity, "]; };\n"
        "struct ReportHeader { ReportLog* log; u32* failure_flag; u64 launch; u32 program; };\n"
        "struct Bounds {\n"
        "  const ReportHeader& to;\n"
        "  const bool reports;\n"
        "  bool ok, skips_barriers = false; u32 rounds = 0, site; ", index, " index; ", size, " size;\n"
        "  __device__ Bounds(const ReportHeader& header, bool is_ok = true) : to(header), reports(is_ok), ok(is_ok) {}\n"
        "  __device__ void check(bool in_bounds, u32 at, ", index, " i, ", size, " n) {\n"
        "    site = ok ? at : site; index = ok ? i : index; size = ok ? n : size; ok &= in_bounds;\n"
        "  }\n"
        "  __device__ u64 launch() { return to.launch + *(volatile u64*)&to.log->base; }\n"
        "  __device__ bool has_failed() { return !ok || *(volatile u64*)&to.log->latest >= launch(); }\n"
        "  __device__ bool poll_failure() { return ++rounds % 1024 == 0 && has_failed(); }\n"
        "  __device__ ~Bounds() { publish(); }\n"
        "  __device__ void publish() {\n"
        "    if (ok || !reports) return;\n"
        "    const u64 own = launch();\n"
        "    if (atomicMax(&to.log->latest, own) >= own) return;\n"
        "    *to.failure_flag = 1;\n"
        "    const u64 k = atomicAdd(&to.log->count, 1ull);\n"
        "    if (k < ", ReportLog::capacity, ") to.log->entries[k] = {own, index, size, to.program, site};\n"
        "  }\n"
        "};\n"});
    // clang-format on
    // NOLINTEND(bugprone-suspicious-missing-comma)
  }

 private:
  Context& ctx_;
  std::vector<ir::FaultSite>& sites_ = ctx_.module.sites;
  const bool has_reports_ = ctx_.function.info_layout.has_report_header;
  const bool polls_for_failure_ =
      contains(ctx_.function, Op::exit_if_failed) || (has_reports_ && contains(ctx_.function, Op::barrier_wait));
  Scalar widest_index_ = Scalar::u32;
  std::pair<ir::RegionId, std::size_t> last_published_ = {ir::no_id, 0};  // the region, and the checks before it
};

}  // namespace cube::codegen::cuda
