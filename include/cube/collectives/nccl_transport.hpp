// Queues an approved request on a CUDA stream with NCCL, which is opened at run time as CUDA's other libraries are.
#pragma once

#include <cube/collectives/request.hpp>
#include <cube/devices/cuda/library.hpp>
#include <cube/interop.hpp>
#include <cube/runtime/environment.hpp>
#include <string>
#include <utility>

#if CUBE_DETAIL_HAS_CUDA && __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#define CUBE_DETAIL_HAS_NCCL 1
#include <nccl.h>
#else
#define CUBE_DETAIL_HAS_NCCL 0
#endif

#if CUBE_DETAIL_HAS_NCCL
namespace cube::detail::collectives {

class NcclTransport {
  cuda::Library library = open();
  CUBE_DETAIL_IMPORT(ncclGetErrorString);
  CUBE_DETAIL_IMPORT(ncclGetUniqueId);
  CUBE_DETAIL_IMPORT(ncclCommInitRank);
  CUBE_DETAIL_IMPORT(ncclCommGetAsyncError);
  CUBE_DETAIL_IMPORT(ncclCommDestroy);
  CUBE_DETAIL_IMPORT(ncclCommAbort);
  CUBE_DETAIL_IMPORT(ncclAllReduce);
  CUBE_DETAIL_IMPORT(ncclAllGather);
  CUBE_DETAIL_IMPORT(ncclReduceScatter);
  CUBE_DETAIL_IMPORT(ncclBroadcast);
  CUBE_DETAIL_IMPORT(ncclGroupStart);
  CUBE_DETAIL_IMPORT(ncclGroupEnd);
  CUBE_DETAIL_IMPORT(ncclSend);
  CUBE_DETAIL_IMPORT(ncclRecv);

 public:
  /// Only loads the library, or throws a DeviceError.
  explicit NcclTransport(const Device& device) : device_(device) {}
  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;
  ~NcclTransport() {
    if (comm_ != nullptr) ncclCommAbort(comm_);
  }

  ncclUniqueId new_id() {
    ncclUniqueId id;
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return id;
  }

  /// All ranks call it together, with one rank's id. NCCL takes the GPU whose context is current.
  void connect(const ncclUniqueId& id, int rank, int size) {
    ncclComm_t comm = nullptr;
    call_native(device_, [&](CUstream_st*) { check(ncclCommInitRank(&comm, size, id, rank), "ncclCommInitRank"); });
    comm_ = comm;
  }

  /// Lets the queued work finish, unless NCCL has failed. ncclCommDestroy waits for the machine's other ranks, so it
  /// is only for an orderly end. Otherwise the destructor aborts.
  void disconnect(bool is_orderly) {
    if (has_failed_) return;
    check_health();
    api::wait_for_all(api::device_of(*HostAccess::contents(device_)));
    if (is_orderly) check(ncclCommDestroy(std::exchange(comm_, nullptr)), "ncclCommDestroy");
  }

  /// Throws if earlier work has failed in the network.
  void check_health() {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError");
    check(state, "earlier work of NCCL");
  }

  /// Elements that are only moved go as bytes, since NCCL lacks some of cube's types.
  void run(const Request& request, u8* in, u8* out, CUstream_st* stream) {
    const Header& header = request.header;
    constexpr ncclRedOp_t ops[] = {ncclSum, ncclProd, ncclMin, ncclMax};
    const ncclRedOp_t op = ops[static_cast<std::size_t>(header.reduction)];
    switch (header.operation) {
      case Operation::all_reduce:
        return check(ncclAllReduce(in, out, header.sent.count, type_of(header), op, comm_, stream), "ncclAllReduce");
      case Operation::all_gather:
        return check(ncclAllGather(in, out, request.input.bytes, ncclUint8, comm_, stream), "ncclAllGather");
      case Operation::reduce_scatter:
        return check(ncclReduceScatter(in, out, header.received.count, type_of(header), op, comm_, stream),
                     "ncclReduceScatter");
      case Operation::broadcast: {
        u8* const data = request.input.bytes != 0 ? in : out;
        const u64 bytes = header.sent.count * header.sent.bytes_each;
        return check(ncclBroadcast(data, data, bytes, ncclUint8, header.root, comm_, stream), "ncclBroadcast");
      }
      default: return send_receive(request, in, out, stream);
    }
  }

 private:
  static cuda::Library open() {
    cuda::Library found;
    found.try_open("libnccl.so.2");
    for (const std::string& root :
         {environment_path("CUDA_HOME"), environment_path("CUDA_PATH"), std::string("/usr/local/cuda")}) {
      if (root.empty()) continue;
      for (const char* folder : {"/lib64/", "/lib/"}) found.try_open(text({root, folder, "libnccl.so.2"}));
    }
    if (!found.is_open())
      fail<DeviceError>({"NCCL was not found (", found.first_error(), "). Put its folder on LD_LIBRARY_PATH"});
    return found;
  }

  static ncclDataType_t type_of(const Header& header) {
    switch (header.sent.scalar()) {
      case Scalar::i8: return ncclInt8;
      case Scalar::u8: return ncclUint8;
      case Scalar::i32: return ncclInt32;
      case Scalar::u32: return ncclUint32;
      case Scalar::i64: return ncclInt64;
      case Scalar::u64: return ncclUint64;
      case Scalar::f16: return ncclFloat16;
      case Scalar::bf16: return ncclBfloat16;
      case Scalar::f32: return ncclFloat32;
      case Scalar::f64: return ncclFloat64;
      default: throw InternalError("a reduction of a type that is not Reducible");
    }
  }

  void check(ncclResult_t result, const char* what) {
    if (result == ncclSuccess) return;
    has_failed_ = true;
    fail<CommunicationError>({what, " failed: ", ncclGetErrorString(result),
                              ". Set NCCL_DEBUG=WARN to see why, or open the communicator with Transport::mpi"});
  }

  /// Outside a group, the send would keep the receive from starting. The group must end even if a call in it fails.
  void send_receive(const Request& request, u8* in, u8* out, CUstream_st* stream) {
    const u64 sent = request.input.bytes, received = request.output.bytes;
    check(ncclGroupStart(), "ncclGroupStart");
    const ncclResult_t send = sent != 0 ? ncclSend(in, sent, ncclUint8, request.to, comm_, stream) : ncclSuccess;
    const ncclResult_t receive =
        received != 0 ? ncclRecv(out, received, ncclUint8, request.from, comm_, stream) : ncclSuccess;
    const ncclResult_t end = ncclGroupEnd();
    check(send, "ncclSend");
    check(receive, "ncclRecv");
    check(end, "ncclGroupEnd");
  }

  Device device_;
  ncclComm_t comm_ = nullptr;
  bool has_failed_ = false;
};

}  // namespace cube::detail::collectives
#endif
