// The kernel of select, partition and unique, and its launch. An element's place in the output is the number of kept
// elements before it, which is a scan.
#pragma once

#include <cube/ops/select/by_mask.hpp>

namespace cube::ops::detail {

/// Whether to keep an element, given the tested value before its own, and its own.
template <class Tested>
using KeepTest = DeviceFunction<bool(Tested, Tested)>;

enum class Selection : u8 {
  by_value,
  by_flag,      ///< What is tested is not the input, but a tensor of flags.
  by_neighbour  ///< The test uses the element before, and the first element is kept without one.
};

struct SelectConfig {
  TileShape block;  ///< what a cube loads at a time
  u32 blocks;       ///< in a tile
  Selection selection;
  bool keeps_rest;  ///< The other elements go to a second list.

  bool operator==(const SelectConfig&) const = default;

  u32 tile_size() const { return blocks * block.size(); }
};

/// One cube's work.
template <class Tested, class T>
class TileSelector {
 public:
  TileSelector(const SelectConfig& config, const KeepTest<Tested>& test, const Var<usize>& count,
               const Tensor<const Tested>& tested, const Tensor<const T>& in, const Array<u64>& state)
      : config_(config), test_(test), count_(count), tested_(tested), in_(in), pass_(Monoid<u32>(), state) {}

  template <class Count>
  void run(const Tensor<T>& kept, const Tensor<T>& rest, const Tensor<Count>& kept_count) const {
    const Totals totals = is_cpu(target()) ? stage_in_sequence() : stage_in_parallel();
    const Var<u32> before = totals.before.value, own = totals.own.value;
    kept_.flush(own, kept, before);
    if (config_.keeps_rest) rest_.flush(length_ - own, rest, start_ - before);
    if_(pass_.is_finisher(), [&] {
      const Var<usize> total = before + own;
      kept_count[0] = cast<Count>(total);
      check_capacity(kept, total);
      if (config_.keeps_rest) check_capacity(rest, count_ - total);
    });
  }

 private:
  using Totals = SinglePassScan<u32>::Totals;

  Vars<bool> find_kept(const TileItems& items, const Vars<T>& values) const {
    const Vars<Tested> tested =
        config_.selection == Selection::by_flag ? items.load(tested_) : cast_each<Tested>(values);
    const bool compares = config_.selection == Selection::by_neighbour;
    const Vars<Tested> before = compares ? items.predecessors(tested_, tested) : tested;
    Vars<bool> is_kept;
    for (u32 k = 0; k < items.size(); ++k) {
      const Var<bool> is_first = compares ? Var<bool>(items.position(k) == 0) : Var<bool>(false);
      if (test_.can_speculate()) {
        is_kept.emplace_back(items.exists(k) & (is_first | test_(before[k], tested[k])));
      } else {
        is_kept.emplace_back(items.exists(k) && (is_first || test_(before[k], tested[k])));
      }
    }
    return is_kept;
  }

  Totals stage_in_parallel() const {
    const TileItems items(config_.block, pass_.tile(), count_);
    const Vars<T> values = items.load(in_);
    const Vars<bool> is_kept = find_kept(items, values);
    std::vector<Partial<u32>> ranks;
    for (const Var<bool>& flag : is_kept) ranks.push_back({cast<u32>(flag)});
    Totals totals = pass_.scan(ranks, config_.block.width, false);
    for (u32 k = 0; k < items.size(); ++k) {
      const Var<u32> rank = ranks[k].value - totals.before.value, index = cast<u32>(items.position(k) - start_);
      if_(is_kept[k], [&] { kept_.put(rank, values[k]); });
      // Items past the end land behind all the others, where nothing reads them.
      if (config_.keeps_rest) if_(!is_kept[k], [&] { rest_.put(index - rank, values[k]); });
    }
    return totals;
  }

  /// A processor cannot scatter a vector. So the plane tests a block of 64 elements, and one unit goes through the bits
  /// of the resulting mask.
  Totals stage_in_sequence() const {
    const u32 size = config_.block.size();
    const SharedMemory<T> window(size);
    Var<u32> rank;
    for (auto block : range((length_ + size - 1) / size)) {
      const TileItems items(config_.block, pass_.tile() * config_.blocks + block, count_);
      const Vars<T> values = items.load(in_);
      const Vars<bool> is_kept = find_kept(items, values);
      Var<u64> mask;
      for (u32 k = 0; k < items.size(); ++k) {
        window[k * plane_dim() + unit_pos()] = values[k];
        mask |= plane_ballot(is_kept[k]) << k * plane_dim();
      }
      sync_plane();
      if_(unit_pos() == 0, [&] {
        stage_by_mask(window, mask, kept_, rank);
        if (config_.keeps_rest) stage_by_mask(window, ~mask, rest_, block * size - rank);
      });
      sync_plane();
      rank += popcount(mask);
    }
    std::vector<Partial<u32>> counts{{select(unit_pos() == 0, rank, 0)}};
    return pass_.scan(counts, 1, false);
  }

  SelectConfig config_;
  const KeepTest<Tested>& test_;
  Var<usize> count_;
  Tensor<const Tested> tested_;
  Tensor<const T> in_;
  SinglePassScan<u32> pass_;
  Var<usize> start_ = pass_.tile() * config_.tile_size();
  Var<u32> length_ = cast<u32>(cube::min(count_ - start_, config_.tile_size()));
  StagedResults<T> kept_{config_.tile_size()}, rest_{config_.keeps_rest ? config_.tile_size() : 1};
};

template <class Tested, class T, class Count>
const auto& select_kernel(Bounds bounds) {
  const auto body = [](Comptime<KeepTest<Tested>> test, Comptime<SelectConfig> config, Var<usize> count,
                       Tensor<const Tested> tested, Tensor<const T> in, Tensor<T> kept, Tensor<T> rest,
                       Tensor<Count> kept_count, Array<u64> state) {
    TileSelector<Tested, T>(*config, *test, count, tested, in, state).run(kept, rest, kept_count);
  };
  return cached_kernel("ops_select", body, {.bounds = bounds}, bounds == Bounds::report);
}

/// The views are flattened, and no output overlaps another view.
template <class Tested, class T, class Count>
void launch_select(const DeviceOrStream& on, Selection selection, const KeepTest<Tested>& test,
                   const TensorView<Tested>& tested, const TensorView<T>& in, const TensorView<T>& kept,
                   const std::optional<TensorView<T>>& rest, const TensorView<Count>& count) {
  const Target target = on.target();
  SelectConfig config{plan_tile(target, sizeof(T) == 8 ? 8 : 16, full_width<Tested, T>, {Layout(tested), Layout(in)}),
                      1, selection, rest.has_value()};
  if (is_cpu(target)) {
    // A tile of 64 KiB makes the look-back rare, and still fits in the second cache.
    config.block = {1, 64 / target.plane_dim(), false, target.plane_dim()};
    config.blocks = 1024 / sizeof(T);
  }
  // An empty input has one tile, which stores the count.
  const u64 tiles = std::max<u64>(divide_up(in.size(), config.tile_size()), 1);
  on.launch(select_kernel<Tested, T, Count>(test.bounds()), Launch{tiles, config.block.units, config.block.width}, test,
            config, in.size(), tested, in, kept, rest.value_or(as_view(Buffer<T>())), count,
            start_counting(on, LookBack<u32>::state_words(target, tiles), count));
}

}  // namespace cube::ops::detail
