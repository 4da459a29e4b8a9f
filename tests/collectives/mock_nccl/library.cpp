// A libnccl.so.2 for the simulator, which cannot run NCCL's kernels. It does what nccl.h says of each function, with
// MPI and blocking copies, so it tests the arguments that cube passes and nothing about NCCL.
//
// A communicator spans all of MPI_COMM_WORLD. The function that MOCK_NCCL_FAILS names reports an error.
#include <cuda.h>
#include <dlfcn.h>
#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <string_view>
#include <vector>

namespace {

using Bytes = std::vector<char>;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "mock NCCL: broken rule: %s\n", rule);
  std::abort();
}

#define DRIVER_SYMBOL(name) #name
#define DRIVER(name, ...)                                                                                  \
  require(reinterpret_cast<decltype(&name)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), DRIVER_SYMBOL(name)))( \
              __VA_ARGS__) == CUDA_SUCCESS,                                                                \
          #name " succeeds")

ncclResult_t outcome_of(std::string_view function) {
  const char* const failing = std::getenv("MOCK_NCCL_FAILS");
  return failing != nullptr && function == failing ? ncclSystemError : ncclSuccess;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, &context);
  return context;
}

struct Group {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0, size = 0;
  CUcontext context = current_context();
};

const Group& group_of(ncclComm_t comm, cudaStream_t stream) {
  const Group& group = *reinterpret_cast<const Group*>(comm);
  CUcontext context = nullptr;
  DRIVER(cuStreamGetCtx, stream, &context);
  require(context == group.context, "the stream is on the GPU that was current in ncclCommInitRank");
  return group;
}

/// Both wait only for `stream`, so on the simulator a missing dependency on another stream gives wrong values.
Bytes download(const void* from, std::size_t bytes, cudaStream_t stream) {
  Bytes values(bytes);
  DRIVER(cuMemcpyDtoHAsync, values.data(), reinterpret_cast<CUdeviceptr>(from), bytes, stream);
  DRIVER(cuStreamSynchronize, stream);
  return values;
}

void upload(void* to, const char* from, std::size_t bytes, cudaStream_t stream) {
  DRIVER(cuMemcpyHtoDAsync, reinterpret_cast<CUdeviceptr>(to), from, bytes, stream);
  DRIVER(cuStreamSynchronize, stream);
}

Bytes gather(const Group& group, const Bytes& own) {
  Bytes all(own.size() * group.size);
  const auto count = static_cast<int>(own.size());
  MPI_Allgather(own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, group.comm);
  return all;
}

/// Calls `use` with a value of the element type, and one of the type to compute in.
void with_type(ncclDataType_t type, const auto& use) {
  // NOLINTBEGIN(bugprone-branch-clone): the types differ
  switch (type) {
    case ncclInt8: return use(int8_t(), int());
    case ncclUint8: return use(uint8_t(), int());
    case ncclInt32: return use(int32_t(), int32_t());
    case ncclUint32: return use(uint32_t(), uint32_t());
    case ncclInt64: return use(int64_t(), int64_t());
    case ncclUint64: return use(uint64_t(), uint64_t());
    case ncclFloat16: return use(__half(), float());
    case ncclBfloat16: return use(__nv_bfloat16(), float());
    case ncclFloat32: return use(float(), float());
    case ncclFloat64: return use(double(), double());
    default: require(false, "the type is one that every GPU can reduce");
  }
  // NOLINTEND(bugprone-branch-clone)
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  with_type(type, [&](auto element, auto) { count *= sizeof element; });
  return count;
}

/// The result is in the first `count` elements.
Bytes reduce(const Group& group, const void* from, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
             cudaStream_t stream) {
  Bytes all = gather(group, download(from, bytes_of(count, type), stream));
  with_type(type, [&]<class T, class Wide>(T, Wide) {
    T* const values = reinterpret_cast<T*>(all.data());
    for (std::size_t i = count; i < count * group.size; ++i) {
      const auto a = static_cast<Wide>(values[i % count]), b = static_cast<Wide>(values[i]);
      values[i % count] = T(op == ncclSum    ? a + b
                            : op == ncclProd ? a * b
                            : op == ncclMin  ? std::min(a, b)
                                             : std::max(a, b));
    }
  });
  return all;
}

/// The sends and receives since ncclGroupStart.
struct OpenGroup {
  bool is_open = false;
  std::list<Bytes> messages;
  std::vector<MPI_Request> requests;
  std::vector<std::function<void()>> uploads;
} pending;

}  // namespace

extern "C" {

const char* ncclGetErrorString(ncclResult_t) { return "a fault of the mock"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id, 'u', sizeof *id);
  return outcome_of(__func__);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank) {
  auto* const group = new Group;
  MPI_Comm_dup(MPI_COMM_WORLD, &group->comm);
  MPI_Comm_rank(group->comm, &group->rank);
  MPI_Comm_size(group->comm, &group->size);
  require(rank == group->rank && nranks == group->size, "the ranks are those of MPI_COMM_WORLD");
  require(std::ranges::count(id.internal, 'u') == sizeof id, "the id came from ncclGetUniqueId");
  *comm = reinterpret_cast<ncclComm_t>(group);
  return outcome_of(__func__);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  *error = outcome_of(__func__);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  delete reinterpret_cast<Group*>(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return ncclCommAbort(comm); }

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  upload(recvbuff, reduce(group_of(comm, stream), sendbuff, count, type, op, stream).data(), bytes_of(count, type),
         stream);
  return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  const Group& group = group_of(comm, stream);
  const std::size_t bytes = bytes_of(count, type);
  upload(recvbuff, &reduce(group, sendbuff, count * group.size, type, op, stream)[bytes * group.rank], bytes, stream);
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const Bytes all = gather(group_of(comm, stream), download(sendbuff, bytes_of(count, type), stream));
  upload(recvbuff, all.data(), all.size(), stream);
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  upload(recvbuff, &gather(group_of(comm, stream), download(sendbuff, bytes, stream))[bytes * root], bytes, stream);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  pending.is_open = true;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require(pending.is_open, "a send is in a group");
  const Bytes& message = pending.messages.emplace_back(download(sendbuff, bytes_of(count, type), stream));
  MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, peer, 0, group_of(comm, stream).comm,
            &pending.requests.emplace_back());
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require(pending.is_open, "a receive is in a group");
  Bytes& message = pending.messages.emplace_back(bytes_of(count, type));
  MPI_Irecv(message.data(), static_cast<int>(message.size()), MPI_BYTE, peer, 0, group_of(comm, stream).comm,
            &pending.requests.emplace_back());
  pending.uploads.emplace_back(
      [recvbuff, &message, stream] { upload(recvbuff, message.data(), message.size(), stream); });
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  MPI_Waitall(static_cast<int>(pending.requests.size()), pending.requests.data(), MPI_STATUSES_IGNORE);
  for (const auto& finish : pending.uploads) finish();
  pending = {};
  return ncclSuccess;
}

}  // extern "C"
