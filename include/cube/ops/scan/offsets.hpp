// Checks the offsets of segments or of a sparse matrix's rows on the device, and turns them into a bit for each head.
#pragma once

#include <cube/ops/common/access.hpp>

namespace cube::ops::detail {

inline void check_offsets_shape(const char* name, const Shape& shape) {
  if (shape.size() == 1 && shape[0] != 0) return;
  refuse(name, "the offsets have the shape ", shape, ". Give them one axis, with 0 first and then each end");
}

/// Offsets must rise from 0 to `total`. If the one at `position` breaks that rule, this calls `on_failure`, and then
/// fails the launch with a BoundsError, whatever the kernel's Bounds.
template <class Offset, class OnFailure>
void check_offset(const Tensor<const Offset>& offsets, const Var<usize>& position, const Var<usize>& total,
                  const OnFailure& on_failure) {
  const Var<Offset> offset = offsets(position);
  const Var<bool> starts_late = position == 0 && offset != 0, falls = position != 0 && offset < offsets(position - 1);
  const Var<bool> ends_wrongly = position + 1 == offsets.shape(0) && offset != total;
  if_(starts_late | falls | ends_wrongly, [&] {
    on_failure();
    // Each of these checks is certain to fail, and is there to report its numbers.
    if_(starts_late, [&] { check_bounds(offset, 0, "the offsets start at {}. Give 0 as the first"); })
        .else_if(falls,
                 [&] {
                   check_bounds(position, 0,
                                "the offset at position {} is less than the one before it. Give them in rising order");
                 })
        .else_if(offset < 0 || offset > total,
                 [&] {
                   check_bounds(offset, total,
                                "the offsets end at {}, but there are {size} elements. Give that number as the last");
                 })
        .else_([&] {
          check_bounds(total, offset,
                       "there are {} elements, but the offsets end at {size}. Give the first number as the last");
        });
  });
}

/// A bit for each of `total` elements, which is set if a segment starts there.
template <class Offset>
Buffer<u32> mark_heads(const DeviceOrStream& on, const TensorView<Offset>& offsets, u64 total) {
  const auto body = [](Var<usize> count, Tensor<const Offset> starts, Array<u32> bits) {
    exit_if(absolute_pos() >= starts.shape(0));
    check_offset(starts, absolute_pos(), count, [] {});
    const auto head = cast<usize>(starts(absolute_pos()));
    if_(head < count, [&] { atomic_or(bits[head / 32], 1U << cast<u32>(head % 32)); });
  };
  Buffer<u32> bits = on.zeros<u32>(total / 32 + 1);
  on.launch(cached_kernel("ops_scan_offsets", body, {.bounds = Bounds::unchecked}), cover_units(offsets.size()), total,
            offsets, bits);
  return bits;
}

}  // namespace cube::ops::detail
