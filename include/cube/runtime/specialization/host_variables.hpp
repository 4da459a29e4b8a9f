// Finds a host variable that the body of a device branch or loop changes, and that the kernel's code then depends on.
//
// A body is traced once, however often the device runs it. That is right only if it makes no difference to the rest of
// the code. So the lambda is traced again with bodies skipped, and with those of loops run twice.
#pragma once

#include <cube/runtime/specialization/trace_comparison.hpp>
#include <cube/support/function_ref.hpp>
#include <exception>
#include <optional>
#include <vector>

namespace cube::detail {

/// Runs `lambda` into `function`. `bodies` may be null.
inline void record_into(ir::Function& function, BodyLog* bodies, FunctionRef<void()> lambda) {
  Trace trace(function, bodies);
  lambda();
  trace.finish();
}

class HostVariableCheck {
 public:
  HostVariableCheck(const ir::Signature& signature, FunctionRef<void()> lambda)
      : signature_(signature), lambda_(lambda) {}

  /// Comes before the first real trace of a lambda that captures, since a variable outside it stays set after that. It
  /// lets branches in from the outermost and from the last, to see the code after a branch before that first runs. It
  /// runs the bodies of loops: a lambda that wrongly collects values there should get to hear so from the real trace.
  void look_ahead() {
    // The trials are kept, and a runaway recursion would lead to thousands of long ones.
    constexpr u64 max_nodes = 500'000;
    u64 nodes = 0;
    const auto goes_on_after = [&](const BodyPlan& plan) {
      earlier_.push_back(trial(plan));
      nodes += earlier_.back().trace.function.node_count();
      return earlier_.back().trace.bodies.altered != 0 && nodes < max_nodes;
    };
    for (u32 depth = 0; nodes < max_nodes && goes_on_after({.branch_depth = depth}); ++depth) {
      const u32 count = earlier_.back().trace.bodies.counts[depth];
      u32 last = 1;
      while (last < count && goes_on_after({.branch_depth = depth, .branch_count = count - last})) last *= 2;
    }
  }

  /// The last time that this runs the lambda is a usual one, so that what it leaves on the host is too.
  void run(const RawTrace& usual) const {
    std::optional<BodyPlan> failed;
    for (const BodyPlan& plan : plans_for(usual.bodies)) {
      if (!failed && compare(usual, trial(plan)).differs) failed = plan;
    }
    if (const Finding again = compare(usual, trial({})); again.differs) refuse_unrepeatable(again.at);
    if (failed) blame(usual, *failed);
    for (const Trial& earlier : earlier_) {
      const Finding found = compare(usual, earlier);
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
  struct Finding {
    bool differs = false;
    SourceLocation at;
  };

  /// For any two bodies at one depth, some plan skips the first and runs the second, and another does the opposite.
  static std::vector<BodyPlan> plans_for(const BodyLog& bodies) {
    std::vector<BodyPlan> plans;
    for (u32 depth = 0; depth < bodies.counts.size(); ++depth) {
      plans.push_back({depth});
      for (u32 mask = 1; mask < bodies.counts[depth]; mask *= 2)
        detail::append_range(plans, {{depth, mask, 0}, {depth, mask, mask}});
    }
    if (bodies.has_loops) plans.push_back({.repeats_loops = true});
    return plans;
  }

  /// cube's own errors prove nothing here: the body that was skipped may have emitted an InlineAsm from outside it.
  Trial trial(const BodyPlan& plan) const {
    Trial made{{ir::Function(signature_), BodyLog(plan)}};
    try {
      record_into(made.trace.function, &made.trace.bodies, lambda_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    } catch (const std::exception&) {
      made.has_host_error = true;
    }
    return made;
  }

  Finding compare(const RawTrace& usual, const Trial& other) const {
    const TraceComparison comparison(usual, other.trace);
    return {comparison.differs || other.has_host_error, comparison.at.line != 0 ? comparison.at : signature_.location};
  }

  /// Bisects for the first of the plan's bodies that makes a difference.
  [[noreturn]] void blame(const RawTrace& usual, BodyPlan plan) const {
    u32 harmless = 0, harmful = trial(plan).trace.bodies.altered;
    while (harmless + 1 < harmful) {
      plan.limit = harmless + (harmful - harmless) / 2;
      (compare(usual, trial(plan)).differs ? harmful : harmless) = plan.limit;
    }
    plan.limit = harmful;
    const Trial found = trial(plan);
    const SourceLocation body = found.trace.bodies.last_altered;
    refuse(compare(usual, found).at, text({"the device branch or loop at ", body.file, ":", body.line}));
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
  std::vector<Trial> earlier_;
};

}  // namespace cube::detail
