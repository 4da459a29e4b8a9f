// What happens when NCCL fails. These need the faults that mock_nccl can be told to make.
#include <cstdlib>

#include "collectives/ranks.hpp"

using namespace cube;

namespace {

bool has_mock_nccl() { return std::getenv("MOCK_NCCL_FAILS") != nullptr; }

/// While it lives, that function of NCCL fails on rank 0.
struct NcclFault {
  NcclFault(int rank, const char* function) { setenv("MOCK_NCCL_FAILS", rank == 0 ? function : "", 1); }
  ~NcclFault() { setenv("MOCK_NCCL_FAILS", "", 1); }
};

}  // namespace

RANKS_CASE("if NCCL cannot start on one rank, open throws on all") {
  SKIP_UNLESS(has_mock_nccl(), "the mock of NCCL");
  for (const char* function : {"ncclGetUniqueId", "ncclCommInitRank"}) {
    const NcclFault fault(rank, function);
    CHECK_FAILS((void)Communicator::open(), CommunicationError, function + std::string(" failed"));
  }
  check_still_works();
}

RANKS_CASE("an asynchronous error of NCCL on one rank stops the next call on all") {
  SKIP_UNLESS(has_mock_nccl(), "the mock of NCCL");
  const Buffer<i32> x = device.upload({1});
  const NcclFault fault(rank, "ncclCommGetAsyncError");
  CHECK_FAILS(world.all_reduce(device, x, x), CommunicationError, "earlier work of NCCL failed");
  CHECK(x.download()[0] == 1);
}
