// One call of sort or argsort on the host. It checks the arguments, and brings them to the only layout that the kernels
// take: contiguous, with the sorted axis last. Any other goes through a copy, which costs less than one pass of a sort.
#pragma once

#include <cube/ops/map.hpp>
#include <cube/ops/sort/cpu.hpp>
#include <cube/ops/sort/merge.hpp>
#include <cube/ops/sort/onesweep.hpp>
#include <cube/ops/sort/options.hpp>
#include <tuple>
#include <utility>

namespace cube::ops::detail::sorting {

/// Whether two outputs may hold the same element. Unlike `overlaps`, it lets them be columns of one matrix.
template <class A, class B>
bool may_share_elements(const TensorView<A>& a, const TensorView<B>& b) {
  if (!overlaps(a, b)) return false;
  if (sizeof(A) != sizeof(B) || Layout::unflipped(a).strides != Layout::unflipped(b).strides) return true;
  Layout both = Layout::unflipped(a);
  both.add_axis(2, (std::max(a.address(), b.address()) - std::min(a.address(), b.address())) / sizeof(A));
  return both.repeats_elements();
}

template <class T>
bool is_contiguous(const TensorView<T>& view) {
  return view.size() == 0 || Layout::with_signs(view).coalesced().strides == Shape{1};
}

class SortCall {
 public:
  SortCall(const char* name, const DeviceOrStream& on, Shape shape, const SortOptions& options)
      : name_(name), on_(on), shape_(std::move(shape)), options_(options) {
    const auto rank = static_cast<i64>(shape_.size());
    if (rank == 0) refuse(name, "the keys have no axes. Give them at least one");
    if (options.axis < -rank || options.axis >= rank) {
      refuse(name, "the keys have the shape ", shape_, ", which has no axis ", options.axis, ". Give one from ", -rank,
             " to ", rank - 1);
    }
    if (options.offsets.check && rank != 1)
      refuse(name, "the keys have the shape ", shape_, ". To sort by offsets, give them one axis");
    if (count() > max_keys) refuse(name, "the keys have the shape ", shape_, ". Give fewer than 2^31 in one call");
    const i64 axis = options.axis < 0 ? options.axis + rank : options.axis;
    for (i64 other = 0; other < rank; ++other) {
      if (other != axis) axis_last_.push_back(other);
    }
    axis_last_.push_back(axis);
  }

  u64 count() const { return element_count(shape_); }
  u64 row_length() const { return shape_[axis_last_.back()]; }

  /// An argument as a view of its own type, with the sorted axis last. A Buffer takes the shape of the keys.
  template <class Handle>
  TensorView<element_t<Handle>> input(const char* role, const Handle& handle) const {
    auto view = as_view(handle);
    if (std::is_same_v<Handle, Buffer<element_t<Handle>>> && view.size() == count()) view = view.buffer().view(shape_);
    if (view.shape() != shape_)
      refuse(name_, "the keys have the shape ", shape_, " and ", role, " ", view.shape(), ". Give both the same");
    if (count() != 0) check_devices(name_, on_, {{role, handle.device()}});
    return view.permute(axis_last_);
  }
  template <class Handle>
  TensorView<element_t<Handle>> output(const char* role, const Handle& handle) const {
    output_view(name_, handle, shape_);
    return input(role, handle);
  }

  /// The four arguments of a sort of pairs, in the same form.
  template <class Keys, class Values, class KeysOut, class ValuesOut>
  auto pairs(const Keys& keys, const Values& values, const KeysOut& sorted_keys, const ValuesOut& sorted_values) const {
    std::tuple views{input("the input of keys", keys), input("the input of values", values),
                     output("the output of keys", sorted_keys), output("the output of values", sorted_values)};
    if (may_share_elements(std::get<2>(views), std::get<3>(views)))
      refuse(name_, "the outputs of keys and of values overlap. Give each memory of its own");
    return views;
  }

  /// Where the kernels write the results of type `T` for an output: in the output itself if they can.
  template <class T, class Out>
  Buffer<raw_t<T>> destination(const TensorView<Out>& out) const {
    if constexpr (std::is_same_v<T, Out>) {
      if (is_contiguous(out)) return as_raw(out).buffer();
    }
    return on_.scratch<raw_t<T>>(count());
  }

  /// Brings the results from there to the output.
  template <class T, class Out>
  void deliver(const Buffer<raw_t<T>>& results, const TensorView<Out>& out) const {
    if constexpr (!std::is_same_v<T, Out>) {
      ops::copy(on_, results.view(out.shape()).template reinterpret<T>(), out);
    } else if (!is_contiguous(out)) {
      ops::copy(on_, results.view(out.shape()), as_raw(out));
    }
  }

  /// Where the kernels read an input. It may be exactly its `own` destination, but must not touch the `other`.
  template <class Key, class T, class Other>
  Buffer<raw_t<T>> source(const TensorView<T>& in, const Buffer<raw_t<T>>& own, const Buffer<Other>& other) const {
    const bool can_work_in_place = sizeof(Key) > 1 && in.address() == own.address();
    if (is_contiguous(in) && (can_work_in_place || !overlaps(in, as_view(own))) && !overlaps(in, as_view(other)))
      return as_raw(in).buffer();
    Buffer<raw_t<T>> copied = on_.scratch<raw_t<T>>(count());
    ops::copy(on_, as_raw(in), copied);
    return copied;
  }

  /// If `to` has values and `from` has none, they are the keys' positions.
  template <class Key, class V>
  void run(const RecordBuffers<raw_t<Key>, V>& from, const RecordBuffers<raw_t<Key>, V>& to) const {
    const SortConfig config{KeyOrder::of<Key>(options_.descending), to.values.size() != 0};
    const auto& check = options_.offsets.check;
    const Segmentation segments{count(), row_length(), check ? check(name_, on_, count()) : Buffer<u32>()};
    if (count() == 0) return;
    if (is_cpu(on_.target())) return sort_on_cpu(on_, config, segments, from, to);
    merge_short_segments(on_, config, segments, from, to);
    sweep_long_segments(on_, config, segments, max_merged_length<raw_t<Key>>(on_.target()), from, to);
  }

 private:
  const char* name_;
  DeviceOrStream on_;
  Shape shape_;
  const SortOptions& options_;
  AxisOrder axis_last_;
};

}  // namespace cube::ops::detail::sorting
