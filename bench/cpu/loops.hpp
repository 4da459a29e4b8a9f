// The jobs of the cpu benchmark as plain loops, and their sizes.
#pragma once

namespace bench {

/// Most jobs have 4 MB of input, in a square. A cube of the reduction sums a chunk.
inline constexpr int side = 1024, count = side * side, chunk = 16384, small = 512, max_iterations = 256;

using Loop = void(const float* x, float* y);

namespace loops {
Loop axpy, gelu, reduction, softmax, stencil, mandelbrot, matmul;
}  // namespace loops

}  // namespace bench
