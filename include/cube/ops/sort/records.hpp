// What a sort moves: keys, each with a value or without, in flat arrays of raw bits.
#pragma once

#include <cube/ops/sort/key_order.hpp>

namespace cube::ops::detail::sorting {

struct SortConfig {
  KeyOrder order;
  bool has_values;

  bool operator==(const SortConfig&) const = default;
};

/// The `V` of a sort without values. It shares its templates with the most common pairs.
using NoValue = u32;

/// Records on the host. `values` is empty if there are none.
template <class K, class V>
struct RecordBuffers {
  Buffer<K> keys;
  Buffer<V> values;

  RecordBuffers scratch_like(const DeviceOrStream& on) const {
    return {on.scratch<K>(keys.size()), values.size() == 0 ? Buffer<V>() : on.scratch<V>(values.size())};
  }
};

template <class K, class V>
struct Record {
  Var<K> key;
  Var<V> value;
};

/// Records that a kernel may read and write.
template <class K, class V>
struct Records {
  SortConfig config;
  Slice<K> keys;
  Slice<V> values;

  static Records shared(const SortConfig& config, u32 size) {
    return {config, SharedMemory<K>(size), SharedMemory<V>(config.has_values ? size : 1)};
  }

  Record<K, V> load(const Var<u32>& position) const {
    return {keys[position], config.has_values ? Var<V>(values[position]) : Var<V>()};
  }
  void store(const Var<u32>& position, const Record<K, V>& record) const {
    keys[position] = record.key;
    if (config.has_values) values[position] = record.value;
  }
};

/// The records that a launch starts from. If `values` is empty, each key's value is its position in its row. So
/// `argsort` needs no pass to write those.
template <class K, class V>
struct InputRecords {
  SortConfig config;
  Slice<const K> keys;
  Slice<const V> values;
  Var<u32> row_length;

  Record<K, V> load(const Var<u32>& position) const {
    return load(position, [&] { return cast<V>(position % row_length); });
  }
  /// For a caller that can tell the position in the row without a division.
  template <class Index>
  Record<K, V> load(const Var<u32>& position, const Index& index_in_row) const {
    if (!config.has_values) return {keys[position], 0};
    return {keys[position], select(values.size() == 0, index_in_row, values[position])};
  }
};

}  // namespace cube::ops::detail::sorting
