// The options of sort and argsort.
#pragma once

#include <cube/ops/sort/segments.hpp>
#include <functional>

namespace cube::proxy {

/// A Buffer or a TensorView of offsets of any integer type, or none. Only a call that gives some compiles their check.
struct SortOffsets {
  SortOffsets() = default;
  template <concepts::IntegerData Offsets>
  SortOffsets(const Offsets& offsets)
      : check([view = ops::detail::as_view(offsets)](const char* name, const DeviceOrStream& on, u64 keys) {
          using namespace ops::detail;
          if (view.rank() != 1 || view.size() == 0 || view.size() > sorting::max_keys) {
            refuse(name, "the offsets have the shape ", view.shape(),
                   ". Give them one axis, with one more element than there are segments, and fewer than 2^31");
          }
          check_devices(name, on, {{"the list of offsets", view.device()}});
          return sorting::check_offsets(on, view, keys);
        }) {}
  template <concepts::ScalarData Other>
  requires(!concepts::IntegerData<Other>) SortOffsets(const Other&) {
    static_assert(ops::detail::never<Other>, "cube: the offsets of a sort must be integers");
  }

  std::function<Buffer<u32>(const char* name, const DeviceOrStream& on, u64 keys)> check;
};

}  // namespace cube::proxy

namespace cube::ops {

struct SortOptions {
  /// The axis along which keys are sorted. A negative one counts from the last.
  i64 axis = -1;
  /// Puts the largest key first. Equal keys still keep their order, and NaN is still last.
  bool descending = false;
  /// For keys of one axis: those from offsets[i] up to offsets[i + 1] are sorted apart from all others.
  proxy::SortOffsets offsets = {};
};

}  // namespace cube::ops
