// What is known, at one point of a function, about how far one integer lies above another.
#pragma once

#include <cube/ir/hash_table.hpp>
#include <cube/support/span.hpp>
#include <limits>
#include <utility>
#include <vector>

namespace cube::ir {

class Gaps {
 public:
  /// `low + gap <= high` holds from here on, in exact arithmetic.
  void note(Value low, Value high, i64 gap) {
    const u32 id = find(low, high);
    if (gap > pairs_[id].gap) earlier_.push_back({id, std::exchange(pairs_[id].gap, gap)});
  }

  bool is_at_least(Value low, Value high, i64 gap) {
    return low == high ? gap <= 0 : !earlier_.empty() && pairs_[find(low, high)].gap >= gap;
  }

  std::size_t mark() const { return earlier_.size(); }
  void forget_since(std::size_t mark) {
    for (; earlier_.size() > mark; earlier_.pop_back()) pairs_[earlier_.back().first].gap = earlier_.back().second;
  }

 private:
  struct Pair {
    Value low, high;
    i64 gap = std::numeric_limits<i64>::min();
  };

  u32 find(Value low, Value high) {
    u32& id = table_.find(mix(mix(0, low.id), high.id),
                          [&](u32 known) { return pairs_[known].low == low && pairs_[known].high == high; });
    if (id == no_id) {
      id = static_cast<u32>(pairs_.size());
      pairs_.push_back({low, high});
    }
    return id;
  }

  HashTable table_;
  std::vector<Pair> pairs_;
  std::vector<std::pair<u32, i64>> earlier_;
};

}  // namespace cube::ir
