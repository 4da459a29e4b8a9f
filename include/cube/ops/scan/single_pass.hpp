// The skeleton of the scans, of select, of reduce_by_key and of spmv: a cube scans one tile in registers, and combines
// it with the result of all earlier tiles, which it gets from the look-back.
#pragma once

#include <cube/ops/scan/items.hpp>
#include <cube/ops/scan/look_back.hpp>
#include <optional>
#include <vector>

namespace cube::ops::detail {

/// A cube's part in a scan. Every unit of the cube must make one, and call `scan` once.
template <class T>
class SinglePassScan {
 public:
  /// The results of all earlier tiles, and of this tile alone.
  struct Totals {
    Partial<T> before, own;
  };

  /// A launch of one cube needs no `state`, if it says so.
  SinglePassScan(const Monoid<T>& monoid, const Array<u64>& state, bool is_one_tile = false) : monoid_(monoid) {
    if (is_one_tile) return;
    look_back_.emplace(state, monoid);
    tile_ = look_back_->take_tile(cube_count());
  }

  const Var<usize>& tile() const { return tile_; }
  /// Whether this is the one unit of the launch that stores what is known only at the end.
  Var<bool> is_finisher() const { return (tile_ + 1 == cube_count()) & (unit_pos() == 0); }

  /// Replaces each item by the result of all that precede it in the launch, with or without itself. The items are in
  /// rounds of `width`, as TileItems has them.
  Totals scan(std::vector<Partial<T>>& items, u32 width, bool is_inclusive) const {
    const Partial<T> plane_total = scan_plane(items, width, is_inclusive);

    const u32 planes = cube_dim() / plane_dim();
    const SharedPartials<T> plane_totals(monoid_, planes);
    if_(unit_pos_plane() == 0, [&] { plane_totals.write(plane_pos(), plane_total); });
    sync_cube();
    Totals totals{monoid_.identity(), monoid_.identity()};
    Partial<T> prefix = monoid_.identity();
    for (u32 plane = 0; plane < planes; ++plane) {
      prefix = monoid_.choose(plane == plane_pos(), totals.own, prefix);
      totals.own = monoid_(totals.own, plane_totals.read(plane));
    }

    if (look_back_) {
      totals.before = look_back_->prefix_of(tile_, totals.own);
      prefix = monoid_(totals.before, prefix);
    }
    for (Partial<T>& item : items) item = monoid_(prefix, item);
    return totals;
  }

 private:
  /// An exclusive result comes from shifting the inclusive one. Not every operator has an inverse, and subtracting an
  /// element from a sum would turn an infinity into NaN.
  Partial<T> scan_plane(std::vector<Partial<T>>& items, u32 width, bool is_inclusive) const {
    Partial<T> total = monoid_.identity();
    for (std::size_t first = 0; first < items.size(); first += width) {
      Partial<T>* const vector = &items[first];
      for (u32 k = 1; k < width; ++k) vector[k] = monoid_(vector[k - 1], vector[k]);
      const Partial<T> through_unit = monoid_.plane_inclusive_scan(vector[width - 1]);
      const Partial<T> before_unit = monoid_(total, monoid_.shifted_up(through_unit));
      for (u32 k = width; k-- > 0;)
        vector[k] = is_inclusive ? monoid_(before_unit, vector[k])
                    : k > 0      ? monoid_(before_unit, vector[k - 1])
                                 : before_unit;
      total = monoid_(total, monoid_.of_last_unit(through_unit));
    }
    return total;
  }

  Monoid<T> monoid_;
  std::optional<LookBack<T>> look_back_;
  Var<usize> tile_;
};

/// The loaded values, converted to `T`, as a scan takes them. `heads` is empty unless the scan is segmented.
template <class T, class In>
auto as_partials(const Monoid<widened_t<T>>& monoid, const TileItems& items, const Vars<In>& values,
                 const Vars<bool>& heads) {
  std::vector<Partial<widened_t<T>>> partials;
  partials.reserve(items.size());
  for (u32 k = 0; k < items.size(); ++k) {
    partials.push_back({cast<widened_t<T>>(cast<T>(values[k]))});
    // Past the end the loads gave zeros, which suit only a sum.
    if (!monoid.is_sum()) partials[k].value = monoid.value_if(items.exists(k), partials[k].value);
    if (!heads.empty()) partials[k].heads = cast<u32>(heads[k]);
  }
  return partials;
}

}  // namespace cube::ops::detail
