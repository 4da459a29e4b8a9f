// amx_multiply: a matrix product on the tile registers of Intel's AMX, for the `cpu` device.
#pragma once

#include <cube/ir/intrinsics/amx.hpp>
#include <cube/lang/operators.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/values/variable.hpp>

namespace cube {

/// The sizes of what `amx_multiply` takes. A word is a `u32` that holds two `bf16` which are neighbours along k.
///
///     sums   f32   [row][column]
///     a      word  [step][row][pair]
///     b      word  [step][pair][column], as a left and a right half of `tile_side` columns each
struct AmxLayout {
  static constexpr u32 tile_side = ir::amx::tile_side;  ///< the rows, and the words per row, of a tile register: 16
  static constexpr u32 side = ir::amx::side;            ///< the rows and the columns of the result: 32
  static constexpr u32 accumulator_count = ir::amx::accumulator_count;  ///< the elements of the result
  static constexpr u32 depth = ir::amx::depth;                          ///< how far one step advances along k: 32
  static constexpr u32 pairs = ir::amx::pairs;                          ///< the same in words
  static constexpr u32 step_words = ir::amx::step_words;                ///< the words of `a` in one step
};

/// Each unit that calls this computes `sums = a * b`, or `sums += a * b` if `accumulates`, over `steps` steps along k,
/// of which there must be at least one. The rows of each half of `b` are `b_pitch` words apart. It needs
/// `target().has_amx()`, except that the `check` device always runs it.
inline void amx_multiply(const Slice<f32>& sums, const Slice<const u32>& a, const Slice<const u32>& b_left,
                         const Slice<const u32>& b_right, u32 b_pitch, const Var<u32>& steps,
                         const Var<bool>& accumulates, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  Trace& trace = Trace::current(at);
  if (const Capabilities& device = record::capabilities(); !device.has_amx && !device.is_interpreted)
    record::fail_unsupported("amx_multiply needs AMX", "has_amx()");
  const auto checked_start = [&](const record::SliceState& container, const Var<u64>& count) {
    const ir::Value first = resolve(container.at(record::u32_constant(0), record::Check::on).pointer);
    if (trace.type(first).space == ir::Space::local)
      trace.fail({"amx_multiply cannot take a LocalArray. Use SharedMemory"});
    return container.guarded(first, recorded(count - 1), resolve(container.accessible_size), record::Check::on);
  };
  const Var<u64> b_words = (cast<u64>(steps) * AmxLayout::pairs - 1) * b_pitch + AmxLayout::tile_side;
  trace.add(ir::Op::amx_multiply,
            {checked_start(Access::state(sums), AmxLayout::accumulator_count),
             checked_start(Access::state(a), cast<u64>(steps) * AmxLayout::step_words),
             checked_start(Access::state(b_left), b_words), checked_start(Access::state(b_right), b_words),
             recorded(steps), recorded(accumulates)},
            ir::AmxAttributes{.b_pitch = b_pitch});
  trace.note_write();
}

}  // namespace cube
