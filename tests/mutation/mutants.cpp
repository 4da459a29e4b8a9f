// A check device that also runs each clean kernel without each of its barriers and fences in turn, on copies of the
// buffers. The checker must report every such mutant whose output some schedule changes. The totals are printed when
// the program ends, and CUBE_TEST_MUTANTS=list names each mutant that went unreported.
#include <cstdio>
#include <cstdlib>
#include <cube/devices/registry.hpp>
#include <map>
#include <optional>

#include "schedules.hpp"

namespace cube::detail {
namespace mutation {
namespace {

constexpr u32 launches_per_kernel = 2;
constexpr std::size_t mutants_per_launch = 24;
/// Scheduling each unit alone multiplies the steps by the size of a plane. Above this many, whole planes are scheduled.
constexpr u64 max_steps_by_units = 100'000;
/// A reported mutant needs no schedules. Up to this many steps they run anyway, to show that they can
/// expose a missing barrier.
constexpr u64 max_steps_to_confirm = 10'000;

struct Totals {
  u64 launches = 0, reported = 0, scheduled = 0, confirmed = 0, harmless = 0, harmless_by_planes = 0, missed = 0;
} totals;

class Remover final : public ir::Rewriter {
 public:
  Remover(const ir::Function& function, ir::NodeId removed) : Rewriter(function), removed_(removed) {}

 private:
  void rewrite(const ir::Node& node) override {
    if (node.id != removed_) copy(node);
  }

  ir::NodeId removed_;
};

/// The bytes of all of a launch's buffers, or nothing if it did not finish.
using Output = std::optional<std::vector<u8>>;

/// A launch on copies of its buffers, which overlap and are aligned as those are.
class Replica {
 public:
  Replica(const Target& target, const Invocation& original)
      : backend_(capabilities_of(target)),
        cubes_(original.cubes),
        arguments_(original.arguments.begin(), original.arguments.end()) {
    for (Argument& argument : arguments_) {
      if (argument.extent.bytes == 0) continue;
      const Allocation* const allocation = argument.extent.allocation;
      auto block = std::ranges::find(blocks_, allocation, &Block::allocation);
      if (block == blocks_.end()) block = blocks_.insert(block, copy_of(*allocation, original));
      argument.extent.address += block->address - allocation->address;
    }
  }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() {
    for (const Block& block : blocks_) backend_.release(nullptr, block.address);
  }

  /// Runs it as the check device does.
  std::vector<Failure> check(const ir::Function& function, Profile* profile = nullptr) {
    ir::Function copy = ir::Rewriter(function).run();
    backend_.launch(*backend_.load(copy), {cubes_, arguments_, 1, profile});
    std::vector<Failure> failures;
    backend_.take_failures(nullptr, {}, failures);
    return failures;
  }

  Output run(const ir::Function& function, bool by_units, bool backwards) {
    const Invocation invocation{cubes_, arguments_};
    return Schedule(function, invocation, by_units, backwards).run() ? output() : std::nullopt;
  }

  Output output() const {
    std::vector<u8> bytes;
    for (const Block& block : blocks_) {
      const u8* const data = host_pointer(block.address);
      bytes.insert(bytes.end(), data, data + block.bytes);
    }
    return bytes;
  }

 private:
  struct Block {
    const Allocation* allocation;
    u64 address, bytes;
  };

  Block copy_of(const Allocation& allocation, const Invocation& original) {
    u64 bytes = 0;
    for (const Argument& argument : original.arguments) {
      const Extent& extent = argument.extent;
      if (extent.allocation == &allocation) bytes = std::max(bytes, extent.address + extent.bytes - allocation.address);
    }
    const u64 address = backend_.allocate(nullptr, bytes, true);
    backend_.copy(nullptr, address, allocation.address, bytes);
    return {&allocation, address, bytes};
  }

  check::CheckBackend backend_;
  Dim3 cubes_;
  std::vector<Argument> arguments_;
  std::vector<Block> blocks_;
};

/// One launch of one kernel, and its mutants.
class Trial {
 public:
  Trial(const ir::Function& function, const Invocation& invocation) : function_(function), invocation_(invocation) {}

  /// False if the original launch has findings, in which case its mutants would show nothing.
  bool run(const std::vector<ir::NodeId>& barriers) {
    Replica original(function_.signature.target, invocation_);
    Profile profile;
    if (!original.check(function_, &profile).empty()) return false;
    expected_ = *original.output();
    steps_ = profile.total().steps;
    by_units_ = steps_ <= max_steps_by_units && !needs_whole_planes(function_);
    ++totals.launches;
    const std::size_t count = std::min(barriers.size(), mutants_per_launch);
    for (std::size_t i = 0; i < count; ++i) remove(function_.node(barriers[i * barriers.size() / count]));
    return true;
  }

 private:
  void remove(const ir::Node& barrier) {
    const ir::Function mutant = Remover(function_, barrier.id).run();
    Replica replica(function_.signature.target, invocation_);
    const std::vector<Failure> failures = replica.check(mutant);
    if (!failures.empty() && has_findings(failures[0])) {
      ++totals.reported;
      if (steps_ > max_steps_to_confirm || barrier.op == Op::fence) return;
      ++totals.scheduled;
      totals.confirmed += some_schedule_differs(mutant) ? 1 : 0;
    } else if (!failures.empty() || differs(replica.output()) || some_schedule_differs(mutant)) {
      ++totals.missed;
      print_verdict(barrier, "MISSED: the output depends on it");
    } else if (barrier.op == Op::fence && may_order_an_atomic(barrier)) {
      ++totals.missed;
      print_verdict(barrier, "MISSED: an atomic may depend on it");
    } else {
      ++totals.harmless;
      totals.harmless_by_planes += by_units_ ? 0 : 1;
      if (environment_chooses("CUBE_TEST_MUTANTS", "list"))
        print_verdict(barrier, by_units_ ? "harmless" : "harmless with whole planes");
    }
  }

