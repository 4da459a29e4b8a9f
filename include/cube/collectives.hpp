// Moves and reduces buffers between processes, with NCCL between GPUs and with MPI otherwise. It needs MPI 3.
#pragma once

#include <cube/collectives/core.hpp>
#include <cube/collectives/types.hpp>
#include <cube/cube.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace cube {

struct CommunicatorOptions {
  /// By default, that of `Device::open()`, except that the ranks of a machine take its CUDA GPUs in turn.
  std::optional<Device> device = {};
  MPI_Comm ranks = MPI_COMM_WORLD;
  Transport transport = Transport::automatic;
};

/// A group of processes, its ranks, with one device each. Copies are the same communicator.
///
/// A call is ordered with other work on its buffers as a launch on `on` would be, but it waits for the other ranks to
/// make theirs. If a rank's input came from a failed launch, or the calls do not match, all of them throw.
class Communicator {
 public:
  /// All ranks call it together. It starts MPI unless the program has, and then also ends it at exit.
  [[nodiscard]] static Communicator open(const CommunicatorOptions& options = {},
                                         SourceLocation at = SourceLocation::here()) {
    return Communicator(std::make_shared<Core>(options.device, options.ranks, options.transport, at));
  }

  // There is no move, so a handle that was moved from is still valid.
  Communicator(const Communicator&) = default;
  Communicator& operator=(const Communicator&) = default;
  /// Once the last copy is gone, a rank that waits for this one gets an error.
  ~Communicator() = default;

  int rank() const { return core_->rank(); }
  int size() const { return core_->size(); }
  Device device() const { return core_->device(); }
  /// The one that was chosen, so never `automatic`.
  Transport transport() const { return core_->transport(); }

  /// Every rank's `out[i]` becomes the reduction of all ranks' `in[i]`. The two may be the same buffer.
  template <concepts::Reducible T>
  void all_reduce(const DeviceOrStream& on, const Buffer<T>& in, const Buffer<T>& out,
                  Reduction reduction = Reduction::sum, SourceLocation at = SourceLocation::here()) const {
    core_->run(on, request("all_reduce", at, {Operation::all_reduce, reduction}, in, out));
  }

  /// Every rank's `out` becomes all ranks' `in`, in the order of the ranks. `in` may be this rank's block of `out`.
  template <concepts::StorableOrStruct T>
  void all_gather(const DeviceOrStream& on, const Buffer<T>& in, const Buffer<T>& out,
                  SourceLocation at = SourceLocation::here()) const {
    core_->run(on, request("all_gather", at, {Operation::all_gather}, in, out));
  }

  /// Reduces as `all_reduce` does, but the `out` of rank r gets only block r of the result.
  template <concepts::Reducible T>
  void reduce_scatter(const DeviceOrStream& on, const Buffer<T>& in, const Buffer<T>& out,
                      Reduction reduction = Reduction::sum, SourceLocation at = SourceLocation::here()) const {
    core_->run(on, request("reduce_scatter", at, {Operation::reduce_scatter, reduction}, in, out));
  }

  /// Every rank's buffer gets the elements that it has on the rank `root`.
  template <concepts::StorableOrStruct T>
  void broadcast(const DeviceOrStream& on, const Buffer<T>& buffer, int root,
                 SourceLocation at = SourceLocation::here()) const {
    Request call = request("broadcast", at, {.operation = Operation::broadcast, .root = root}, buffer, buffer);
    (root == rank() ? call.output : call.input) = {};
    core_->run(on, call);
  }

  /// It waits for the matching receive. Ranks that send to each other, or around a ring, need `send_receive`.
  template <concepts::StorableOrStruct T>
  void send(const DeviceOrStream& on, const Buffer<T>& in, int to, SourceLocation at = SourceLocation::here()) const {
    core_->run(on, exchange("send", at, in, to, in, no_rank));
  }

  template <concepts::StorableOrStruct T>
  void receive(const DeviceOrStream& on, const Buffer<T>& out, int from,
               SourceLocation at = SourceLocation::here()) const {
    core_->run(on, exchange("receive", at, out, no_rank, out, from));
  }

  /// Sends and receives at the same time. Either peer may be `no_rank`, and then its buffer is not used.
  template <concepts::StorableOrStruct T, concepts::StorableOrStruct U>
  void send_receive(const DeviceOrStream& on, const Buffer<T>& in, int to, const Buffer<U>& out, int from,
                    SourceLocation at = SourceLocation::here()) const {
    core_->run(on, exchange("send_receive", at, in, to, out, from));
  }

 private:
  using Core = detail::collectives::CommunicatorCore;
  using Header = detail::collectives::Header;
  using Operation = detail::collectives::Operation;
  using Request = detail::collectives::Request;

  explicit Communicator(std::shared_ptr<Core> core) : core_(std::move(core)) {}

  template <class T, class U>
  static Request request(const char* function, SourceLocation at, Header header, const Buffer<T>& in,
                         const Buffer<U>& out) {
    header.sent = detail::collectives::elements_of(in);
    header.received = detail::collectives::elements_of(out);
    return {function, at, header, detail::extent_of(in), detail::extent_of(out)};
  }

  template <class T, class U>
  static Request exchange(const char* function, SourceLocation at, const Buffer<T>& in, int to, const Buffer<U>& out,
                          int from) {
    Request call = request(function, at, {Operation::send_receive}, in, out);
    call.to = to;
    call.from = from;
    if (to == no_rank) call.cancel_send();
    if (from == no_rank) call.cancel_receive();
    return call;
  }

  std::shared_ptr<Core> core_;
};

}  // namespace cube
