// Compiles kernels for a GPU without running them: to look at the result, or to fill the disk cache.
#pragma once

#include <cube/runtime/api.hpp>
#include <cube/runtime/device.hpp>
#include <cube/runtime/kernel.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube {

/// The stages of one specialization. Their exact text may change between releases.
class Compiled {
 public:
  /// After the passes.
  std::string ir() const { return artifacts_.ir; }
  /// CUDA C++.
  std::string source() const { return artifacts_.source; }
  std::string ptx() const { return artifacts_.ptx; }
  std::string cubin() const { return artifacts_.cubin; }

  /// For the target of a Vulkan device there is this module, and nothing of CUDA's.
  std::vector<u32> spirv() const { return artifacts_.spirv; }

  /// Per unit, as ptxas reports them.
  int registers() const { return artifacts_.registers; }
  int spilled_bytes() const { return artifacts_.spilled_bytes; }

 private:
  friend detail::Access;
  explicit Compiled(detail::Artifacts artifacts) : artifacts_(std::move(artifacts)) {}

  detail::Artifacts artifacts_;
};

/// What this launch would run on `target`. That need not be present, and the buffers may be on any device.
template <class... P, class... A>
Compiled compile(const Kernel<void(P...)>& kernel, const Target& target, const Launch& shape, const A&... arguments) {
  detail::Artifacts artifacts;
  detail::with_call(
      kernel, shape, [&](const detail::Call& call) { artifacts = detail::api::compile(call, target); }, arguments...);
  return detail::Access::make<Compiled>(std::move(artifacts));
}

/// Compiles into the disk cache what `body` would launch on a GPU of this kind. It needs NVRTC but no GPU. The stream
/// runs nothing; it takes buffers of any device, and belongs to `check` unless the build has left that out.
template <std::invocable<const Stream&> Body>
void precompile(const Target& target, const Body& body) {
  detail::api::precompile(detail::api::open_device_for_compiling(), &target, detail::with_stream(body));
}

}  // namespace cube
