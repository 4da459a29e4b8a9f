// The jobs of the cpu benchmark as plain loops, and their sizes.
#pragma once

namespace bench {

/// Most jobs have 4 MB of input, in a square. A cube of the reduction sums a chunk.
inline constexpr int side = 1024, count = side * side, chunk = 16384, small = 512, max_iterations = 256;

/// The 7-point stencil has as many elements. The particles fit in the second-level cache.
inline constexpr int box_side = 64, box_length = 256, particles = 16384;

using Loop = void(const float* x, float* y);

namespace loops {
Loop axpy, gelu, reduction, softmax, stencil, mandelbrot, matmul, box_stencil, particle_step;
}  // namespace loops

}  // namespace bench
