// The kernels of cube_kernels.hpp in OpenCL C, without bounds checks. The sizes come as macros.

// OpenCL 1.2 has no operations on planes, so this is a tree in local memory.
float over_group(float own, local float* partial, bool is_max) {
  const int unit = get_local_id(0);
  partial[unit] = own;
  for (int half_size = 128; half_size > 0; half_size /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (unit < half_size) {
      const float a = partial[unit], b = partial[unit + half_size];
      partial[unit] = is_max ? fmax(a, b) : a + b;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return partial[0];
}

kernel void axpy(global const float4* x, global float4* y) {
  const int i = get_global_id(0);
  if (i < COUNT / 4) y[i] += 0.5f * x[i];
}

kernel void gelu(global const float4* x, global float4* y) {
  const int i = get_global_id(0);
  if (i < COUNT / 4) y[i] = 0.5f * x[i] * (1 + erf(x[i] * 0.70710678f));
}

kernel void reduction(global const float4* x, global float* y) {
  local float partial[256];
  float4 sum = 0;
  for (int i = get_local_id(0); i < CHUNK / 4; i += 256) sum += x[get_group_id(0) * (CHUNK / 4) + i];
  const float all = over_group(sum.x + sum.y + sum.z + sum.w, partial, false);
  if (get_local_id(0) == 0) y[get_group_id(0)] = all;
}

kernel void softmax(global const float4* x, global float4* y) {
  local float tops[256], sums[256];
  const int first = get_group_id(0) * (SIDE / 4), unit = get_local_id(0);
  float top = -FLT_MAX, sum = 0;
  for (int j = unit; j < SIDE / 4; j += 256) {
    const float4 v = x[first + j];
    top = fmax(top, fmax(fmax(v.x, v.y), fmax(v.z, v.w)));
  }
  top = over_group(top, tops, true);
  for (int j = unit; j < SIDE / 4; j += 256) {
    const float4 v = exp(x[first + j] - top);
    sum += v.x + v.y + v.z + v.w;
  }
  const float scale = 1 / over_group(sum, sums, false);
  for (int j = unit; j < SIDE / 4; j += 256) y[first + j] = exp(x[first + j] - top) * scale;
}

kernel void stencil(global const float* x, global float* y) {
  const int column = get_global_id(0), row = get_global_id(1), i = row * SIDE + column;
  if (row > 0 && row + 1 < SIDE && column > 0 && column + 1 < SIDE)
    y[i] = 0.2f * (x[i] + x[i - 1] + x[i + 1] + x[i - SIDE] + x[i + SIDE]);
}

kernel void mandelbrot(global const float* x, global float* y) {
  const int column = get_global_id(0), row = get_global_id(1);
  const float a = column * (3.0f / SMALL) - 2, b = row * (3.0f / SMALL) - 1.5f;
  float re = 0, im = 0;
  int n = 0;
  for (; n < MAX_ITERATIONS && re * re + im * im <= 4; ++n) {
    const float next = re * re - im * im + a;
    im = 2 * re * im + b;
    re = next;
  }
  y[row * SMALL + column] = n;
}

kernel void matmul(global const float* x, global float* y) {
  local float a[16][16], b[16][16];
  const int i = get_local_id(1), j = get_local_id(0), row = get_global_id(1), column = get_global_id(0);
  float sum = 0;
  for (int start = 0; start < SMALL; start += 16) {
    a[i][j] = row < SMALL && start + j < SMALL ? x[row * SMALL + start + j] : 0;
    b[i][j] = start + i < SMALL && column < SMALL ? x[(start + i) * SMALL + column] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (int k = 0; k < 16; ++k) sum += a[i][k] * b[k][j];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (row < SMALL && column < SMALL) y[row * SMALL + column] = sum;
}
