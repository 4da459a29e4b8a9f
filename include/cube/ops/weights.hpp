// The public class Weights, a matrix that is packed once and multiplied often, and quantize, dequantize and gather.
#pragma once

#include <algorithm>
#include <cube/ops/gather.hpp>
#include <cube/ops/weights/pack.hpp>
#include <cube/ops/weights/unpack.hpp>
#include <limits>

namespace cube::ops {
namespace detail {

inline PackedMatrix allocate_packed(const Device& device, u64 rows, u64 columns, WeightFormat format) {
  constexpr u64 max_extent = u64{1} << 40;
  if (format > WeightFormat::q4)
    refuse("Weights", "there is no format ", static_cast<int>(format), ". Give f32, f16, bf16, q8 or q4");
  if (std::max(rows, columns) > max_extent)
    refuse("Weights", "a matrix of ", rows, " by ", columns, " is too large. Each extent may be up to 2^40");
  PackedMatrix matrix{rows, columns, packing_for(device.target(), format), {}};
  const u64 padded_rows = round_up(rows, panels_together * matrix.packing.panel_rows);
  // A size that overflows is passed on as the largest, for which the allocation throws OutOfMemory.
  u64 words = 0;
  if (__builtin_mul_overflow(padded_rows, matrix.packing.row_words(matrix.blocks()), &words))
    words = std::numeric_limits<u64>::max();
  matrix.words = device.zeros<u32>(words);
  return matrix;
}

struct WeightsAccess;

}  // namespace detail

/// A row for each output of `linear` and a column for each input, as in PyTorch. It is a handle, like a Buffer.
class Weights {
 public:
  /// All zeros, until `quantize` fills it.
  Weights(const Device& device, proxy::Size rows, proxy::Size columns, WeightFormat format)
      : matrix_(detail::allocate_packed(device, rows, columns, format)) {}

  u64 rows() const { return matrix_.rows; }
  u64 columns() const { return matrix_.columns; }
  WeightFormat format() const { return matrix_.packing.format; }
  /// The memory that it takes, with its scales and padding.
  u64 bytes() const { return matrix_.words.size() * sizeof(u32); }
  Device device() const { return matrix_.words.device(); }

 private:
  friend detail::WeightsAccess;

  detail::PackedMatrix matrix_;
};

namespace detail {

struct WeightsAccess {
  /// Work that is only compiled for a named target assumes the panels of that target, and not of the weights' device.
  static PackedMatrix matrix(const DeviceOrStream& on, const Weights& weights) {
    PackedMatrix matrix = weights.matrix_;
    matrix.packing = packing_for(on.target(), weights.format());
    return matrix;
  }
};

inline ArgumentDevice device_of(const Weights& weights) {
  return {"the matrix of weights", weights.device(), "Make the Weights on that device"};
}

}  // namespace detail

/// Packs the matrix `in` into the rows of `weights` from `first_row` on, so a large one can come in pieces.
template <concepts::FloatData In>
void quantize(const DeviceOrStream& on, const In& in, const Weights& weights, proxy::Size first_row = 0) {
  using namespace detail;
  const PackedMatrix matrix = WeightsAccess::matrix(on, weights);
  const auto from = as_view(in);
  check_devices("quantize", on, {{"the input", in.device()}, device_of(weights)});
  if (from.rank() != 2 || from.shape(1) != matrix.columns || first_row > matrix.rows ||
      from.shape(0) > matrix.rows - first_row) {
    refuse("quantize", "the input has the shape ", from.shape(), ", which does not fit in weights of ", matrix.shape(),
           " from row ", u64{first_row}, " on. Give a view of [rows, ", matrix.columns, "], transposed if need be");
  }
  if (from.size() != 0) pack_rows(on, forward_input(on, from), matrix, first_row);
}
template <concepts::FloatData In>
void quantize(const In& in, const Weights& weights, proxy::Size first_row = 0) {
  ops::quantize(weights.device(), in, weights, first_row);
}

template <class Unused = void>
detail::WrongArguments quantize(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::quantize takes (in, weights [, first_row]): a TensorView of floats, Weights, and an "
                "integer. Host data needs upload");
  return {};
}

/// The numbers that the weights stand for, as a matrix of their shape.
template <concepts::FloatData Out>
void dequantize(const DeviceOrStream& on, const Weights& weights, const Out& out) {
  using namespace detail;
  if (is_reversed(out))
    return write_reversed("dequantize", on, out, [&](const auto& to) { ops::dequantize(on, weights, to); });
  const PackedMatrix matrix = WeightsAccess::matrix(on, weights);
  check_devices("dequantize", on, {device_of(weights), {"the output", out.device()}});
  const auto to = output_view("dequantize", out, matrix.shape());
  if (to.shape() != matrix.shape()) {
    refuse("dequantize", "the weights have the shape ", matrix.shape(), " and the output ", to.shape(),
           ". Give both the same");
  }
  unpack_rows<u32>(on, matrix, nullptr, 0, to);
}
template <concepts::FloatData Out>
void dequantize(const Weights& weights, const Out& out) {
  ops::dequantize(weights.device(), weights, out);
}

template <class Unused = void>
detail::WrongArguments dequantize(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::dequantize takes (weights, out): Weights, and a Buffer or TensorView of floats");
  return {};
}

/// `gather` from the rows of packed weights, so that a model's embedding and its output layer can share them.
template <concepts::IntegerData Indices, concepts::FloatData Out>
void gather(const DeviceOrStream& on, const Weights& table, const Indices& indices, const Out& out) {
  using namespace detail;
  if (is_reversed(out))
    return write_reversed("gather", on, out, [&](const auto& to) { ops::gather(on, table, indices, to); });
  const PackedMatrix matrix = WeightsAccess::matrix(on, table);
  check_devices("gather", on,
                {device_of(table), {"the list of indices", indices.device()}, {"the output", out.device()}});
  const auto to = gather_output(matrix.shape(), shape_of_argument(indices), out);
  const auto index_view = unaliased(on, as_view(indices), to);
  unpack_rows(on, matrix, &index_view, 0, to);
}
template <concepts::IntegerData Indices, concepts::FloatData Out>
void gather(const Weights& table, const Indices& indices, const Out& out) {
  ops::gather(table.device(), table, indices, out);
}

}  // namespace cube::ops
