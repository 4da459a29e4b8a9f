// Sorts many short rows on `cpu`. Each unit takes a row, and so a lane of the vectors that go through a sorting
// network.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/common/access.hpp>
#include <cube/ops/sort/bitonic.hpp>
#include <cube/ops/sort/records.hpp>
#include <cube/ops/sort/segments.hpp>
#include <limits>

namespace cube::ops::detail::sorting {

/// Keeps the keys that their codes do not determine, which are the zeros and the NaNs, each kind in its order.
template <class K>
class TiedKeys {
 public:
  TiedKeys(const KeyOrder& order, u32 capacity) : order_(order), capacity_(capacity), keys_(capacity) {}

  void save(const Var<code_t<K>>& code, const Var<K>& key) {
    if (order_.is_float()) if_(order_.is_tied<K>(code), [&] { keys_[next_slot(saved_, code)] = key; });
  }
  Var<K> restore(const Var<code_t<K>>& code) {
    Var<K> key = order_.key<K>(code);
    if (order_.is_float()) if_(order_.is_tied<K>(code), [&] { key = keys_[next_slot(restored_, code)]; });
    return key;
  }

 private:
  struct Counts {
    Var<u32> zeros, nans;
  };

  /// Zeros fill the array from its start, and NaNs from its end.
  Var<u32> next_slot(Counts& counts, const Var<code_t<K>>& code) const {
    const Var<bool> is_zero = code == KeyOrder::zero_code<K>;
    counts.zeros += cast<u32>(is_zero);
    counts.nans += cast<u32>(!is_zero);
    return select(is_zero, counts.zeros - 1, capacity_ - counts.nans);
  }

  KeyOrder order_;
  u32 capacity_;
  LocalArray<K> keys_;
  Counts saved_, restored_;
};

/// With values, a word has the key's index in this many bits below its code, which makes the network stable.
inline constexpr u32 index_bits = 16;

/// The longest rows that fit in shared memory. A network takes n log^2 n steps, so a radix sort overtakes it soon
/// after.
template <class K, class V>
u32 max_network_length(const Target& target, const SortConfig& config, u32 rows_in_cube) {
  const u64 bytes = sizeof(K) + (config.has_values ? sizeof(V) + sizeof(u16) : 0);
  return std::min<u32>(std::bit_floor(target.max_shared_bytes() / (rows_in_cube * bytes)), 4096);
}

/// The rows of one cube, side by side in shared memory, so that each vector holds one key of every row. One unit
/// transposes them, since its scalar copies are faster than a gather and a scatter.
template <class Word, class K, class V>
class RowNetwork {
 public:
  RowNetwork(const SortConfig& config, const Var<u32>& rows, const Var<u32>& length)
      : config_(config), rows_(cube::min(rows - first_row_, cube_dim())), length_(length) {}

  void load(const InputRecords<K, V>& in) const {
    for_each_record([&](const Var<u32>& position, const Var<u32>& row, const Var<u32>& i) {
      tile_.store(slot(row, i), in.load(position, [&] { return cast<V>(i); }));
    });
    sync_cube();
  }

  void sort() const {
    if_(unit_pos() < rows_, [&] { config_.has_values ? find_origins() : sort_keys(); });
    sync_cube();
  }

  void store(const Records<K, V>& out) const {
    for_each_record([&](const Var<u32>& position, const Var<u32>& row, const Var<u32>& i) {
      out.store(position, tile_.load(slot(row, config_.has_values ? Var<u32>(origins_[slot(row, i)]) : i)));
    });
  }

 private:
  using Code = code_t<K>;

  static Var<u32> slot(const Var<u32>& row, const Var<u32>& i) { return i * cube_dim() + row; }

  template <class Visit>
  void for_each_record(const Visit& visit) const {
    if_(unit_pos() == 0, [&] {
      for (auto row : range(rows_)) {
        const Var<u32> begin = (first_row_ + row) * length_;
        for_each_batch({0, length_}, [&](const Var<u32>& first, u32 count) {
          for (u32 k = 0; k < count; ++k) visit(begin + first + k, row, first + k);
        });
      }
    });
  }

