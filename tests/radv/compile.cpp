// Has Mesa's AMD driver compile kernels, which it can do without a card. Nothing runs. Start it with tests/radv/run.
//
//   radv_compile          some kernels of `ops`, generated for the capabilities that the driver states
//   radv_compile FOLDER   the modules that CUBE_DUMP has saved there
//
// Each kernel is named before the driver gets it, so after a crash the last line names the cause.
#include <cstdio>
#include <cstring>
#include <cube/ops/attention.hpp>
#include <cube/ops/matmul.hpp>
#include <cube/ops/reduce.hpp>
#include <cube/ops/scan.hpp>
#include <cube/ops/sort.hpp>
#include <cube/runtime/host_backend.hpp>
#include <cube/vulkan.hpp>
#include <filesystem>
#include <fstream>
#include <set>
#include <stdexcept>

namespace {

using namespace cube;
using namespace cube::detail;
using namespace cube::detail::vulkan;

void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

bool declares(const std::vector<u32>& module, spv::Capability capability) {
  constexpr std::size_t header_words = 5;
  for (std::size_t at = header_words; at + 1 < module.size() && module[at] == (2 << 16 | spv::OpCapability); at += 2) {
    if (module[at + 1] == capability) return true;
  }
  return false;
}

struct IdleProgram final : Program {
  using Program::Program;
  void describe(KernelStats&) const override {}
};

/// Stands in for the vulkan device. It compiles what is launched on it, and keeps its buffers on the host.
class CompilingBackend final : public HostBackend {
 public:
  static inline CompilingBackend* opened = nullptr;

  explicit CompilingBackend(const Adapter& adapter) : gpu(*this, adapter) { opened = this; }

  /// The probe cannot run, so this guesses its findings: inexact division and roots, and an exact fma, except for f32
  /// on GCN, where the compiler splits it.
  Target target() const override {
    Capabilities device = stated_capabilities(gpu.adapter);
    const bool is_gcn = device.plane_dim == 64;
    device.fma_types = is_gcn ? ScalarSet{Scalar::f64} : ScalarSet{Scalar::f32, Scalar::f64};
    device.subnormal_types = ScalarSet::all();
    return make_target(device);
  }
  std::string model() const override { return gpu.adapter.core.deviceName; }
  std::string description() const override { return text({model(), " (", gpu.adapter.driver(), ")"}); }
  u32 multiprocessors() const override { return 64; }

  u64 allocate(void*, u64 bytes, bool) override { return allocate_host(bytes); }
  void release(void*, u64 address) override { release_pinned(address); }
  void zero(void*, u64, u64) override {}
  void copy(void*, u64, u64, u64) override {}

  std::shared_ptr<Program> load(ir::Function& traced) override {
    const Build build(traced);
    compile(traced.signature.name, build.shader.legalized, build.shader.words);
    return std::make_shared<IdleProgram>(build.lowered.signature);
  }
  void launch(Program&, const Invocation&) override {}

  void compile(const std::string& name, const ir::Function& legalized, const std::vector<u32>& module) {
    std::printf("%s\n", name.c_str());
    std::fflush(stdout);
    const Pipeline pipeline(gpu, legalized, module);
    ++compiled;
    has_compiled_matrices |= declares(module, spv::CapabilityCooperativeMatrixKHR);
  }

  const Gpu gpu;
  int compiled = 0;
  bool has_compiled_matrices = false;
};

void compile_ops(const Device& device, const CompilingBackend& backend) {
  const auto compile = [&](const char* name, FunctionRef<void()> call) {
    const int before = backend.compiled;
    call();
    require(backend.compiled > before, text({name, " compiled no kernel"}));
  };
  constexpr u64 side = 2048, count = side * side;
  const Buffer<f16> a = device.empty<f16>(count), b = device.empty<f16>(count), c = device.empty<f16>(count);
  const Buffer<f32> x = device.empty<f32>(count), y = device.empty<f32>(count);

  compile("matmul", [&] { ops::matmul(a.view({side, side}), b.view({side, side}).transpose(), c); });
  require(backend.has_compiled_matrices == (backend.gpu.adapter.features.matrices.cooperativeMatrix != VK_FALSE),
          "matmul must use cooperative matrices exactly if the driver has them");
  const TensorView<f16> heads = a.view({count / side / 64, side, 64});
  compile("attention", [&] { ops::attention(heads, heads, heads, c, {.causal = true}); });
  compile("sum", [&] { ops::sum(x, y.slice(0, 1)); });
  compile("inclusive_sum", [&] { ops::inclusive_sum(x, y); });
  compile("sort", [&] { ops::sort(x, y); });
}

/// The modules were made for another driver. Returns what one uses that cube would not give this driver, or null.
const char* foreign_feature(const std::vector<u32>& module, const Capabilities& device) {
  if (declares(module, spv::CapabilityCooperativeMatrixKHR)) return "cooperative matrices of another driver's shape";
  if (declares(module, spv::CapabilityAtomicFloat32AddEXT) && !device.native_atomic_add.contains(Scalar::f32))
    return "an atomic addition of f32";
  return nullptr;
}

void compile_folder(const std::filesystem::path& folder, CompilingBackend& backend) {
  const Target target = backend.target();
  for (const std::filesystem::path& path :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (path.extension() != ".spv") continue;
    std::vector<u32> module(std::filesystem::file_size(path) / sizeof(u32));
    std::ifstream(path, std::ios::binary)
        .read(reinterpret_cast<char*>(module.data()), static_cast<std::streamsize>(module.size() * sizeof(u32)));
    const std::string name = path.filename();
    if (const char* const feature = foreign_feature(module, capabilities_of(target))) {
      std::printf("%s: SKIPPED, since it has %s\n", name.c_str(), feature);
    } else {
      // With an empty function, the driver chooses the size of subgroups.
      backend.compile(name, ir::Function({.name = name, .target = target}), module);
    }
  }
  require(backend.compiled > 0, folder.string() + " has no module to compile");
}

}  // namespace

int main(int argc, char** argv) try {
  vulkan_entry.open = [](std::string_view) -> std::unique_ptr<Backend> {
    return std::make_unique<CompilingBackend>(adapter_numbered(0));
  };
  const Device device = Device::open("vulkan");
  CompilingBackend& backend = *CompilingBackend::opened;
  require(backend.gpu.adapter.v12.driverID == VK_DRIVER_ID_MESA_RADV, device.description() + " is not RADV");
  argc > 1 ? compile_folder(argv[1], backend) : compile_ops(device, backend);
  std::printf("%s compiled %d kernels. Its planes have %u units, and it lacks: %s\n", device.description().c_str(),
              backend.compiled, device.target().plane_dim(), backend.gpu.adapter.lacks.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
