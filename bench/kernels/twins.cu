// The kernels of cube_kernels.hpp as a CUDA programmer would write them: the same algorithms, tiles and unrolling.
#include <cuda_fp16.h>

__device__ float warp_sum(float x) {
  for (int distance = 16; distance > 0; distance /= 2) x += __shfl_xor_sync(0xffffffff, x, distance);
  return x;
}

__device__ float warp_max(float x) {
  for (int distance = 16; distance > 0; distance /= 2) x = fmaxf(x, __shfl_xor_sync(0xffffffff, x, distance));
  return x;
}

// Both are for blocks of 256, and give every thread the result.
__device__ float block_sum(float x) {
  __shared__ float partial[8];
  x = warp_sum(x);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
  __syncthreads();
  x = partial[0];
  for (int warp = 1; warp < 8; ++warp) x += partial[warp];
  return x;
}

__device__ float block_max(float x) {
  __shared__ float partial[8];
  x = warp_max(x);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
  __syncthreads();
  x = partial[0];
  for (int warp = 1; warp < 8; ++warp) x = fmaxf(x, partial[warp]);
  return x;
}

extern "C" __global__ void axpy(float a, const float4* __restrict__ x, float4* __restrict__ y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    const float4 u = x[i], v = y[i];
    y[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
  }
}

extern "C" __global__ void axpy_f16(__half a, const uint4* __restrict__ x, uint4* __restrict__ y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    uint4 u = x[i], v = y[i];
    __half2 *from = reinterpret_cast<__half2*>(&u), *to = reinterpret_cast<__half2*>(&v);
    for (int k = 0; k < 4; ++k) to[k] = __hfma2(__half2half2(a), from[k], to[k]);
    y[i] = v;
  }
}

extern "C" __global__ void reduction(const float4* __restrict__ x, float* __restrict__ total, int n) {
  float4 sum = make_float4(0, 0, 0, 0);
#pragma unroll 4
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const float4 v = x[i];
    sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
  }
  const float all = block_sum(sum.x + sum.y + sum.z + sum.w);
  if (threadIdx.x == 0) atomicAdd(total, all);
}

extern "C" __global__ void softmax(const float4* __restrict__ x, float4* __restrict__ y, int columns) {
  const float4* in = x + blockIdx.x * columns;
  float4* out = y + blockIdx.x * columns;
  float top = -3.402823466e38f;
#pragma unroll 1
  for (int j = threadIdx.x; j < columns; j += 256) {
    const float4 v = in[j];
    top = fmaxf(top, fmaxf(fmaxf(fmaxf(v.x, v.y), v.z), v.w));
  }
  top = block_max(top);
  float sum = 0;
#pragma unroll 1
  for (int j = threadIdx.x; j < columns; j += 256) {
    const float4 v = in[j];
    sum += expf(v.x - top) + expf(v.y - top) + expf(v.z - top) + expf(v.w - top);
  }
  const float scale = 1 / block_sum(sum);
#pragma unroll 1
  for (int j = threadIdx.x; j < columns; j += 256) {
    const float4 v = in[j];
    out[j] =
        make_float4(expf(v.x - top) * scale, expf(v.y - top) * scale, expf(v.z - top) * scale, expf(v.w - top) * scale);
  }
}

extern "C" __global__ void transpose(const float* __restrict__ in, float* __restrict__ out, int rows, int columns) {
  __shared__ float tile[32][33];
  const int left = blockIdx.x * 32, top = blockIdx.y * 32;
#pragma unroll
  for (int k = 0; k < 32; k += 8) {
    const int row = top + threadIdx.y + k, column = left + threadIdx.x;
    if (row < rows && column < columns) tile[threadIdx.y + k][threadIdx.x] = in[row * columns + column];
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < 32; k += 8) {
    const int row = left + threadIdx.y + k, column = top + threadIdx.x;
    if (row < columns && column < rows) out[row * rows + column] = tile[threadIdx.x][threadIdx.y + k];
  }
}

extern "C" __global__ void matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
                                  int m, int n, int k) {
  __shared__ float tile_a[16][16], tile_b[16][16];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
#pragma unroll 1
  for (int start = 0; start < k; start += 16) {
    tile_a[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    tile_b[y][x] = start + y < k && column < n ? b[(start + y) * n + column] : 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 16; ++i) sum += tile_a[y][i] * tile_b[i][x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" __global__ void histogram(const uint4* __restrict__ bytes, unsigned* __restrict__ bins, int n) {
  __shared__ unsigned counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const uint4 v = bytes[i];
    const unsigned words[] = {v.x, v.y, v.z, v.w};
#pragma unroll
    for (int k = 0; k < 16; ++k) atomicAdd(&counts[words[k / 4] >> 8 * (k % 4) & 255], 1);
  }
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], counts[threadIdx.x]);
}

extern "C" __global__ void stencil(const float* __restrict__ in, float* __restrict__ out, int rows, int columns) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (y > 0 && y + 1 < rows && x > 0 && x + 1 < columns) {
    const int i = y * columns + x;
    out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - columns] + in[i + columns]);
  }
}

extern "C" __global__ void nbody(const float4* __restrict__ bodies, float4* __restrict__ pulls, int n) {
  __shared__ float4 tile[256];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 none = make_float4(0, 0, 0, 0), me = i < n ? bodies[i] : none;
  float4 pull = none;
#pragma unroll 1
  for (int start = 0; start < n; start += 256) {
    const int j = start + threadIdx.x;
    tile[threadIdx.x] = j < n ? bodies[j] : none;
    __syncthreads();
#pragma unroll 8
    for (int k = 0; k < 256; ++k) {
      const float4 other = tile[k];
      const float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
      const float strength = other.w * inverse * inverse * inverse;
      pull.x += dx * strength, pull.y += dy * strength, pull.z += dz * strength;
    }
    __syncthreads();
  }
  if (i < n) pulls[i] = pull;
}

extern "C" __global__ void gather(const float* __restrict__ table, const unsigned* __restrict__ indices,
                                  float* __restrict__ out, int n) {
  const int first = blockIdx.x * 1024 + threadIdx.x;
  if (first + 768 < n) {
    float values[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) values[k] = table[indices[first + 256 * k]];
#pragma unroll
    for (int k = 0; k < 4; ++k) out[first + 256 * k] = values[k];
  }
}