  static bool has_findings(const Failure& failure) {
    return failure.kind == ir::FaultKind::check_error ||
           failure.message.find("check device found") != std::string::npos;
  }

  /// Memory is sequentially consistent under every schedule, so no output shows that a fence is missing. A fence
  /// is assumed to matter unless every atomic that it could order already has that order itself.
  bool may_order_an_atomic(const ir::Node& fence) const {
    const auto has = [](const ir::Node& node, Order half) {
      const auto order = node.get<ir::AtomicAttributes>().order;
      return order == half || order == Order::acq_rel || order == Order::seq_cst;
    };
    for (const ir::Node& node : function_.nodes()) {
      const bool updates = node.op == Op::atomic_update || node.op == Op::atomic_compare;
      const auto lacks = [&](Order half) { return has(fence, half) && !has(node, half); };
      if ((updates || node.op == Op::atomic_store) && lacks(Order::release)) return true;
      if ((updates || node.op == Op::atomic_load) && lacks(Order::acquire)) return true;
    }
    return false;
  }

  Output run(const ir::Function& function, bool backwards) const {
    return Replica(function_.signature.target, invocation_).run(function, by_units_, backwards);
  }

  bool some_schedule_differs(const ir::Function& mutant) {
    return differs(run(mutant, false)) || differs(run(mutant, true));
  }

  /// Bytes that the schedules change in the original too, as the order of atomics may, do not count.
  bool differs(const Output& output) {
    if (output == expected_) return false;
    if (originals_.empty()) originals_ = {run(function_, false), run(function_, true)};
    if (!output) return originals_[0] && originals_[1];
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const auto agrees = [&](const Output& original) { return !original || (*original)[i] == expected_[i]; };
      if ((*output)[i] != expected_[i] && std::ranges::all_of(originals_, agrees)) return true;
    }
    return false;
  }

  void print_verdict(const ir::Node& barrier, const char* verdict) const {
    const std::string prefix = message_prefix(function_.signature.name, barrier.location);
    std::puts(text({prefix, "no finding without this ", info(barrier.op).name, ". ", verdict}).c_str());
  }

  const ir::Function& function_;
  const Invocation& invocation_;
  std::vector<u8> expected_;
  std::vector<Output> originals_;
  u64 steps_ = 0;
  bool by_units_ = false;
};

class MutatingBackend final : public check::CheckBackend {
 public:
  using CheckBackend::CheckBackend;

  std::shared_ptr<Program> load(ir::Function& traced) override {
    auto mutated = std::make_shared<MutatedProgram>(ir::Rewriter(traced).run());
    for (const ir::Node& node : mutated->function.nodes()) {
      if (node.op == Op::sync_cube || node.op == Op::sync_plane || node.op == Op::fence)
        mutated->barriers.push_back(node.id);
    }
    if (traced.cluster_dim() > 1) mutated->barriers.clear();  // The schedules run one cube at a time.
    mutated->loaded = CheckBackend::load(traced);
    return mutated;
  }

  void launch(Program& program, const Invocation& invocation) override {
    auto& mutated = static_cast<MutatedProgram&>(program);
    if (!mutated.barriers.empty() && mutated.trials < launches_per_kernel)
      mutated.trials += Trial(mutated.function, invocation).run(mutated.barriers) ? 1 : 0;
    CheckBackend::launch(*mutated.loaded, invocation);
  }

 private:
  struct MutatedProgram final : Program {
    explicit MutatedProgram(ir::Function traced) : Program(traced.signature), function(std::move(traced)) {}
    void describe(KernelStats& stats) const override { loaded->describe(stats); }
    ir::Function function;
    std::vector<ir::NodeId> barriers;
    std::shared_ptr<Program> loaded;
    u32 trials = 0;
  };
};

/// Prints the totals at exit, and overrides the program's exit status if the checker missed a mutant.
struct Verdict {
  ~Verdict() {
    const u64 mutants = totals.reported + totals.harmless + totals.missed;
    std::puts(text({mutants, " mutants of ", totals.launches, " launches: ", totals.reported, " reported, ",
                    totals.harmless, " harmless (", totals.harmless_by_planes, " tried only with whole planes), ",
                    totals.missed, " missed. Schedules change the output of ", totals.confirmed, " of the ",
                    totals.scheduled, " reported ones that they ran"})
                  .c_str());
    std::fflush(nullptr);
    const bool schedules_confirm_nothing = totals.scheduled != 0 && totals.confirmed == 0;
    if (mutants == 0 || totals.missed != 0 || schedules_confirm_nothing) std::_Exit(EXIT_FAILURE);
  }
} verdict;

}  // namespace
}  // namespace mutation

DeviceCore& open_mutating_device(std::string_view name) {
  static auto* const devices = new std::map<std::string, DeviceCore>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const DeviceName parsed = DeviceName::parse(name);
  if (&parsed.backend != &check::entry)
    fail<DeviceError>({"cannot open ", name, ": mutants run only on the check device"});
  auto backend = std::make_unique<mutation::MutatingBackend>(check::imitated_capabilities(parsed.canonical));
  return devices->try_emplace(parsed.canonical, parsed.canonical, std::move(backend)).first->second;
}

}  // namespace cube::detail
