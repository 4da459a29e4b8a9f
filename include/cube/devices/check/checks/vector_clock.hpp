// A vector clock that is cheap to copy, and to merge with one that it was made from.
#pragma once

#include <bit>
#include <cube/core/types.hpp>
#include <memory>
#include <utility>

namespace cube::detail::check {

/// A map from keys to times, stored as a persistent Patricia trie. Copies share their nodes, and a merge skips shared
/// subtrees. So a lock that has passed through n units costs the next one about log n steps, and not n. Each node also
/// memoizes its last merge, which gives the same bound for clocks that diverge and are merged again and again.
class VectorClock {
 public:
  VectorClock() = default;
  VectorClock(u64 key, u64 time) : root_(new Node{key, 0, time, {}, {}}) {}

  bool is_empty() const { return root_ == nullptr; }
  /// Whether they share all their nodes.
  bool is_same(const VectorClock& other) const { return root_ == other.root_; }

  /// 0 for a key that is absent.
  u64 time_of(u64 key) const {
    const Node* node = root_.get();
    while (node != nullptr && node->bit != 0) node = ((key & node->bit) != 0 ? node->high : node->low).get();
    return node != nullptr && node->key == key ? node->time : 0;
  }

  /// Takes the later time for each key. Returns the number of steps that it took.
  i64 merge(const VectorClock& other) {
    i64 steps = 0;
    root_ = merged(root_, other.root_, steps);
    return steps;
  }

 private:
  struct Node;
  using Link = std::shared_ptr<const Node>;

  /// In a leaf, `bit` is 0. The keys under an inner node agree with its `key` above `bit`, and differ at `bit`.
  struct Node {
    u64 key, bit;
    u64 time;  // of a leaf; an inner node has a serial number here
    Link low, high;

    // The serial number of the node that it was last merged with. That gave `last_result`, or else one of the two.
    mutable u64 last_partner = 0;
    mutable Link last_result = {};
    mutable bool was_result = false;

    /// Frees a chain of memoized results in a loop, since recursion could overflow the stack.
    ~Node() {
      while (last_result.use_count() == 1) last_result = std::exchange(last_result->last_result, {});
    }
  };

  static Link branch(u64 key, u64 bit, Link low, Link high) {
    static thread_local u64 serial = 0;
    return Link(new Node{key, bit, ++serial, std::move(low), std::move(high)});
  }

  static Link merged(const Link& a, const Link& b, i64& steps) {
    if (a == b || b == nullptr) return a;
    if (a == nullptr) return b;
    if (a->bit < b->bit) return merged(b, a, steps);
    ++steps;
    if (const u64 differing_bit = std::bit_floor(a->key ^ b->key); differing_bit > a->bit) {
      const bool is_high = (a->key & differing_bit) != 0;
      return branch(a->key, differing_bit, is_high ? b : a, is_high ? a : b);
    }
    if (a->bit == 0) return a->time >= b->time ? a : b;
    if (a->bit == b->bit) return merged_at_same_bit(a, b, steps);
    const bool is_high = (b->key & a->bit) != 0;
    const Link& side = is_high ? a->high : a->low;
    const Link grown = merged(side, b, steps);
    return grown == side ? a : branch(a->key, a->bit, is_high ? a->low : grown, is_high ? grown : a->high);
  }

  static Link merged_at_same_bit(const Link& a, const Link& b, i64& steps) {
    if (a->last_partner == b->time) return a->last_result != nullptr ? a->last_result : a->was_result ? a : b;
    if (b->last_partner == a->time) return merged_at_same_bit(b, a, steps);
    const Link low = merged(a->low, b->low, steps), high = merged(a->high, b->high, steps);
    // Of two equal nodes the older is chosen, so that clocks which are merged both ways come to share their nodes.
    const bool is_a = low == a->low && high == a->high, is_b = low == b->low && high == b->high;
    Link result = is_a && (!is_b || a->time < b->time) ? a : is_b ? b : branch(a->key, a->bit, low, high);
    memoize(b, a, result);
    if (is_a || is_b) memoize(a, b, result);
    return result;
  }

  /// Only a new node is kept alive by the memo. A link to `node` or `partner` could form a cycle.
  static void memoize(const Link& node, const Link& partner, const Link& result) {
    node->last_partner = partner->time;
    node->was_result = result == node;
    node->last_result = result == node || result == partner ? nullptr : result;
  }

  Link root_;
};

}  // namespace cube::detail::check
