// Program: a specialization that is loaded on a device. ProgramTable keeps each until its launches have finished.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/core/statistics.hpp>
#include <cube/ir/analysis/fault_sites.hpp>
#include <cube/ir/signature.hpp>
#include <cube/runtime/fork.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace cube::detail {

struct Footprint;

class Program {
 public:
  explicit Program(const ir::Signature& signature) : name(signature.name), location(signature.location) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  /// Fills in its use of registers and memory, and its occupancy with cubes of `stats.units`.
  virtual void describe(KernelStats& stats) const = 0;

  std::string prefix() const { return message_prefix(name, location); }

  const std::string name;
  const SourceLocation location;
  u32 uploaded_bytes = 0;                  ///< of launch information, where that does not fit among the parameters
  bool can_report = false;                 ///< whether it writes its failures to a report log
  std::vector<ir::FaultSite> fault_sites;  ///< what the entries of that log refer to
  u32 id = 0;
  std::shared_ptr<const Footprint> footprint;
  std::atomic<u64> last_launch = 0;  ///< a serial number
};

/// It has a lock of its own, since error messages read it both with and without the device's lock.
class ProgramTable {
 public:
  /// Returns the number of orphans: programs that are kept only because they may still be running.
  std::size_t add(const std::shared_ptr<Program>& program) {
    const std::lock_guard lock(mutex_);
    program->id = ++count_;
    programs_.push_back(program);
    return std::count_if(programs_.begin(), programs_.end(), [](const auto& known) { return known.use_count() == 1; });
  }

  /// Null if there is none.
  std::shared_ptr<Program> find(u32 id) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Program>& program : programs_) {
      if (program->id == id) return program;
    }
    return nullptr;
  }

  /// All launches up to `finished` have finished. If there is a `garbage` list, unused programs are moved to it.
  void note_finished(u64 finished, std::vector<std::shared_ptr<const void>>* garbage) {
    const std::lock_guard lock(mutex_);
    finished_ = finished;
    if (garbage == nullptr) return;
    std::erase_if(programs_, [&](const std::shared_ptr<Program>& program) {
      const bool is_unused = program.use_count() == 1 && program->last_launch <= finished;
      if (is_unused) garbage->push_back(program);
      return is_unused;
    });
  }

  /// The kernels that are not known to have finished, as a list for messages.
  std::string unfinished() {
    const std::lock_guard lock(mutex_);
    std::string list;
    for (const std::shared_ptr<Program>& program : programs_) {
      const std::string item =
          text({quote(program->name), " (", program->location.file, ":", program->location.line, ")"});
      if (program->last_launch > finished_ && list.find(item) == std::string::npos) append_item(list, {item});
    }
    return list;
  }

 private:
  Mutex mutex_;
  std::vector<std::shared_ptr<Program>> programs_;
  u32 count_ = 0;
  u64 finished_ = 0;
};

}  // namespace cube::detail
