// What the copies of a Communicator share. It takes each call through its steps: validate, prepare, agree and run.
#pragma once

#include <atomic>
#include <cube/collectives/lifetime.hpp>
#include <cube/collectives/setup.hpp>
#include <cube/collectives/validate.hpp>
#include <exception>
#include <memory>
#include <optional>
#include <string>

namespace cube::detail::collectives {

class CommunicatorCore {
 public:
  CommunicatorCore(const std::optional<Device>& device, MPI_Comm ranks, Transport wish, SourceLocation at)
      : lifetime_(MpiLifetime::start()), channel_(lifetime_.open_channel(ranks)) {
    try {
      const Setup setup(*channel_, at);
      device_ = setup.open_device(device);
      route_ = setup.choose_route(*device_, wish);
    } catch (const std::exception& error) {
      close_after(error);
      throw;
    }
  }
  CommunicatorCore(const CommunicatorCore&) = delete;
  CommunicatorCore& operator=(const CommunicatorCore&) = delete;

  ~CommunicatorCore() {
    if (!lifetime_.is_own_process()) {
      // A forked child must not end its parent's connections, so it leaks the route.
      [[maybe_unused]] const Route* const leaked = route_.release();
      return;
    }
    const bool is_unwinding = std::uncaught_exceptions() > exceptions_at_start_;
    const bool is_orderly = !is_unwinding && last_error_.empty();
    try {
      channel_->close(
          text({"rank ", rank(), is_unwinding ? " has left by an exception" : " has closed its communicator",
                last_error_.empty() ? "" : ", after this error: ", last_error_}));
      route_->disconnect(is_orderly);
    } catch (const std::exception& error) {
      print_message({"closing a communicator failed: ", error.what()});
    }
  }

  int rank() const { return channel_->rank(); }
  int size() const { return channel_->size(); }
  const Device& device() const { return *device_; }
  Transport transport() const { return route_->transport(); }

  void run(const DeviceOrStream& on, Request request) {
    StreamCore& stream = *HostAccess::contents(on);
    if (api::kind_of(stream) == StreamKind::compiles) return;
    if (!lifetime_.is_own_process()) fail<Error>({request.prefix(rank()), "a forked child is not a rank. Use exec"});
    if (is_busy_.exchange(true))
      fail<Error>({request.prefix(rank()), "another thread is in a call of this communicator. Give each its own"});
    const ScopeExit end_call([&] {
      route_->release();
      is_busy_ = false;
    });
    if (channel_->is_closed())
      fail<CommunicationError>({request.prefix(rank()), channel_->reason_for_closing(), Agreement::closed_remedy});

    request.header.is_in_place =
        request.input.bytes != 0 && request.output.bytes != 0 && request.input.overlaps(request.output);
    try {
      agree_and_run(stream, request).conclude();
      last_error_.clear();
    } catch (const std::exception& error) {
      last_error_ = error.what();
      throw;
    }
  }

 private:
  /// An exception from here leaves the ranks out of step, unlike one that the Agreement holds.
  Agreement agree_and_run(StreamCore& stream, const Request& request) try {
    Agreement agreement(*channel_, request, [&] {
      Validator(request, rank(), size()).check(stream, api::device_of(*HostAccess::contents(device())));
      api::check_export(request.input);
      route_->prepare(stream, request);
    });
    if (agreement.has_work()) route_->run(stream, agreement.approved());
    return agreement;
  } catch (const std::exception& error) {
    if (size() > 1) close_after(error);
    throw;
  }

  void close_after(const std::exception& error) {
    channel_->close(text({"rank ", rank(), " has failed: ", error.what()}));
  }

  MpiLifetime& lifetime_;
  std::shared_ptr<Channel> channel_;
  std::optional<Device> device_;
  std::unique_ptr<Route> route_;
  std::string last_error_;  // of the latest call
  const int exceptions_at_start_ = std::uncaught_exceptions();
  std::atomic<bool> is_busy_ = false;
};

}  // namespace cube::detail::collectives
