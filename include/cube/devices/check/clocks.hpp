// Which accesses happen before which, by the rules of the PTX memory model.
#pragma once

#include <cube/core/launch.hpp>
#include <cube/core/options.hpp>
#include <cube/core/target.hpp>
#include <cube/devices/check/mask.hpp>
#include <cube/devices/check/vector_clock.hpp>
#include <cube/support/span.hpp>
#include <map>
#include <vector>

namespace cube::detail::check {

/// One clock serves a launch, and ticks when a cube begins and when units synchronize. An access is named by its time
/// and its unit; as cubes run one after another, the time tells the cube. Barriers are kept as the times at which they
/// opened. Only atomics, fences and the barriers of parts of planes need vector clocks.
class Clocks {
 public:
  Clocks(u32 units, u32 plane_dim)
      : units_(units), plane_shift_(std::countr_zero(plane_dim)), plane_barriers_(divide_up(units, plane_dim)) {}

  u32 plane_of(u32 unit) const { return unit >> plane_shift_; }

  u64 now() const { return now_; }
  u64 cube_began() const { return began_.back(); }
  /// All that the cube did before this time happens before all that it does from now on.
  u64 barrier_opened() const { return barrier_; }

  /// The position of the cube that ran at `time`.
  u64 cube_at(u64 time) const {
    std::size_t low = 0;
    for (std::size_t high = began_.size(); high - low > 1;) {
      const std::size_t middle = (low + high) / 2;
      (began_[middle] <= time ? low : high) = middle;
    }
    return low;
  }

  /// Whether what `other` did at `time` happens before what `unit` does now.
  bool is_before(u64 time, u32 other, u32 unit) const {
    const u32 plane = plane_of(unit);
    if (time >= cube_began() &&
        (other == unit || time < barrier_ || (plane_of(other) == plane && time < plane_barriers_[plane]))) {
      return true;
    }
    return !views_.empty() && (has_heard(common_, time, other) || has_heard(views_[unit].known, time, other));
  }

  /// Whether it happens before what any unit of this cube does now.
  bool is_before_cube(u64 time, u32 other) const {
    return (time >= cube_began() && time < barrier_) || has_heard(common_, time, other);
  }

  void begin_cube() {
    began_.push_back(barrier_ = ++now_);
    common_ = {};
    views_.clear();
  }

  /// Units that have exited take part too, since the barrier waited for them to.
  void open_barrier() {
    barrier_ = ++now_;
    for (View& view : views_) common_.learn(std::exchange(view.known, {}));
  }

  /// `is_whole` says that `units` are all that the plane began with. One that has exited is ordered by none of these.
  void sync_plane(u32 plane, Mask units, bool is_whole) {
    ++now_;
    if (is_whole) plane_barriers_[plane] = now_;
    if (is_whole && views_.empty()) return;
    const u32 first = plane << plane_shift_;
    Knowledge joint;
    for_each_unit(units, [&](u32 u) {
      joint.learn(view_of(first + u).known);
      if (!is_whole) joint.learn({key(first + u), now_});
    });
    for_each_unit(units, [&](u32 u) { views_[first + u].known = joint; });
  }

  [[gnu::cold]] void fence(u32 unit, Order order, Scope scope) {
    View& view = view_of(unit);
    if (acquires(order)) acquire(view, view.overheard, scope);
    if (releases(order)) release(unit, view.fenced, scope);
  }

  /// An atomic reads `place`. What was released there is acquired now, or by a later fence.
  void read(const void* place, u32 unit, Order order, Scope scope) {
    if (!messages_.empty()) receive(place, unit, order, scope);
  }

  /// An atomic writes `place`. One that has read it too passes on what earlier ones released there.
  void write(const void* place, u32 unit, Order order, Scope scope) {
    if (releases(order) || !views_.empty()) send(place, unit, order, scope);
  }

