// What a kernel is compiled for: the features and limits of a device.
#pragma once

#include <cube/core/error.hpp>
#include <cube/core/scalar.hpp>
#include <cube/core/types.hpp>
#include <string>

namespace cube {

class Target;

namespace detail {

inline constexpr u32 plane_units = 32;
inline constexpr u32 max_vector_width = 16;
inline constexpr u32 max_access_bytes = 16;  // of one load or store
inline constexpr u32 max_cube_units = 1024;
inline constexpr u32 max_units[3] = {1024, 1024, 64};
inline constexpr u32 max_cubes[3] = {0x7fffffff, 65535, 65535};
inline constexpr u64 max_local_bytes = u64{512} * 1024;
inline constexpr int oldest_architecture = 75;

/// The shared memory that one cube can opt in to, by compute capability.
constexpr u32 shared_bytes_of(int architecture) {
  if (architecture == 75) return 64 * 1024;
  if (architecture == 80 || architecture == 87) return 163 * 1024;
  return architecture >= 90 && architecture < 120 ? 227 * 1024 : 99 * 1024;
}

/// The element types that the tensor cores multiply.
template <class T>
concept Factor = SmallFloat<T> || OneOf<T, f32, i8, u8>;

constexpr int oldest_for_mma(Scalar factor) { return factor == Scalar::f16 ? 75 : is_byte_float(factor) ? 89 : 80; }

inline Target make_target(bool has_ptx, int architecture, u32 shared_bytes, u32 simd_bytes = 0, bool has_amx = false);

}  // namespace detail

class Target {
 public:
  /// An NVIDIA GPU by its compute capability: 90 is sm_90.
  static Target cuda(int architecture) {
    return detail::make_target(true, architecture, detail::shared_bytes_of(architecture));
  }

  /// The compute capability that the target has, or that it stands in for.
  int architecture() const { return architecture_; }
  /// Whether inline assembly runs. If not, its fallback does.
  bool has_ptx() const { return has_ptx_; }
  u32 max_shared_bytes() const { return shared_bytes_; }
  /// On the `cpu` device, the size of the processor's vectors. Elsewhere it is 0.
  u32 simd_bytes() const { return simd_bytes_; }

  /// Whether `multiply_add` takes fragments of this type.
  template <detail::Factor T>
  bool has_mma() const {
    return architecture_ >= detail::oldest_for_mma(detail::scalar_of<T>());
  }
  /// Whether there are `copy_async` and `Barriers`: cp.async and mbarriers.
  bool has_async_copy() const { return architecture_ >= 80; }
  /// Whether there are `load_tile_async` and `store_tile_async`: TMA.
  bool has_tensor_copy() const { return architecture_ >= 90; }
  /// Whether there are `multiply_add_async`, `grow_registers` and `shrink_registers`: wgmma and setmaxnreg.
  bool has_group_mma() const { return architecture_ == 90; }
  /// Whether the `cpu` device multiplies `bf16` matrices on Intel's AMX.
  bool has_amx() const { return has_amx_; }

  bool operator==(const Target&) const = default;

 private:
  Target(bool has_ptx, int architecture, u32 shared_bytes, u32 simd_bytes, bool has_amx)
      : architecture_(architecture),
        shared_bytes_(shared_bytes),
        simd_bytes_(simd_bytes),
        has_ptx_(has_ptx),
        has_amx_(has_amx) {}
  friend Target detail::make_target(bool, int, u32, u32, bool);

  int architecture_;
  u32 shared_bytes_, simd_bytes_;
  bool has_ptx_, has_amx_;
};

inline Target detail::make_target(bool has_ptx, int architecture, u32 shared_bytes, u32 simd_bytes, bool has_amx) {
  if (architecture < oldest_architecture) {
    fail<Unsupported>({"sm_", architecture, " is not supported: cube needs sm_", oldest_architecture,
                       " or later. Compute capability 9.0 is written 90"});
  }
  return {has_ptx, architecture, shared_bytes, simd_bytes, has_amx};
}

namespace detail {
/// For messages.
inline std::string target_name(const Target& target) {
  return target.simd_bytes() != 0 ? "the cpu device" : text({"sm_", target.architecture()});
}
}  // namespace detail

}  // namespace cube
