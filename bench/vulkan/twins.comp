// The kernels of ../kernels/cube_kernels.hpp as a Vulkan programmer would write them in GLSL: the same algorithms and
// tiles, buffers by address, and GLSL's own functions. A macro of the kernel's name selects each.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_atomic_float : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#define ARRAY(Name, Type, bytes) layout(buffer_reference, buffer_reference_align = bytes) restrict buffer Name { Type at[]; };
ARRAY(Floats, float, 4)
ARRAY(Words, uint, 4)
ARRAY(Floats4, vec4, 16)
ARRAY(Words4, uvec4, 16)

layout(push_constant) uniform Parameters {
  uint64_t a, b, c;
  uint n;
};

#if defined(TRANSPOSE) || defined(STENCIL)
layout(local_size_x = 32, local_size_y = 8) in;
#elif defined(MATMUL)
layout(local_size_x = 16, local_size_y = 16) in;
#else
layout(local_size_x = 256) in;
#endif

#define CUBE_REDUCTION(name, subgroup_op, combine)                                 \
  shared float name##_partial[64];                                                 \
  float name(float x) {                                                            \
    x = subgroup_op(x);                                                            \
    if (subgroupElect()) name##_partial[gl_SubgroupID] = x;                        \
    barrier();                                                                     \
    x = name##_partial[0];                                                         \
    for (uint k = 1; k < gl_NumSubgroups; ++k) x = combine(x, name##_partial[k]);  \
    return x;                                                                      \
  }
#define ADD(x, y) (x + y)
CUBE_REDUCTION(group_sum, subgroupAdd, ADD)
CUBE_REDUCTION(group_max, subgroupMax, max)

#define own gl_LocalInvocationID
#define everyone (gl_NumWorkGroups.x * 256)

#if defined(AXPY)
void main() {
  const uint i = gl_GlobalInvocationID.x;
  if (i < n) Floats4(b).at[i] += 0.5 * Floats4(a).at[i];
}

#elif defined(AXPY_F16)
void main() {
  const uint i = gl_GlobalInvocationID.x;
  if (i >= n) return;
  const uvec4 x = Words4(a).at[i];
  uvec4 y = Words4(b).at[i];
  [[unroll]] for (int k = 0; k < 4; ++k) y[k] = packFloat2x16(fma(f16vec2(0.5), unpackFloat2x16(x[k]), unpackFloat2x16(y[k])));
  Words4(b).at[i] = y;
}

#elif defined(REDUCTION)
void main() {
  vec4 sum = vec4(0);
  for (uint i = gl_GlobalInvocationID.x; i < n; i += everyone) sum += Floats4(a).at[i];
  const float total = group_sum(sum.x + sum.y + sum.z + sum.w);
  if (own.x == 0) atomicAdd(Floats(b).at[0], total);
}

#elif defined(SOFTMAX)
void main() {
  const uint first = gl_WorkGroupID.x * n;
  float top = -3.402823466e38, sum = 0;
  for (uint j = own.x; j < n; j += 256) {
    const vec4 v = Floats4(a).at[first + j];
    top = max(top, max(max(max(v.x, v.y), v.z), v.w));
  }
  top = group_max(top);
  for (uint j = own.x; j < n; j += 256) sum += dot(exp(Floats4(a).at[first + j] - top), vec4(1));
  const float scale = 1 / group_sum(sum);
  for (uint j = own.x; j < n; j += 256) Floats4(b).at[first + j] = exp(Floats4(a).at[first + j] - top) * scale;
}

#elif defined(TRANSPOSE)
shared float tile[32][33];
void main() {
  const uint left = gl_WorkGroupID.x * 32, top = gl_WorkGroupID.y * 32;
  [[unroll]] for (uint k = 0; k < 32; k += 8) {
    const uint row = top + own.y + k, column = left + own.x;
    if (row < n && column < n) tile[own.y + k][own.x] = Floats(a).at[row * n + column];
  }
  barrier();
  [[unroll]] for (uint k = 0; k < 32; k += 8) {
    const uint row = left + own.y + k, column = top + own.x;
    if (row < n && column < n) Floats(b).at[row * n + column] = tile[own.x][own.y + k];
  }
}

#elif defined(MATMUL)
shared float tile_a[16][16], tile_b[16][16];
void main() {
  const uint row = gl_GlobalInvocationID.y, column = gl_GlobalInvocationID.x;
  float sum = 0;
  for (uint start = 0; start < n; start += 16) {
    tile_a[own.y][own.x] = row < n && start + own.x < n ? Floats(a).at[row * n + start + own.x] : 0;
    tile_b[own.y][own.x] = start + own.y < n && column < n ? Floats(b).at[(start + own.y) * n + column] : 0;
    barrier();
    [[unroll]] for (uint i = 0; i < 16; ++i) sum += tile_a[own.y][i] * tile_b[i][own.x];
    barrier();
  }
  if (row < n && column < n) Floats(c).at[row * n + column] = sum;
}

#elif defined(HISTOGRAM)
shared uint counts[256];
void main() {
  counts[own.x] = 0;
  barrier();
  for (uint i = gl_GlobalInvocationID.x; i < n; i += everyone) {
    const uvec4 words = Words4(a).at[i];
    [[unroll]] for (int k = 0; k < 16; ++k) atomicAdd(counts[words[k / 4] >> 8 * (k % 4) & 255], 1);
  }
  barrier();
  atomicAdd(Words(b).at[own.x], counts[own.x]);
}

#elif defined(STENCIL)
void main() {
  const uint x = gl_GlobalInvocationID.x, y = gl_GlobalInvocationID.y, i = y * n + x;
  Floats from = Floats(a);
  if (y > 0 && y + 1 < n && x > 0 && x + 1 < n)
    Floats(b).at[i] = 0.2 * (from.at[i] + from.at[i - 1] + from.at[i + 1] + from.at[i - n] + from.at[i + n]);
}

#elif defined(NBODY)
shared vec4 tile[256];
void main() {
  const uint i = gl_GlobalInvocationID.x;
  const vec4 me = i < n ? Floats4(a).at[i] : vec4(0);
  vec4 pull = vec4(0);
  for (uint start = 0; start < n; start += 256) {
    tile[own.x] = start + own.x < n ? Floats4(a).at[start + own.x] : vec4(0);
    barrier();
    for (uint k = 0; k < 256; ++k) {
      const vec4 other = tile[k];
      const vec3 d = other.xyz - me.xyz;
      const float inverse = inversesqrt(dot(d, d) + 0.01);
      pull.xyz += d * (other.w * inverse * inverse * inverse);
    }
    barrier();
  }
  if (i < n) Floats4(b).at[i] = pull;
}

#elif defined(GATHER)
void main() {
  const uint first = gl_WorkGroupID.x * 1024 + own.x;
  if (first + 768 >= n) return;
  float values[4];
  [[unroll]] for (uint k = 0; k < 4; ++k) values[k] = Floats(a).at[Words(b).at[first + 256 * k]];
  [[unroll]] for (uint k = 0; k < 4; ++k) Floats(c).at[first + 256 * k] = values[k];
}
#endif
