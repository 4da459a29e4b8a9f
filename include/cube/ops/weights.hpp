// Weights: a matrix that is packed once, plain or quantized, and then multiplied often.
#pragma once

#include <algorithm>
#include <cube/ops/gather.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/placement.hpp>
#include <cube/ops/weights/pack.hpp>
#include <cube/ops/weights/unpack.hpp>

namespace cube::ops {
namespace detail {

/// What a `Weights` holds.
struct PackedMatrix {
  u64 rows, columns;
  Packing packing;
  Buffer<u32> words;

  u64 blocks() const { return divide_up(columns, block_columns); }
  Shape shape() const { return {rows, columns}; }
};

/// On a GPU, the rows of a panel fill a sector.
inline Packing packing_for(const Target& target, WeightFormat format) {
  return {format, target.simd_bytes() != 0 ? target.simd_bytes() / 4 : 8};
}

inline PackedMatrix allocate_packed(const Device& device, u64 rows, u64 columns, WeightFormat format) {
  using cube::detail::saturating_product;
  constexpr u64 max_extent = u64{1} << 40;
  if (format > WeightFormat::q4)
    refuse("Weights", {"there is no format ", static_cast<int>(format), ". Give f32, f16, bf16, q8 or q4"});
  if (std::max(rows, columns) > max_extent)
    refuse("Weights", {"a matrix of ", rows, " by ", columns, " is too large. Each extent may be up to 2^40"});
  PackedMatrix made{rows, columns, packing_for(device.target(), format), {}};
  const u64 padded_rows = cube::detail::round_up(rows, u64{panels_together} * made.packing.panel_rows);
  made.words = device.zeros<u32>(saturating_product(padded_rows, made.packing.row_words(made.blocks())));
  return made;
}

}  // namespace detail

/// A row for each output of `linear` and a column for each input, as in PyTorch. It is a handle, like a Buffer.
class Weights {
 public:
  /// All zeros, until `quantize` fills it.
  Weights(const Device& device, cube::detail::Size rows, cube::detail::Size columns, WeightFormat format)
      : contents_(detail::allocate_packed(device, rows, columns, format)) {}

  u64 rows() const { return contents_.rows; }
  u64 columns() const { return contents_.columns; }
  WeightFormat format() const { return contents_.packing.format; }
  /// The memory that it takes, with its scales and padding.
  u64 bytes() const { return contents_.words.size() * sizeof(u32); }
  Device device() const { return contents_.words.device(); }

 private:
  friend cube::detail::HostAccess;

