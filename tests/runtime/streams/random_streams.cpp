// Random work on random streams must give what it would give in the order of the calls.
#include <cube/interop.hpp>
#include <functional>
#include <random>

#include "support/stream_kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

class StreamWorld {
 public:
  explicit StreamWorld(u32 seed) : random_(seed) {
    if (const std::optional<Device> sibling = sibling_device()) devices_.push_back(*sibling);
    for (const Device& each : devices_) {
      streams_.push_back(each.default_stream());
      for (int i = 0; i < 2; ++i) streams_.push_back(each.new_stream());
      for (int i = 0; i < 3; ++i) buffers_.push_back(fresh(each.default_stream()));
    }
    host_.write(host_model_);
  }

  void act() {
    const std::size_t side = pick(devices_.size());
    Stream& stream = streams_[3 * side + pick(3)];
    const std::size_t size = 1 + pick(length / 2);
    const Part a = part(side, size), b = part(side, size), far = part(pick(devices_.size()), size);
    switch (pick(12)) {
      case 0: return copy(stream, a, far);
      case 1: return copy(stream, far, a);
      case 2:
        stream.copy(host_.slice(a.begin, a.begin + size), a.buffer);
        return a.set({host_model_.begin() + a.begin, host_model_.begin() + a.end});
      case 3:
        stream.copy(a.buffer, host_.slice(a.begin, a.begin + size));
        return void(std::ranges::copy(a.get(), host_model_.begin() + a.begin));
      case 4: a.set(iota<u32>(size, random_())); return a.buffer.write(a.get());
      case 5: buffers_[3 * side + pick(3)] = fresh(stream); return;
      case 6: return meddle(stream, a);
      case 7: return capture_or_replay(stream, side, a, b);
      default:
        if (!a.overlaps(b)) launch(stream, a, b)();
    }
  }

  void check_all() {
    CHECK(values_of(host_) == host_model_);
    for (const Mirrored& each : buffers_) CHECK(each.buffer.download() == *each.model);
  }

 private:
  static constexpr std::size_t length = 24;

  struct Mirrored {
    Buffer<u32> buffer;
    std::shared_ptr<std::vector<u32>> model;
  };

  struct Part : Mirrored {
    std::ptrdiff_t begin, end;

    std::vector<u32> get() const { return {model->begin() + begin, model->begin() + end}; }
    void set(const std::vector<u32>& values) const { std::ranges::copy(values, model->begin() + begin); }
    bool overlaps(const Part& other) const { return model == other.model && begin < other.end && other.begin < end; }
  };

  struct Captured {
    Graph graph;
    std::function<void()> model;
  };

  std::size_t pick(std::size_t count) { return random_() % count; }

  Mirrored fresh(const Stream& stream) {
    const auto model = std::make_shared<std::vector<u32>>(iota<u32>(length, random_()));
    return {stream.upload(*model), model};
  }

  Part part(std::size_t side, std::size_t size) {
    const Mirrored& whole = buffers_[3 * side + pick(3)];
    const auto begin = static_cast<std::ptrdiff_t>(pick(length - size + 1));
    const std::ptrdiff_t end = begin + static_cast<std::ptrdiff_t>(size);
    const Buffer<u32> slice = whole.buffer.slice(begin, end);
    if (pick(3) != 0 || is_vulkan()) return {{slice, whole.model}, begin, end};
    const Stream& on = streams_[3 * side + pick(3)];
    return {{wrap(on, native_pointer(slice), size, std::make_shared<Buffer<u32>>(slice)), whole.model}, begin, end};
  }

  /// Returns a function that does the same to the model.
  std::function<void()> launch(const Stream& stream, const Part& in, const Part& out) {
    const u32 term = random_();
    step(stream, term, in.buffer, out.buffer);
    return [=] { out.set(stepped(term, in.get(), out.get())); };
  }

  static void copy(const Stream& stream, const Part& from, const Part& to) {
    if (from.overlaps(to)) return;
    stream.copy(from.buffer, to.buffer);
    to.set(from.get());
  }

  /// None of these may change a result, but each changes what the device knows.
  void meddle(Stream& stream, const Part& some) {
    switch (pick(6)) {
      case 0: stream = stream.device().new_stream(); return;
      case 1: return stream.sync();
      case 2: return stream.wait(streams_[pick(streams_.size())].record());
      case 3: return stream.record().sync();
      case 4: CHECK(values_of(host_) == host_model_); return;
      default: CHECK(some.buffer.download() == some.get());
    }
  }

  void capture_or_replay(const Stream& stream, std::size_t side, const Part& a, const Part& b) {
    std::optional<Captured>& captured = graphs_[side];
    if (captured && pick(4) != 0) {
      stream.replay(captured->graph);
      return captured->model();
    }
    if (a.overlaps(b)) return;
    std::function<void()> there, back;
    const Graph graph =
        stream.device().capture([&](const Stream& s) { there = launch(s, a, b), back = launch(s, b, a); });
    captured = Captured{graph, [=] { there(), back(); }};
  }

  std::mt19937 random_;
  std::vector<Device> devices_{device()};
  std::vector<Stream> streams_;
  std::vector<Mirrored> buffers_;
  HostBuffer<u32> host_ = device().pinned<u32>(length);
  std::vector<u32> host_model_ = iota<u32>(length);
  std::optional<Captured> graphs_[2];
};

}  // namespace

TEST_CASE(
    "launches, copies, replays, wraps and frees on random streams and devices happen in the order of their calls") {
  for (u32 seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    StreamWorld world(seed);
    for (int i = 0; i < 150; ++i) world.act();
    world.check_all();
  }
}
