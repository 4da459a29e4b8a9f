// The routes by which a device's buffers reach a transport, in order with the device's other work.
#pragma once

#include <cube/collectives/mpi_transport.hpp>
#include <cube/collectives/nccl_transport.hpp>
#include <memory>
#include <utility>

namespace cube::detail::collectives {

/// Once the ranks have agreed, the others count on this one. So all that is likely to fail belongs in `prepare`.
class Route {
 public:
  virtual ~Route() = default;

  virtual Transport transport() const { return Transport::mpi; }
  /// It must leave the output as it is.
  virtual void prepare(StreamCore& stream, const Request& request) = 0;
  /// `request` may be only one half of the `send_receive` that was prepared.
  virtual void run(StreamCore& stream, const Request& request) = 0;
  /// Ends a call, whether it has run or not.
  virtual void release() {}
  virtual void disconnect(bool /*is_orderly*/) {}

 protected:
  static u8* pointer_to(const Extent& extent) {
    return reinterpret_cast<u8*>(extent.address);  // NOLINT(performance-no-int-to-ptr)
  }
};

/// A single rank has nobody to talk to, so every call is a copy on the device.
class LocalRoute final : public Route {
 public:
  void prepare(StreamCore&, const Request&) override {}
  void run(StreamCore& stream, const Request& request) override {
    if (request.output.bytes != 0 && !request.header.is_in_place) api::copy(stream, request.output, request.input);
  }
};

/// The transport works on the buffers themselves, through `call_native`.
class DirectRoute : public Route {
 public:
  /// An empty call throws if the stream cannot take work now, as during a capture.
  void prepare(StreamCore& stream, const Request&) override {
    api::call_native(stream, {}, [](void*) {});
  }

  void run(StreamCore& stream, const Request& request) final {
    // `call_native` never clears the mark of a failed launch, but all of this output is replaced by good values.
    if (request.output.bytes != 0 && request.output != request.input)
      api::acquire_for_host(request.output, /*overwrites=*/true);
    api::call_native(stream, {{request.input, false}, {request.output, true}}, [&](void* native) {
      transfer(request, pointer_to(request.input), pointer_to(request.output), static_cast<CUstream_st*>(native));
    });
  }

 private:
  virtual void transfer(const Request& request, u8* in, u8* out, CUstream_st* stream) = 0;
};

/// For `cpu` and `check`, whose buffers are the host's memory and whose work is never pending.
class HostRoute final : public DirectRoute {
 public:
  explicit HostRoute(const Channel& channel) : mpi_(channel) {}

 private:
  void transfer(const Request& request, u8* in, u8* out, CUstream_st*) override { mpi_.run(request, in, out); }

  MpiTransport mpi_;
};

#if CUBE_DETAIL_HAS_NCCL
class NcclRoute final : public DirectRoute {
 public:
  explicit NcclRoute(std::unique_ptr<NcclTransport> nccl) : nccl_(std::move(nccl)) {}

  Transport transport() const override { return Transport::nccl; }
  void prepare(StreamCore& stream, const Request& request) override {
    nccl_->check_health();
    DirectRoute::prepare(stream, request);
  }
  void disconnect(bool is_orderly) override { nccl_->disconnect(is_orderly); }

 private:
  void transfer(const Request& request, u8* in, u8* out, CUstream_st* stream) override {
    nccl_->run(request, in, out, stream);
  }

  std::unique_ptr<NcclTransport> nccl_;
};
#endif

/// For a GPU without NCCL: MPI works on copies in pinned memory, so it need not be able to read the GPU's.
class StagedRoute final : public Route {
 public:
  explicit StagedRoute(const Channel& channel) : mpi_(channel) {}

  void prepare(StreamCore& stream, const Request& request) override {
    const Extent &input = request.input, &output = request.output;
    // Work in place stays in place, since MPI wants all ranks to make the same choice.
    const u64 offset = request.header.is_in_place ? input.address - output.address : output.bytes;
    const u64 bytes = request.header.is_in_place ? output.bytes : output.bytes + input.bytes;
    if (bytes == 0) return;
    pinned_ = Storage(api::default_stream(api::device_of(stream)), bytes, 1, NewMemory::pinned);
    input_ = pinned_.slice(offset, offset + input.bytes).extent();
    output_ = pinned_.slice(0, output.bytes).extent();
    api::copy(stream, input_, input);
    api::acquire_for_host(pinned_.extent(), /*overwrites=*/false);
  }

  void run(StreamCore& stream, const Request& request) override {
    mpi_.run(request, pointer_to(input_), pointer_to(output_));
    if (request.output.bytes != 0) api::copy(stream, request.output, output_);
  }

  void release() override { pinned_ = Storage(1); }

 private:
  MpiTransport mpi_;
  Storage pinned_{1};
  Extent input_, output_;  // within pinned_
};

}  // namespace cube::detail::collectives
