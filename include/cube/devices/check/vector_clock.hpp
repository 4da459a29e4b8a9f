// A vector clock that is cheap to copy, and to merge with one that it was made from.
#pragma once

#include <bit>
#include <cube/core/types.hpp>
#include <memory>
#include <utility>

namespace cube::detail::check {

/// A time for each of some keys, as an immutable binary trie. Copies share their nodes, and a merge skips what is
/// shared. So a lock that has passed through n units costs the next one about log n steps, and not n. Each node also
/// remembers its last merge, which does the same for tries that grow apart and meet again and again.
class Knowledge {
 public:
  Knowledge() = default;
  Knowledge(u64 key, u64 time) : root_(new Node{key, 0, time, {}, {}}) {}

  bool is_empty() const { return root_ == nullptr; }

  /// 0 for a key that it does not have.
  u64 time_of(u64 key) const {
    const Node* node = root_.get();
    while (node != nullptr && node->bit != 0) node = ((key & node->bit) != 0 ? node->high : node->low).get();
    return node != nullptr && node->key == key ? node->time : 0;
  }

  /// Takes the later time for each key.
  void learn(const Knowledge& other) { root_ = merge(root_, other.root_); }

 private:
  struct Node;
  using Link = std::shared_ptr<const Node>;

  /// A leaf has no `bit`. The keys under any other node agree with its `key` above that bit, and part at it.
  struct Node {
    u64 key, bit;
    u64 time;  // of a leaf; any other node has a serial number here
    Link low, high;

    // Its last merge was with the node of this number. That gave `merged`, or else one of the two.
    mutable u64 partner = 0;
    mutable Link merged = {};
    mutable bool has_won = false;

    /// A chain of results may be too long for recursion.
    ~Node() {
      while (merged.use_count() == 1) merged = std::exchange(merged->merged, {});
    }
  };

  static Link join(u64 key, u64 bit, Link low, Link high) {
    static thread_local u64 serial = 0;
    return Link(new Node{key, bit, ++serial, std::move(low), std::move(high)});
  }

  [[gnu::cold]] static Link merge(const Link& a, const Link& b) {
    if (a == b || b == nullptr) return a;
    if (a == nullptr) return b;
    if (a->bit < b->bit) return merge(b, a);
    if (const u64 parting = std::bit_floor(a->key ^ b->key); parting > a->bit) {
      const bool is_high = (a->key & parting) != 0;
      return join(a->key, parting, is_high ? b : a, is_high ? a : b);
    }
    if (a->bit == 0) return a->time >= b->time ? a : b;
    if (a->bit == b->bit) return merge_level(a, b);
    const bool is_high = (b->key & a->bit) != 0;
    const Link& side = is_high ? a->high : a->low;
    const Link grown = merge(side, b);
    return grown == side ? a : join(a->key, a->bit, is_high ? a->low : grown, is_high ? grown : a->high);
  }

  [[gnu::cold]] static Link merge_level(const Link& a, const Link& b) {
    if (a->partner == b->time) return a->merged != nullptr ? a->merged : a->has_won ? a : b;
    if (b->partner == a->time) return merge_level(b, a);
    const Link low = merge(a->low, b->low), high = merge(a->high, b->high);
    // Of two that are equal the older wins, so that tries which exchange all they know come to share their nodes.
    const bool is_a = low == a->low && high == a->high, is_b = low == b->low && high == b->high;
    Link result = is_a && (!is_b || a->time < b->time) ? a : is_b ? b : join(a->key, a->bit, low, high);
    b->partner = a->time, b->has_won = result == b, b->merged = is_a || is_b ? nullptr : result;
    if (is_a || is_b) a->partner = b->time, a->has_won = result == a, a->merged = nullptr;
    return result;
  }

  Link root_;
};

}  // namespace cube::detail::check
