// A vector clock that is cheap to copy, and to merge with one that it was made from.
#pragma once

#include <bit>
#include <cube/core/types.hpp>
#include <memory>
#include <utility>

namespace cube::detail::check {

/// A time for each of some keys, as an immutable binary trie. Copies share their nodes, and a merge skips what is
/// shared. So a lock that has passed through n units costs the next one about log n steps, and not n.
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
  [[gnu::noinline]] void learn(const Knowledge& other) { root_ = merge(root_, other.root_); }

 private:
  struct Node;
  using Link = std::shared_ptr<const Node>;

  /// A leaf has no `bit`. The keys under any other node agree with its `key` above that bit, and part at it.
  struct Node {
    u64 key, bit, time;
    Link low, high;
  };

  [[gnu::cold]] static Link merge(const Link& a, const Link& b) {
    if (a == b || b == nullptr) return a;
    if (a == nullptr) return b;
    if (a->bit < b->bit) return merge(b, a);
    if (const u64 parting = std::bit_floor(a->key ^ b->key); parting > a->bit) {
      const bool is_high = (a->key & parting) != 0;
      return Link(new Node{a->key, parting, 0, is_high ? b : a, is_high ? a : b});
    }
    if (a->bit == 0) return a->time >= b->time ? a : b;
    const bool is_level = a->bit == b->bit, is_high = (b->key & a->bit) != 0;
    Link low = is_level ? merge(a->low, b->low) : is_high ? a->low : merge(a->low, b);
    Link high = is_level ? merge(a->high, b->high) : is_high ? merge(a->high, b) : a->high;
    if (low == a->low && high == a->high) return a;
    if (low == b->low && high == b->high) return b;
    return Link(new Node{a->key, a->bit, 0, std::move(low), std::move(high)});
  }

  Link root_;
};

}  // namespace cube::detail::check
