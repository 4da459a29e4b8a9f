// Specializations that are ready to run on one device, and the table that keeps them until their launches have ended.
#pragma once

#include <atomic>
#include <cube/core/statistics.hpp>
#include <cube/ir/signature.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/support/span.hpp>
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

  /// Fills in what it takes of the device, in cubes of `stats.units`.
  virtual void describe(KernelStats& stats) const = 0;

  std::string prefix() const { return message_prefix(name, location); }

  const std::string name;
  const SourceLocation location;
  u32 uploaded_bytes = 0;   ///< of launch information, where that does not fit among the parameters
  bool can_report = false;  ///< whether it writes its failures to a log
  u32 id = 0;
  std::shared_ptr<const Footprint> footprint;
  std::atomic<u64> last_launch = 0;
};

/// It has a lock of its own, since an error may need it from under the device's or from outside.
class ProgramTable {
 public:
  /// Gives how many programs are only here because they may still be running.
  std::size_t add(const std::shared_ptr<Program>& program) {
    const std::lock_guard lock(mutex_);
    program->id = ++count_;
    programs_.push_back(program);
    std::size_t orphans = 0;
    for (const std::shared_ptr<Program>& known : programs_) orphans += known.use_count() == 1;
    return orphans;
  }

  /// Null if there is none.
  std::shared_ptr<Program> find(u32 id) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Program>& program : programs_) {
      if (program->id == id) return program;
    }
    return nullptr;
  }

  /// All launches up to `finished` have ended. What nothing needs any more goes to `dropped`, if there is one.
  void note_finished(u64 finished, std::vector<std::shared_ptr<const void>>* dropped) {
    const std::lock_guard lock(mutex_);
    finished_ = finished;
    if (dropped == nullptr) return;
    std::erase_if(programs_, [&](const std::shared_ptr<Program>& program) {
      const bool is_needless = program.use_count() == 1 && program->last_launch <= finished;
      if (is_needless) dropped->push_back(program);
      return is_needless;
    });
  }

  /// The kernels that are not known to have ended, as a list for people.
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
