// Rejects a kernel that is too large to compile, and tells the user when a compilation takes long.
#pragma once

#include <chrono>
#include <condition_variable>

#include <cube/core/cuda_source.hpp>
#include <cube/ir/analysis/compile_cost.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/support/quiet_thread.hpp>
#include <exception>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace cube::detail {

/// The limit on `CompileCost::weight`. A GPU's is lower, since the time of NVRTC and ptxas grows about as its square.
inline u64 max_compile_weight(const ir::Signature& signature) { return signature.is_for_cpu() ? 200'000 : 100'000; }

/// Describes the size of a lowered function, the line that contributes most to it, and how to make it smaller.
inline std::string describe_size(const ir::Function& lowered) {
  const ir::CompileCost cost = ir::CompileCost::of(lowered);
  constexpr u64 few_ops = 1000;
  if (cost.ops < few_ops)
    return text({"It has only ", cost.ops, " ops; look for a large unroll(n), or a busy machine"});
  std::map<std::pair<std::string_view, u32>, u64> by_line;
  SourceLocation busiest = lowered.signature.location;
  u64 busiest_ops = 0;
  for (const ir::Node& node : lowered.nodes()) {
    if (node.location.line == 0) continue;
    const u64 count = ++by_line[{node.location.file, node.location.line}];
    if (count <= busiest_ops) continue;
    busiest_ops = count;
    busiest = node.location;
  }
  return text({"It has ", cost.ops, " ops (checks: ", cost.checks, "; branches and loops: ", cost.branches, "), and ",
               busiest_ops, " of the ops come from ", busiest.file, ":", busiest.line,
               ". A C++ loop is unrolled while tracing; loop on the device with range, and unroll that less"});
}

inline void refuse_if_too_large(const ir::Function& lowered) {
  for (const ir::Function& subroutine : subroutines_of(lowered)) refuse_if_too_large(subroutine);
  const u64 weight = ir::CompileCost::of(lowered).weight(), limit = max_compile_weight(lowered.signature);
  if (weight <= limit) return;
  fail<TraceError>({message_prefix(lowered.signature.name, lowered.signature.location),
                    "it is too large to compile for ", target_name(lowered.signature.target), ": ", weight,
                    " is past the limit of ", limit, " ops, where a check or a branch counts for ten more. ",
                    describe_size(lowered)});
}

/// If it lives for longer than `delay`, it says once on stderr what is being compiled.
class CompileNotice {
 public:
  explicit CompileNotice(const ir::Function& lowered, std::chrono::milliseconds delay = std::chrono::seconds(5)) {
    try {
      watcher_ = start_quiet_thread([this, &lowered, delay] {
        std::unique_lock lock(mutex_);
        if (!ended_.wait_for(lock, delay, [this] { return has_ended_; })) print_notice(lowered);
      });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a process out of threads can still compile
    }
  }
  CompileNotice(const CompileNotice&) = delete;
  CompileNotice& operator=(const CompileNotice&) = delete;
  ~CompileNotice() {
    {
      const std::lock_guard lock(mutex_);
      has_ended_ = true;
    }
    ended_.notify_one();
    if (watcher_.joinable()) watcher_.join();
  }

 private:
  static void print_notice(const ir::Function& lowered) {
    const ir::Signature& signature = lowered.signature;
    print_message({message_prefix(signature.name, signature.location), "still compiling for ",
                   target_name(signature.target), ". ",
                   signature.source != nullptr ? text({"It has ", signature.source->text.size(), " bytes of CUDA C++"})
                                               : describe_size(lowered)});
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::thread watcher_;
};

}  // namespace cube::detail