  detail::PackedMatrix contents_;
};

namespace detail {

inline PlacedArgument placed(const Weights& weights) {
  return {"the matrix of weights", weights.device(), "Make the Weights on that device"};
}

/// Work that is only compiled for a named target assumes the panels of that target.
inline PackedMatrix packed_for(const DeviceOrStream& on, const Weights& weights) {
  PackedMatrix matrix = cube::detail::HostAccess::contents(weights);
  matrix.packing = packing_for(queue_target(on), weights.format());
  return matrix;
}

/// Fills the rows of `out` from those that the indices name, or without any from `first_row` on.
template <class Index, class Out>
void unpack_rows(const DeviceOrStream& on, const PackedMatrix& matrix, const TensorView<Index>* indices, u64 first_row,
                 const TensorView<Out>& out) {
  if (count_of(shape_of(out)) == 0) return;
  const TensorView<Out> to = as_rows(out);
  const u64 count = count_of(shape_of(out)) / matrix.columns;
  const u32 each = matrix.packing.columns_in_word(), width = std::min(each, full_width<Out>);
  const bool is_processor = queue_target(on).simd_bytes() != 0;
  const Dim3 units =
      is_processor ? Dim3{1, 1} : Dim3{matrix.packing.panel_rows, cube_units / matrix.packing.panel_rows};
  const u64 parts = is_processor ? 1 : std::min<u64>(divide_up(matrix.columns, 4 * units.y * each), 1024);
  const Launch launch{.cubes = {divide_up(count, units.x), parts},
                      .units = units,
                      .vector_width = !is_processor && Layout(to).has_vectors(width) ? width : 1};
  on.launch(unpack_kernel<Index, Out>(indices != nullptr), launch, UnpackPlan{matrix.packing, indices != nullptr},
            matrix.rows, first_row, count, matrix.words,
            indices != nullptr ? Layout(*indices).merged().over(*indices) : as_view(Buffer<Index>()), to);
}

}  // namespace detail

/// Packs the matrix `in` into the rows of `weights` from `first_row` on, so a large one can come in pieces.
template <detail::FloatData In>
void quantize(const DeviceOrStream& on, const In& in, const Weights& weights, cube::detail::Size first_row = 0) {
  using namespace detail;
  const PackedMatrix matrix = packed_for(on, weights);
  const auto from = as_view(in);
  check_placement("quantize", on, {{"the input", in.device()}, placed(weights)});
  if (from.rank() != 2 || from.shape(1) != matrix.columns || first_row > matrix.rows ||
      from.shape(0) > matrix.rows - first_row) {
    refuse("quantize", {"the input has the shape ", shape_text(from), ", which does not fit in weights of ",
                        list_text(matrix.shape()), " from row ", u64{first_row}, " on. Give a view of [rows, ",
                        matrix.columns, "], transposed if need be"});
  }
  if (count_of(shape_of(from)) == 0) return;
  const u32 height = matrix.packing.panel_rows;
  const Launch launch{.cubes = divide_up(first_row % height + from.shape(0), height),
                      .units = {height, queue_target(on).simd_bytes() != 0 ? 1 : 16}};
  on.launch(pack_kernel<element_t<In>>(), launch, matrix.packing, u64{first_row}, from, matrix.words);
}
template <detail::FloatData In>
void quantize(const In& in, const Weights& weights, cube::detail::Size first_row = 0) {
  ops::quantize(weights.device(), in, weights, first_row);
}

/// The numbers that the weights stand for, as a matrix of their shape.
template <detail::FloatData Out>
void dequantize(const DeviceOrStream& on, const Weights& weights, const Out& out) {
  using namespace detail;
  const PackedMatrix matrix = packed_for(on, weights);
  check_placement("dequantize", on, {placed(weights), {"the output", out.device()}});
  const auto to = output_view("dequantize", out, matrix.shape());
  if (shape_of(to) != matrix.shape()) {
    refuse("dequantize", {"the weights have the shape ", list_text(matrix.shape()), " and the output ", shape_text(to),
                          ". Give both the same"});
  }
  unpack_rows<u32>(on, matrix, nullptr, 0, to);
}
template <detail::FloatData Out>
void dequantize(const Weights& weights, const Out& out) {
  ops::dequantize(weights.device(), weights, out);
}

/// `gather` from the rows of packed weights, so that a model's embedding and its output layer can share them.
template <detail::IntegerData Indices, detail::FloatData Out>
void gather(const DeviceOrStream& on, const Weights& table, const Indices& indices, const Out& out) {
  using namespace detail;
  const PackedMatrix matrix = packed_for(on, table);
  check_placement("gather", on,
                  {placed(table), {"the list of indices", indices.device()}, {"the output", out.device()}});
  const auto to = output_view("gather", out, shape_of_rows("gather", matrix.shape(), input_shape(indices)));
  check_rows("gather", "output", matrix.shape(), input_shape(indices), shape_of(to));
  const auto named = apart_from(on, as_view(indices), to);
  unpack_rows(on, matrix, &named, 0, to);
}
template <detail::IntegerData Indices, detail::FloatData Out>
void gather(const Weights& table, const Indices& indices, const Out& out) {
  ops::gather(table.device(), table, indices, out);
}

}  // namespace cube::ops
