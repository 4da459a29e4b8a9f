// A vector clock whose merges are deferred when they become expensive, as with thousands of locks.
//
// A deferred merge is a node that points to its two operands, and a query searches that graph. Searching is cheap if
// what it looks for was released a few merges ago, as the data behind a lock is. Merging is cheap if the clocks share
// most of their nodes. Neither is always so, and therefore each step of a long search pays for a step of the oldest
// deferred merge. So if searches are long, the merges catch up, at about twice the cost of never deferring them.
#pragma once

#include <algorithm>
#include <cube/devices/check/checks/vector_clock.hpp>
#include <deque>
#include <initializer_list>
#include <memory>
#include <vector>

namespace cube::detail::check {

/// A `quick` query gives up after a few steps, and then answers no.
enum class Search : bool { quick, exact };

/// The graph of one launch's deferred merges, and the account that decides when they are carried out.
class MergeGraph {
 public:
  struct Node;
  using Link = std::shared_ptr<Node>;
  using Keys = std::initializer_list<u64>;

  /// It stands for the merge of `known`, `left` and `right`. That value never changes, though its form does.
  struct Node {
    MergeGraph* graph;
    u64 latest;  // of all its times
    VectorClock known;
    Link left = {}, right = {};  // null unless it is deferred
    u64 last_walk = 0;           // that reached it
    i64 search_steps = 0;        // of all the searches that began here
  };

  /// Enough for a burst of expensive merges, as at a barrier. More would only put off deferring them.
  static constexpr i64 max_credit = 10'000;

  /// Merges are deferred while the `credit`, in steps, is negative.
  explicit MergeGraph(i64 credit) : credit_(credit) {}
  MergeGraph(const MergeGraph&) = delete;
  MergeGraph& operator=(const MergeGraph&) = delete;
  /// Unlinks the nodes first, since freeing a long chain recursively could overflow the stack.
  ~MergeGraph() {
    for (const Link& node : deferred_) node->left = node->right = nullptr;
  }

  Link merged(const Link& a, const Link& b) {
    earn(1);  // So a debt is paid off in the end, even without searches.
    Node both{this, std::max(a->latest, b->latest), {}};
    if (credit_ < 0) {
      both.left = a;
      both.right = b;
      return deferred_.emplace_back(std::make_shared<Node>(std::move(both)));
    }
    both.known = a->known;
    credit_ += free_steps - both.known.merge(b->known);
    return both.known.is_same(a->known)   ? a
           : both.known.is_same(b->known) ? b
                                          : std::make_shared<Node>(std::move(both));
  }

  /// Whether one of the keys has a time after `time`.
  bool is_past(Node& root, Keys keys, u64 time, Search search) {
    const auto later_key = [&](const Node& node) {
      return std::ranges::find_if(keys, [&](u64 key) { return time < node.known.time_of(key); });
    };
    if (later_key(root) != keys.end()) return true;
    if (root.left == nullptr) return false;

    bool is_found = false;
    i64 steps = 0;
    walk(root, time, [&](const Node& node) {
      const u64* const key = later_key(node);
      is_found = key != keys.end();
      // The next holder of a lock often asks the same, and then finds the answer here.
      if (is_found && steps > quick_steps / 2) root.known.merge({*key, node.known.time_of(*key)});
      ++steps;
      return is_found || (search == Search::quick && steps == quick_steps);
    });
    // A clock that is searched again and again, like that of a last cube, is worth one walk over the whole graph.
    root.search_steps += steps;
    if (root.search_steps > std::ssize(deferred_))
      steps += std::max<i64>(resolve(root) - free_steps * std::ssize(deferred_), 0);
    earn(std::max<i64>(steps - quick_steps, 0));
    return is_found;
  }

 private:
  /// What a merge may take without costing credit. One that adds a few keys takes about the depth of the trie.
  static constexpr i64 free_steps = 32;
  static constexpr i64 quick_steps = 32;

  /// Visits `root` and the nodes under it that have a time after `time`, nearest first, until `stops` returns true.
  template <class Stops>
  void walk(Node& root, u64 time, const Stops& stops) {
    ++walks_;
    reached_.assign(1, &root);
    for (std::size_t next = 0; next < reached_.size() && !stops(*reached_[next]); ++next) {
      for (Node* const operand : {reached_[next]->right.get(), reached_[next]->left.get()}) {
        if (operand != nullptr && operand->latest > time && std::exchange(operand->last_walk, walks_) != walks_)
          reached_.push_back(operand);
      }
    }
  }

  /// Carries out this merge, but not those under it. Returns the steps taken.
  i64 resolve(Node& root) {
    i64 steps = 0;
    VectorClock all;
    walk(root, 0, [&](const Node& node) {
      steps += all.merge(node.known);
      return false;
    });
    root.known = all;
    root.left = root.right = nullptr;
    return steps;
  }

  /// Spends the credit on the oldest merges, whose operands are resolved. So with credit left, none is deferred.
  void earn(i64 steps) {
    for (credit_ += steps; credit_ >= 0 && !deferred_.empty(); deferred_.pop_front()) {
      if (deferred_.front().use_count() > 1) credit_ += free_steps - resolve(*deferred_.front());
    }
    credit_ = std::min(credit_, max_credit);
  }

  i64 credit_;
  std::deque<Link> deferred_;  // oldest first
  u64 walks_ = 0;
  std::vector<Node*> reached_;  // by the current walk
};

/// A map from keys to times above 0, which is cheap to copy. It must not be used after its graph is gone.
class LazyClock {
 public:
  LazyClock() = default;
  /// `latest` is the latest time in `times`.
  LazyClock(MergeGraph& graph, VectorClock times, u64 latest)
      : node_(std::make_shared<MergeGraph::Node>(MergeGraph::Node{&graph, latest, std::move(times)})) {}

  bool is_empty() const { return node_ == nullptr; }

  /// Whether one of the keys has a time after `time`.
  bool is_past(MergeGraph::Keys keys, u64 time, Search search) const {
    return node_ != nullptr && time < node_->latest && node_->graph->is_past(*node_, keys, time, search);
  }

  /// Takes the later time for each key.
  void merge(const LazyClock& other) {
    if (other.node_ == nullptr || other.node_ == node_) return;
    node_ = node_ == nullptr ? other.node_ : node_->graph->merged(node_, other.node_);
  }

 private:
  MergeGraph::Link node_;
};

}  // namespace cube::detail::check