  /// Any other write ends that sequence.
  void overwrite(const u8* place, u32 bytes) {
    if (!messages_.empty()) forget(place, bytes);
  }

  [[gnu::cold]] void forget(const u8* place, u64 bytes) {
    for (auto next = messages_.lower_bound(place); next != messages_.end() && next->first < place + bytes;)
      next = messages_.erase(next);
  }

 private:
  /// What has been released, for the units of one cube and for all.
  struct Message {
    Knowledge near, far;
    u64 cube = 0;  // when that cube began
  };

  struct View {
    Knowledge known;
    Message fenced;     // by its last release fence, for its relaxed atomics to carry
    Message overheard;  // by its relaxed atomics, for its next acquire fence
  };

  // After the units' keys come those of the planes, and that of the whole cube.
  static constexpr u32 first_plane_key = max_tracked_units, cube_key = 2 * max_tracked_units - 1;

  static bool acquires(Order order) { return order != Order::relaxed && order != Order::release; }
  static bool releases(Order order) { return order != Order::relaxed && order != Order::acquire; }
  static u64 key(u64 cube, u32 member) { return cube * (cube_key + 1) + member; }
  u64 key(u32 member) const { return key(began_.size() - 1, member); }

  [[gnu::cold]] View& view_of(u32 unit) {
    if (views_.empty()) views_ = std::vector<View>(units_);
    return views_[unit];
  }

  bool has_heard(const Knowledge& known, u64 time, u32 other) const {
    if (known.is_empty()) return false;
    const u64 cube = cube_at(time);
    for (const u32 member : {cube_key, first_plane_key + plane_of(other), other}) {
      if (time < known.time_of(key(cube, member))) return true;
    }
    return false;
  }

  static void acquire(View& view, const Message& message, Scope scope) {
    view.known.learn(message.near);
    if (scope != Scope::cube) view.known.learn(message.far);
  }

  [[gnu::cold]] void release(u32 unit, Message& into, Scope scope) {
    const u32 plane = plane_of(unit);
    Knowledge all = view_of(unit).known;
    all.learn(common_);
    all.learn({key(unit), ++now_});
    if (barrier_ > cube_began()) all.learn({key(cube_key), barrier_});
    if (plane_barriers_[plane] > barrier_) all.learn({key(first_plane_key + plane), plane_barriers_[plane]});
    into.near.learn(all);
    if (scope != Scope::cube) into.far.learn(all);
  }

  Message& for_this_cube(Message& message) const {
    if (std::exchange(message.cube, cube_began()) != cube_began()) message.near = {};
    return message;
  }

  [[gnu::cold]] void receive(const void* place, u32 unit, Order order, Scope scope) {
    const auto found = messages_.find(static_cast<const u8*>(place));
    if (found == messages_.end()) return;
    const Message& message = for_this_cube(found->second);
    View& view = view_of(unit);
    if (acquires(order)) return acquire(view, message, scope);
    view.overheard.near.learn(message.near);
    if (scope != Scope::cube) view.overheard.far.learn(message.far);
  }

  [[gnu::cold]] void send(const void* place, u32 unit, Order order, Scope scope) {
    const Message& fenced = view_of(unit).fenced;
    if (!releases(order) && fenced.near.is_empty()) return;
    Message& message = for_this_cube(messages_[static_cast<const u8*>(place)]);
    message.near.learn(fenced.near);
    if (scope != Scope::cube) message.far.learn(fenced.far);
    if (releases(order)) release(unit, message, scope);
  }

  u32 units_;
  int plane_shift_;
  u64 now_ = 0, barrier_ = 0;
  std::vector<u64> plane_barriers_;
  std::vector<u64> began_;   // by cube
  Knowledge common_;         // what any unit of the cube knew at its last barrier
  std::vector<View> views_;  // by unit; none until one of the cube needs its own
  std::map<const u8*, Message> messages_;
};

}  // namespace cube::detail::check
