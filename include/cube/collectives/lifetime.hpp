// Starts MPI unless the program has, ends it in that case, and keeps each Channel until all its ranks have closed it.
#pragma once

#include <chrono>
#include <cstdlib>
#include <cube/collectives/channel.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/support/once.hpp>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace cube::detail::collectives {

/// It has default visibility, so that shared libraries with hidden symbols share the one instance.
class [[gnu::visibility("default")]] MpiLifetime {
 public:
  /// MPI is running when it returns.
  static MpiLifetime& start() {
    MpiLifetime& lifetime = made_once(instance_, [] { return MpiLifetime(); });
    const std::lock_guard lock(lifetime.mutex_);
    if (has_ended()) fail<Error>({"MPI_Finalize has been called, and MPI cannot start again. Call it later"});
    if (!lifetime.has_started_) lifetime.initialize();
    return lifetime;
  }

  /// False in a forked child, whose messages would be taken for its parent's.
  bool is_own_process() const { return generation_ == Forks::generation(); }

  /// All ranks of `parent` call it together.
  std::shared_ptr<Channel> open_channel(MPI_Comm parent) {
    int has_two_groups = 0;
    if (parent != MPI_COMM_NULL) CUBE_DETAIL_MPI(MPI_Comm_test_inter, parent, &has_two_groups);
    if (parent == MPI_COMM_NULL || has_two_groups != 0)
      fail<Error>({"the MPI communicator is null or an intercommunicator. Pass one group that this rank belongs to"});
    auto channel = std::make_shared<Channel>(parent);
    const std::lock_guard lock(mutex_);
    free_closed_channels();
    return channels_.emplace_back(std::move(channel));
  }

 private:
  static bool has_ended() {
    int is_finalized = 0;
    MPI_Finalized(&is_finalized);
    return is_finalized != 0;
  }

  void initialize() {
    int is_initialized = 0, thread_level = 0, key = 0;
    MPI_Initialized(&is_initialized);
    if (is_initialized == 0) {
      CUBE_DETAIL_MPI(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level);
      on_exit(end_at_exit, this);  // Unlike atexit, it passes the exit status.
    }
    // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, while all of MPI still works.
    CUBE_DETAIL_MPI(MPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, before_finalize, &key, nullptr);
    CUBE_DETAIL_MPI(MPI_Comm_set_attr, MPI_COMM_SELF, key, this);
    CUBE_DETAIL_MPI(MPI_Comm_free_keyval, &key);
    has_started_ = true;
  }

  void free_closed_channels() {
    std::erase_if(channels_, [](const auto& channel) { return channel->is_closed() && channel->try_to_free(); });
  }

  /// Returns whether MPI still works.
  bool close_channels(const char* how, bool waits_for_others) noexcept try {
    const std::lock_guard lock(mutex_);
    for (const auto& channel : channels_) channel->close(text({"rank ", channel->rank(), " ", how}));
    for (free_closed_channels(); waits_for_others && !channels_.empty(); free_closed_channels())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return true;
  } catch (const std::exception& error) {
    print_message({error.what()});
    return false;
  }

  static int before_finalize(MPI_Comm, int, void* self, void*) {
    return static_cast<MpiLifetime*>(self)->close_channels("has ended MPI", true) ? MPI_SUCCESS : MPI_ERR_OTHER;
  }

  /// MPI_Finalize waits for all ranks, and after a failure some may never get there. A rank that exits without it makes
  /// the launcher end the whole job. The others get a moment to print their own errors first.
  static void end_at_exit(int status, void* self) {
    auto& lifetime = *static_cast<MpiLifetime*>(self);
    if (!lifetime.is_own_process() || has_ended()) return;
    int ranks = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (status == 0 || ranks == 1) {
      MPI_Finalize();
    } else if (lifetime.close_channels("has exited with an error", false)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
    }
  }

  static constinit inline std::atomic<MpiLifetime*> instance_ = nullptr;

  const u32 generation_ = Forks::generation();
  Mutex mutex_;
  bool has_started_ = false;
  std::vector<std::shared_ptr<Channel>> channels_;
};

}  // namespace cube::detail::collectives
