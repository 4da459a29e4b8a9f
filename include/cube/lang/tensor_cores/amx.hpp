// Records a product on a processor's AMX tiles, for the kernel library. ir/intrinsics/amx.hpp has the layout of the
// operands.
#pragma once

#include <cube/ir/intrinsics/amx.hpp>
#include <cube/lang/tensor_cores/operands.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/values/variable.hpp>

namespace cube::detail {

/// Each unit that is here sets its `sums` to a product of at least one step, or adds that to them. The rows of both
/// halves of `b` are `b_pitch` words apart. The `check` device runs it too, whatever it stands in for.
inline void amx_multiply(const Slice<f32>& sums, const Slice<const u32>& a, const Slice<const u32>& b_left,
                         const Slice<const u32>& b_right, u32 b_pitch, const Var<u32>& steps, const Var<bool>& adds,
                         SourceLocation at = SourceLocation::here()) {
  namespace amx = ir::amx;
  Trace& trace = Trace::current(at);
  const Target& target = trace.signature().target;
  record::require(target.has_amx() || (!target.has_ptx() && target.simd_bytes() == 0), "amx_multiply", "AMX",
                  "has_amx()");
  const auto first_of = [&](const record::Window& window, const Var<u64>& count) {
    const ir::Value first = use(window.at(record::count(0), record::Check::on).pointer);
    if (trace.type(first).space == ir::Space::local)
      trace.fail({"amx_multiply cannot take a LocalArray. Use SharedMemory"});
    return window.guarded(first, recorded(count - 1), use(window.reach), record::Check::on);
  };
  const Var<u64> b_words = (cast<u64>(steps) * amx::pairs - 1) * b_pitch + amx::tile_side;
  trace.add(ir::Op::amx_multiply,
            {first_of(Access::window(sums), amx::sum_count),
             first_of(Access::window(a), cast<u64>(steps) * amx::step_words), first_of(Access::window(b_left), b_words),
             first_of(Access::window(b_right), b_words), recorded(steps), recorded(adds)},
            ir::AmxAttributes{.b_pitch = b_pitch});
  trace.note_write();
}

}  // namespace cube::detail
