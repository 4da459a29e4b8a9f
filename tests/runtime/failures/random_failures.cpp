// Random work with failing launches among it, against a model that knows which failures each element came from.
#include <cube/interop.hpp>
#include <functional>
#include <random>
#include <set>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

class FailureWorld {
 public:
  explicit FailureWorld(u32 seed) : random_(seed) {
    devices_.push_back(Device::open("check:sm_80"));
    if (const std::optional<Device> sibling = sibling_device(); sibling && is_cuda()) devices_.push_back(*sibling);
    for (const Device& each : devices_) {
      streams_.insert(streams_.end(), {each.default_stream(), each.new_stream()});
      for (int i = 0; i < 3; ++i) buffers_.push_back({each.zeros<u32>(length), std::make_shared<Cells>(length)});
    }
    host_.write(std::vector<u32>(length));
  }

  void act() {
    const std::size_t side = pick(2) == 0 ? 0 : pick(devices_.size()), size = 1 + pick(length / 2);
    const Stream& stream = streams_[2 * side + pick(2)];
    const Part a = part(side, size), b = part(side, size), far = part(pick(devices_.size()), size);
    const Part pinned{{{}, host_cells_}, a.begin, size};
    switch (pick(14)) {
      case 0: return copy(stream, a, far)();
      case 1: return copy(stream, far, a)();
      case 2: stream.copy(host_.slice(a.begin, a.begin + size), a.buffer); return a.assign(pinned);
      case 3: stream.copy(a.buffer, host_.slice(a.begin, a.begin + size)); return pinned.assign(a);
      case 4: a.buffer.write(std::vector<u32>(size)); return a.clear();
      case 5: buffers_[3 * side + pick(3)] = {stream.zeros<u32>(length), std::make_shared<Cells>(length)}; return;
      case 6:
        if (is_vulkan()) return;
        call_native(
            stream, [](CUstream_st*, const u32*, u32*) {}, a.buffer, b.buffer);
        return b.add(a.all(), b.all());
      case 7: return capture_or_replay(stream, side);
      case 8: return pick(4) == 0 ? sync_all() : check(a, [&] { a.buffer.download(); });
      case 9:
        if (pick(2) == 0) return check(pinned, [&] { host_.slice(a.begin, a.begin + size).values(); });
        host_.slice(a.begin, a.begin + size).write(std::vector<u32>(size));
        return pinned.clear();
      default: return launch(stream, a, b)();
    }
  }

  void check_all() {
    for (const Mirrored& each : buffers_) {
      for (std::size_t i = 0; i < length; ++i) check({each, i, 1}, [&] { each.buffer.slice(i, i + 1).download(); });
    }
    sync_all();
  }

 private:
  static constexpr std::size_t length = 8;

  using Causes = std::set<int>;
  using Cells = std::vector<Causes>;
  /// What some work does to the model, each time that it runs.
  using Effect = std::function<void()>;

  struct Mirrored {
    Buffer<u32> buffer;
    std::shared_ptr<Cells> cells;
  };

  struct Part : Mirrored {
    std::size_t begin, size;

    Causes all() const {
      Causes found;
      for (std::size_t i = 0; i < size; ++i) found.insert((*cells)[begin + i].begin(), (*cells)[begin + i].end());
      return found;
    }
    void add(Causes causes, Causes more = {}) const {
      causes.merge(more);
      for (std::size_t i = 0; i < size; ++i) (*cells)[begin + i].insert(causes.begin(), causes.end());
    }
    void assign(const Part& from) const {
      for (std::size_t i = 0; i < size; ++i) (*cells)[begin + i] = (*from.cells)[from.begin + i];
    }
    void clear() const { assign({{{}, std::make_shared<Cells>(size)}, 0, size}); }
    bool overlaps(const Part& other) const {
      return cells == other.cells && begin < other.begin + other.size && other.begin < begin + size;
    }
  };

  static bool throws(const std::function<void()>& action) {
    try {
      action();
      return false;
    } catch (const BoundsError&) {
      return true;
    }
  }

  std::size_t pick(std::size_t count) { return random_() % count; }

  Part part(std::size_t side, std::size_t size) {
    const Mirrored& whole = buffers_[3 * side + pick(3)];
    const std::size_t begin = pick(length - size + 1);
    Buffer<u32> slice = whole.buffer.slice(begin, begin + size);
    if (pick(4) == 0 && !is_vulkan())
      slice = wrap(devices_[side], native_pointer(slice), size, std::make_shared<Buffer<u32>>(slice));
    return {{slice, whole.cells}, begin, size};
  }

  static Effect copy(const Stream& stream, const Part& from, const Part& to) {
    if (from.overlaps(to)) return [] {};
    stream.copy(from.buffer, to.buffer);
    return [=] { to.assign(from); };
  }

  Effect launch(const Stream& stream, const Part& in, const Part& out) {
    static const Kernel assign{"assign", [](Array<const u32> from, Array<u32> to) {
                                 if_(unit_pos() < to.size(), [&] { to[unit_pos()] = from[unit_pos()]; });
                               }};
    const std::size_t kind = pick(5);
    if (kind == 0) {
      mark_on(stream, out.buffer, length);
      return [=, this] { out.add({*unthrown_.insert(++failures_).first}); };
    }
    if (kind == 1 || in.overlaps(out)) {
      mark_on(stream, out.buffer, 0);
      return [=] { out.size == 1 ? out.clear() : void(); };
    }
    if (kind == 2) {
      step(stream, 1, in.buffer, out.buffer);
      return [=] { out.add(in.all(), out.all()); };
    }
    stream.launch(assign, {.units = length}, in.buffer, out.buffer);
    return [=] { out.clear(), out.add(in.all()); };
  }

  void capture_or_replay(const Stream& stream, std::size_t side) {
    auto& [graph, effects] = graphs_[side];
    if (graph && pick(4) != 0) {
      stream.replay(*graph);
      for (const Effect& effect : effects) effect();
      return;
    }
    std::vector<Part> parts;
    parts.reserve(4);
    for (const std::size_t size = 1 + pick(length / 2); parts.size() < 4;) parts.push_back(part(side, size));
    std::vector<Effect> made;
    graph = stream.device().capture([&](const Stream& s) {
      made = {launch(s, parts[0], parts[1]), copy(s, parts[1], parts[2]), launch(s, parts[2], parts[3])};
    });
    effects = made;
  }

  void check(const Part& part, const std::function<void()>& read) {
    CHECK(throws(read) == !part.all().empty());
    for (const int cause : part.all()) unthrown_.erase(cause);
  }

  void sync_all() {
    bool has_thrown = false;
    for (const Device& each : devices_) has_thrown |= throws([&] { each.sync(); });
    CHECK(has_thrown == !unthrown_.empty());
    unthrown_.clear();
  }

  std::mt19937 random_;
  std::vector<Device> devices_{device()};
  std::vector<Stream> streams_;
  std::vector<Mirrored> buffers_;
  HostBuffer<u32> host_ = device().pinned<u32>(length);
  std::shared_ptr<Cells> host_cells_ = std::make_shared<Cells>(length);
  std::pair<std::optional<Graph>, std::vector<Effect>> graphs_[3];
  Causes unthrown_;
  int failures_ = 0;
};

}  // namespace

TEST_CASE("exactly the elements that came from a failed launch are refused, and each failure is thrown") {
  for (u32 seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    FailureWorld world(seed);
    for (int i = 0; i < 150; ++i) world.act();
    world.check_all();
  }
}
