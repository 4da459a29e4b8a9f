// Compiles a kernel for a GPU without running it, to look at the result.
#pragma once

#include <cube/runtime/kernel.hpp>
#include <cube/runtime/seam.hpp>
#include <string>
#include <utility>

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

 private:
  friend detail::Access;
  explicit Compiled(detail::Artifacts artifacts) : artifacts_(std::move(artifacts)) {}

  detail::Artifacts artifacts_;
};

/// The specialization that this launch would run on `target`. It needs NVRTC but no GPU, and the buffers may be on any
/// device.
template <class... P, class... A>
Compiled compile(const Kernel<void(P...)>& kernel, const Target& target, const Launch& shape, const A&... arguments) {
  detail::Artifacts artifacts;
  detail::with_call(
      kernel, shape, [&](const detail::Call& call) { artifacts = detail::compile_call(call, target); }, arguments...);
  return detail::Access::make<Compiled>(std::move(artifacts));
}

}  // namespace cube