  /// Without values, only the tied keys could show that a network is not stable.
  void sort_keys() const {
    constexpr auto bias = static_cast<Code>(std::numeric_limits<Word>::min());
    TiedKeys<K> tied(config_.order, capacity_);
    for (auto i : range(length_)) {
      const Var<K> key = tile_.keys[slot(unit_pos(), i)];
      const Var<Code> code = config_.order.code(key);
      tied.save(code, key);
      words_[i] = cast<Word>(code ^ bias);
    }
    BitonicSort<Word>::sort(words_, length_);
    for (auto i : range(length_)) tile_.keys[slot(unit_pos(), i)] = tied.restore(cast<Code>(words_[i]) ^ bias);
  }

  void find_origins() const {
    for (auto i : range(length_))
      words_[i] = cast<Word>(config_.order.code<K>(tile_.keys[slot(unit_pos(), i)])) << index_bits | cast<Word>(i);
    BitonicSort<Word>::sort(words_, length_);
    for (auto i : range(length_)) origins_[slot(unit_pos(), i)] = cast<u16>(words_[i]);
  }

  SortConfig config_;
  Var<u32> first_row_ = cast<u32>(cube_pos()) * cube_dim(), rows_, length_;
  u32 capacity_ = max_network_length<K, V>(target(), config_, cube_dim());
  Records<K, V> tile_ = Records<K, V>::shared(config_, capacity_* cube_dim());
  SharedMemory<u16> origins_{config_.has_values ? capacity_ * cube_dim() : 1};  ///< the index of each sorted record
  LocalArray<Word> words_{capacity_};
};

template <class Word, class K, class V>
bool try_networks_of(const DeviceOrStream& on, const SortConfig& sort, u64 rows, u64 length,
                     const RecordBuffers<K, V>& from, const RecordBuffers<K, V>& to) {
  const auto body = [](Comptime<SortConfig> config, Var<u32> row_count, Var<u32> row_length, Array<const K> keys,
                       Array<const V> values, Array<K> sorted_keys, Array<V> sorted_values) {
    const RowNetwork<Word, K, V> network(*config, row_count, row_length);
    network.load({*config, keys, values, row_length});
    network.sort();
    network.store({*config, sorted_keys, sorted_values});
  };
  // With one vector for each word, the network's groups stay in registers.
  const u32 lanes = std::clamp<u32>(on.target().simd_bytes() / sizeof(Word), 4, 8);
  if (rows < lanes || length > max_network_length<K, V>(on.target(), sort, lanes)) return false;
  // With 64-bit indices, the compiler steps the network's eight pointers, and does not compute each one anew.
  const KernelOptions options{.bounds = Bounds::unchecked, .wide_usize = true, .fills_outputs = true};
  on.launch(cached_kernel("ops_sort_network", body, options), cover_units(rows, lanes), sort, rows, length, from.keys,
            from.values, to.keys, to.values);
  return true;
}

/// Sorts the rows and returns true, unless they are too few or too long, or a code and an index do not fit in a word.
template <class K, class V>
bool try_networks(const DeviceOrStream& on, const SortConfig& config, u64 rows, u64 length,
                  const RecordBuffers<K, V>& from, const RecordBuffers<K, V>& to) {
  const u32 bits = 8 * sizeof(K) + (config.has_values ? index_bits : 0);
  if constexpr (sizeof(K) <= 4) {
    if (bits <= 32) return try_networks_of<u32>(on, config, rows, length, from, to);
  }
  // The wide words are signed, since AVX2 cannot compare unsigned ones.
  if constexpr (sizeof(K) >= 4) return bits <= 64 && try_networks_of<i64>(on, config, rows, length, from, to);
  return false;
}

}  // namespace cube::ops::detail::sorting
