// Makes OpenBLAS a fair peer for the cpu device.
#pragma once

#include <cblas.h>

#include <cube/cube.hpp>
#include <stdexcept>
#include <string>

namespace bench {

inline void set_up_openblas(const cube::Device& device) {
  // An OpenBLAS that does not know the processor falls back on kernels for SSE3, which are no fair baseline.
  const std::string core = openblas_get_corename();
  if (device.target().simd_bytes() >= 32 && core == "Prescott")
    throw std::runtime_error(
        "OpenBLAS does not know this processor. Set OPENBLAS_CORETYPE to Haswell, Zen or SkylakeX");
  openblas_set_num_threads(static_cast<int>(device.multiprocessors()));
}

}  // namespace bench
