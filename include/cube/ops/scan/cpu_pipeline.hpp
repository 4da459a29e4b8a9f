// How the threads of `cpu` share a scan: each tile gets two passes, and a carry goes from tile to tile between them.
//
// The first pass reads a tile from memory and finds its total. The second has the result of all earlier tiles, finds
// its data in the cache, and writes the output. A cube takes tile after tile, and runs the first pass of one in the
// same loop as the second pass of the one before. So it reads and writes memory at the same time, as a copy does.
#pragma once

#include <algorithm>
#include <cube/ops/common/access.hpp>

namespace cube::ops::detail {

/// The units of such a cube. With 32 bits each they fill one register of AVX2, where any shuffle is one instruction.
inline constexpr u32 step_width = 8;

/// Scans `lines` sequences of `length` positions, each on its own. A position is an element, or a row of them.
class TilePipeline {
 public:
  struct Tile {
    Var<usize> line, first, length;
  };

  /// What a pass works on at a time: `length` positions of a line from `first` on, and from `in_tile` on in their tile.
  struct Step {
    Var<usize> line, first, length, in_tile;
  };

  /// The size of the state, which must start as zeros.
  static u64 state_words(u64 carries) { return first_carry + carries; }

  /// A cube for each thread, unless there are fewer tiles. Results do not depend on that number.
  static Launch launch(const DeviceOrStream& on, u64 lines, u64 length, u64 tile_size) {
    return {std::clamp<u64>(lines * divide_up(length, tile_size), 1, on.device().multiprocessors()), step_width};
  }

  /// An empty line has one tile.
  TilePipeline(const Array<u64>& state, const Var<usize>& lines, const Var<usize>& length, const Var<usize>& tile_size)
      : state_(state),
        length_(length),
        tile_size_(tile_size),
        tiles_in_line_(cube::max((length + tile_size - 1) / tile_size, 1)),
        tiles_(lines * tiles_in_line_) {}

  /// Memory that passes from each `relay` to the next.
  template <class T>
  Slice<T> carries() const {
    return reinterpret<T>(state_.slice(first_carry, state_.size()));
  }

  /// Calls `first_pass(step)` through a tile, then `relay(tile)`, and later `second_pass(step)`. The relays of all
  /// cubes run one at a time, in the order of their tiles. At each place in a tile the old tile's second pass precedes
  /// the new one's first pass, so one array in shared memory serves both.
  template <class FirstPass, class Relay, class SecondPass>
  void run(u32 step_size, const FirstPass& first_pass, const Relay& relay, const SecondPass& second_pass) const {
    Tile old;
    loop([&] {
      const Var<usize> number = take_tile();
      const Tile fresh = tile_of(number);
      const auto step = [&](const auto& pass, const Tile& tile, const Var<usize>& at, const Var<usize>& length) {
        pass(Step{tile.line, tile.first + at, length, at});
        sync_plane();
      };
      const auto step_if_any = [&](const auto& pass, const Tile& tile, const Var<usize>& at) {
        if_(at < tile.length, [&] { step(pass, tile, at, cube::min(tile.length - at, step_size)); });
      };
      const Var<usize> whole = cube::min(old.length, fresh.length) / step_size * step_size;
      for (auto at : range(0, whole, step_size)) {
        step(second_pass, old, at, step_size);
        step(first_pass, fresh, at, step_size);
      }
      for (auto at : range(whole, cube::max(old.length, fresh.length), step_size)) {
        step_if_any(second_pass, old, at);
        step_if_any(first_pass, fresh, at);
      }
      break_if(number == tiles_);
      in_turn(number, [&] { relay(fresh); });
      old = fresh;
    });
  }

 private:
  /// The words of the state. The count of the tiles that are taken has a cache line to itself.
  static constexpr u32 taken = 0, turn = cache_line_bytes / sizeof(u64), first_carry = turn + 1;

  /// One unit makes the atomic access, and all get its result.
  template <class Access>
  static Var<u32> for_all_units(const Access& access) {
    Var<u32> result;
    if_(unit_pos() == 0, [&] { result = cast<u32>(access()); });
    return plane_broadcast(result, 0);
  }

  /// Gives `tiles_` if none is left. Only a running cube holds a tile, so none waits for one that has not started.
  Var<usize> take_tile() const {
    return cube::min(for_all_units([&] { return atomic_add(state_[taken], 1); }), tiles_);
  }

  Tile tile_of(const Var<usize>& number) const {
    const Var<usize> first = number % tiles_in_line_ * tile_size_;
    return {number / tiles_in_line_, first, select(number < tiles_, cube::min(length_ - first, tile_size_), 0)};
  }

  template <class Work>
  void in_turn(const Var<usize>& number, const Work& work) const {
    loop([&] { break_if(for_all_units([&] { return atomic_load(state_[turn], Order::acquire); }) == number); });
    sync_plane();
    work();
    sync_plane();
    if_(unit_pos() == 0, [&] { atomic_store(state_[turn], number + 1, Order::release); });
  }

  Array<u64> state_;
  Var<usize> length_, tile_size_, tiles_in_line_, tiles_;
};

}  // namespace cube::ops::detail
