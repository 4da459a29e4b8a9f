// Gives each rank its device, and makes all ranks choose the same transport.
#pragma once

#include <algorithm>
#include <array>
#include <cube/collectives/agreement.hpp>
#include <cube/collectives/route.hpp>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cube::detail::collectives {

using GpuId = std::array<char, 16>;

inline bool is_cuda(const std::string& device_name) { return device_name.starts_with("cuda"); }

/// The UUID of a CUDA device, or else zeros. An index would not do, as each rank may see other GPUs.
inline GpuId gpu_id_of([[maybe_unused]] const Device& device) {
  GpuId id = {};
#if CUBE_DETAIL_HAS_CUDA
  if (!is_cuda(device.name())) return id;
  cuda::Library library;
  library.try_open("libcuda.so.1");
  CUBE_DETAIL_IMPORT(cuDeviceGet);
  const auto get_uuid = reinterpret_cast<decltype(&cuDeviceGetUuid)>(library.find("cuDeviceGetUuid_v2"));
  CUdevice handle = 0;
  CUuuid uuid = {};
  CUresult result = cuDeviceGet(&handle, std::stoi(device.name().substr(sizeof "cuda:" - 1)));
  if (result == CUDA_SUCCESS) result = get_uuid(&uuid, handle);
  if (result != CUDA_SUCCESS)
    fail<DeviceError>({"cannot read the UUID of ", device.name(), ": CUDA error ", static_cast<int>(result)});
  std::copy_n(uuid.bytes, id.size(), id.begin());
#endif
  return id;
}

/// All ranks call each function together, and all of them throw if one does.
class Setup {
 public:
  Setup(Channel& channel, SourceLocation at) : channel_(channel), request_{"Communicator::open", at} {}

  /// `given`, or else the default device. If that is a CUDA GPU, the ranks of a machine take its GPUs in turn.
  Device open_device(std::optional<Device> given) const {
    const std::size_t turn = rank_on_machine();
    together([&] {
      if (given) return;
      const std::string chosen = environment_word("CUBE_DEVICE");
      std::vector<std::string> gpus;
      if (chosen.empty() || chosen == "cuda") gpus = Device::names();
      std::erase_if(gpus, [](const std::string& name) { return !is_cuda(name); });
      given = gpus.size() > 1 ? Device::open(gpus[turn % gpus.size()]) : Device::open();
    });
    return *given;
  }

  std::unique_ptr<Route> choose_route(const Device& device, Transport wish) const {
    const std::vector<Offer> offers = gather_offers(device, wish);
    if (wish == Transport::nccl || (wish == Transport::automatic && channel_.size() > 1)) {
      std::string obstacle = obstacle_to_nccl(offers);
      if (std::unique_ptr<Route> route = obstacle.empty() ? try_nccl(device, obstacle) : nullptr) return route;
      if (wish == Transport::nccl) refuse({"NCCL cannot be used: ", obstacle, ". Or else ask for Transport::mpi"});
    }
    if (channel_.size() == 1) return std::make_unique<LocalRoute>();
    if (device.name() == "cpu" || device.name().starts_with("check")) return std::make_unique<HostRoute>(channel_);
    return std::make_unique<StagedRoute>(channel_);
  }

 private:
  struct Offer {
    Transport wish;
    GpuId gpu;
  };

  void together(FunctionRef<void()> step) const { Agreement(channel_, request_, step).conclude(); }

  [[noreturn]] void refuse(TextParts why) const {
    fail<CommunicationError>({request_.prefix(channel_.rank()), text(why)});
  }

  std::size_t rank_on_machine() const {
    MPI_Comm machine = MPI_COMM_NULL;
    int rank = 0;
    CUBE_DETAIL_MPI(MPI_Comm_split_type, channel_.comm(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    CUBE_DETAIL_MPI(MPI_Comm_rank, machine, &rank);
    CUBE_DETAIL_MPI(MPI_Comm_free, &machine);
    return static_cast<std::size_t>(rank);
  }

  std::vector<Offer> gather_offers(const Device& device, Transport wish) const {
    Offer own{wish, {}};
    together([&] { own.gpu = gpu_id_of(device); });
    std::vector<Offer> all(static_cast<std::size_t>(channel_.size()));
    CUBE_DETAIL_MPI(MPI_Allgather, &own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, channel_.comm());
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      if (all[rank].wish != all[0].wish)
        refuse({"the ranks 0 and ", rank, " ask for different transports. Pass the same one on all ranks"});
    }
    return all;
  }

  /// Empty if there is none.
  static std::string obstacle_to_nccl(const std::vector<Offer>& offers) {
    std::map<GpuId, std::size_t> owners;
    for (std::size_t rank = 0; rank < offers.size(); ++rank) {
      if (offers[rank].gpu == GpuId{}) return text({"rank ", rank, " is not on a cuda device. Open one on each rank"});
      const auto [owner, is_new] = owners.emplace(offers[rank].gpu, rank);
      if (!is_new) return text({"the ranks ", owner->second, " and ", rank, " share a GPU. Give each its own"});
    }
    return "";
  }

  /// Null, with the `obstacle`, if a rank lacks the library. If all have it and it fails, that is an error.
  std::unique_ptr<Route> try_nccl([[maybe_unused]] const Device& device, std::string& obstacle) const {
#if CUBE_DETAIL_HAS_NCCL
    std::unique_ptr<NcclTransport> nccl;
    try {
      together([&] { nccl = std::make_unique<NcclTransport>(device); });
    } catch (const Error& error) {
      if (channel_.is_closed()) throw;
      obstacle = error.what();
      return nullptr;
    }
    ncclUniqueId id = {};
    together([&] {
      if (channel_.rank() == 0) id = nccl->new_id();
    });
    CUBE_DETAIL_MPI(MPI_Bcast, &id, sizeof id, MPI_BYTE, 0, channel_.comm());
    together([&] { nccl->connect(id, channel_.rank(), channel_.size()); });
    return std::make_unique<NcclRoute>(std::move(nccl));
#else
    obstacle = "this program was built without nccl.h. Put it on the include path";
    return nullptr;
#endif
  }

  Channel& channel_;
  Request request_;
};

}  // namespace cube::detail::collectives
