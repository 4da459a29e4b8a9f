// The toolkit's host classes for small floats, where the build has them.
#pragma once

#if !defined(CUBE_NO_CUDA) && __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#define HAS_TOOLKIT_FLOATS 1
#endif
