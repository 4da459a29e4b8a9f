// Finds a host variable that the body of a device branch or loop changes, and that the kernel's code then depends on.
//
// A body is traced once, however often the device runs it. That is correct only if tracing it does not change the rest
// of the code. So the lambda is traced again in *trials*, which skip some bodies or run those of loops twice.
#pragma once

#include <cube/runtime/specialization/trace_comparison.hpp>
#include <cube/support/function_ref.hpp>
#include <exception>
#include <optional>
#include <vector>

namespace cube::detail {

/// Traces `lambda` into `function`. `bodies` may be null.
inline void record_into(ir::Function& function, BodyLog* bodies, FunctionRef<void()> lambda) {
  Trace trace(function, bodies);
  lambda();
  trace.finish();
}

class HostVariableCheck {
 public:
  HostVariableCheck(const ir::Signature& signature, FunctionRef<void()> lambda)
      : signature_(signature), lambda_(lambda) {}

  /// Called before the first real trace of a lambda that captures, since a variable outside it stays set after that.
  /// These trials enable branches gradually, from the outermost and from the last, so that they see the code after a
  /// branch before its body has ever run. They do not skip the bodies of loops, so that a lambda that wrongly collects
  /// values there gets its error from the real trace.
  void run_early_trials() {
    // The trials are kept, and a runaway recursion would lead to thousands of long ones.
    constexpr u64 max_nodes = 500'000;
    u64 nodes = 0;
    const auto try_plan = [&](const BodyPlan& plan) {
      early_trials_.push_back(trial(plan));
      nodes += early_trials_.back().trace.function.node_count();
      return early_trials_.back().trace.bodies.altered != 0 && nodes < max_nodes;
    };
    for (u32 depth = 0; nodes < max_nodes && try_plan({.branch_depth = depth}); ++depth) {
      const u32 count = early_trials_.back().trace.bodies.counts[depth];
      u32 last = 1;
      while (last < count && try_plan({.branch_depth = depth, .branch_count = count - last})) last *= 2;
    }
  }

  /// The last trial alters nothing, so that it leaves the host's variables as an ordinary trace does.
  void run(const RawTrace& real) const {
    std::optional<BodyPlan> failed;
    for (const BodyPlan& plan : plans_for(real.bodies)) {
      if (!failed && compare(real, trial(plan)).differs) failed = plan;
    }
    if (const Difference again = compare(real, trial({})); again.differs) refuse_unrepeatable(again.at);
    if (failed) blame(real, *failed);
    for (const Trial& earlier : early_trials_) {
      const Difference found = compare(real, earlier);
      if (!found.differs) continue;
      if (earlier.trace.bodies.altered == 0) refuse_unrepeatable(found.at);
      refuse(found.at, "an earlier device branch");
    }
  }

 private:
  struct Trial {
    RawTrace trace;
    bool has_host_error = false;
  };
  struct Difference {
    bool differs = false;
    SourceLocation at;
  };

  /// For any two bodies at one depth, some plan skips the first and runs the second, and another does the opposite.
  static std::vector<BodyPlan> plans_for(const BodyLog& bodies) {
    std::vector<BodyPlan> plans;
    for (u32 depth = 0; depth < bodies.counts.size(); ++depth) {
      plans.push_back({depth});
      for (u32 mask = 1; mask < bodies.counts[depth]; mask *= 2)
        append_range(plans, {{depth, mask, 0}, {depth, mask, mask}});
    }
    if (bodies.has_loops) plans.push_back({.repeats_loops = true});
    return plans;
  }

  /// cube's own errors prove nothing here: a skipped body may have been the one to emit an InlineAsm result outside it.
  Trial trial(const BodyPlan& plan) const {
    Trial result{{ir::Function(signature_), BodyLog(plan)}};
    try {
      record_into(result.trace.function, &result.trace.bodies, lambda_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    } catch (const std::exception&) {
      result.has_host_error = true;
    }
    return result;
  }

  Difference compare(const RawTrace& real, const Trial& other) const {
    const TraceComparison comparison(real, other.trace);
    return {comparison.differs || other.has_host_error, comparison.at.line != 0 ? comparison.at : signature_.location};
  }

  /// Bisects for the first of the plan's bodies that makes a difference.
  [[noreturn]] void blame(const RawTrace& real, BodyPlan plan) const {
    u32 harmless = 0, harmful = trial(plan).trace.bodies.altered;
    while (harmless + 1 < harmful) {
      plan.limit = harmless + (harmful - harmless) / 2;
      if (compare(real, trial(plan)).differs) {
        harmful = plan.limit;
      } else {
        harmless = plan.limit;
      }
    }
    plan.limit = harmful;
    const Trial found = trial(plan);
    const SourceLocation body = found.trace.bodies.last_altered;
    refuse(compare(real, found).at, text({"the device branch or loop at ", body.file, ":", body.line}));
  }

  [[noreturn]] void refuse(SourceLocation at, const std::string& body) const {
    fail<TraceError>({message_prefix(signature_.name, at), "this depends on a host variable that is changed inside ",
                      body, ". That change happens once, while tracing, however often the device runs the body. ",
                      "Declare the variable as a Var<T>, or change it outside the body"});
  }

  [[noreturn]] void refuse_unrepeatable(SourceLocation at) const {
    fail<TraceError>({message_prefix(signature_.name, at),
                      "this is different each time the lambda is traced: it depends on a host variable that the lambda "
                      "changes, or on a clock or a random number. Count in a Var<T> or a buffer, or pass the value as "
                      "an argument"});
  }

  const ir::Signature& signature_;
  FunctionRef<void()> lambda_;
  std::vector<Trial> early_trials_;
};

}  // namespace cube::detail
