// Specialization: one trace of a kernel, and the program that it is compiled to.
#pragma once

#include <atomic>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/failures/footprint.hpp>
#include <cube/runtime/launch/narrow_guard.hpp>
#include <cube/runtime/specialization/float_predictor.hpp>
#include <cube/runtime/specialization/launch_key.hpp>
#include <cube/runtime/specialization/tracing.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

namespace api {
/// Calls the function of this name in passes/pipeline.hpp, which a build with only the `check` device does not include.
ir::Function lower_until_narrow(const ir::Function& traced, ir::narrowing::Precondition& precondition);
}  // namespace api

/// It is traced at once, and compiled when it is first needed.
class Specialization : public std::enable_shared_from_this<Specialization> {
 public:
  Specialization(const Request& request, ir::Function function, Fingerprint fingerprint, FloatArguments floats)
      : key(request, false),
        fingerprint(std::move(fingerprint)),
        floats(std::move(floats)),
        written(function.signature.parameters.size()),
        tile_sources(function.signature.tile_sources),
        footprint(std::make_shared<const Footprint>(function)) {
    for (const Usage& usage : footprint->buffers) written[usage.parameter] = usage.writes;
    // The `check` device runs the trace as it is, with all 64 bits.
    const bool is_compiled = request.call.kernel.source == nullptr && !request.is_interpreted();
    if (request.plan.geometry.is_narrow && is_compiled) {
      ir::narrowing::Precondition precondition;
      function = api::lower_until_narrow(function, precondition);
      narrow_guard.set_precondition(std::move(precondition));
    }
    traced = std::make_unique<ir::Function>(std::move(function));
  }

  /// What a launch of this specialization does to the memory of one argument.
  BufferAccess access_to(const Call& call, std::size_t argument) const {
    return {call.arguments[argument].extent, written[argument] != 0};
  }

  /// The lowering of tiles may have chosen other units than the launch asks for. CUDA C++ takes any.
  const Dim3& units_for(const Call& call) const {
    return call.kernel.source != nullptr ? call.launch.units : footprint->units;
  }

  const LaunchKey key;
  const Fingerprint fingerprint;  ///< empty if the key alone selects it
  const FloatArguments floats;
  std::vector<u8> written;  ///< by parameter
  const std::vector<ir::TileSource> tile_sources;
  const std::shared_ptr<const Footprint> footprint;
  NarrowGuard narrow_guard;

  // These two are under the kernel's lock.
  u64 last_use = 0;
  std::unique_ptr<const FloatPredictor> predictor;  ///< from the latest trace that selected this, if it is useful

  Mutex loading;
  std::unique_ptr<ir::Function> traced;  ///< until it is loaded
  std::shared_ptr<Program> program;
  std::atomic<bool> is_loaded = false;
};

}  // namespace cube::detail
