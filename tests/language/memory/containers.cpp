// Arrays, slices, views and tensors, accessed within their bounds.
#include <array>
#include <utility>
#include <vector>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class T>
Var<T> total_of(Slice<const T> values) {
  Var<T> total;
  for (const auto i : range(values.size())) total += values[i];
  return total;
}

void count_up_in(Slice<u32> values, u32 first) {
  for (const auto i : range<u32>(values.size())) values[i] = first + i;
}

Var<u32> trace_of(Tensor<const u32> matrix) {
  Var<u32> trace;
  for (const auto i : range(min(matrix.shape(0), matrix.shape(1)))) trace += matrix(i, i);
  return trace;
}

template <class T>
Var<T> corner_of(const Tensor<const T>& matrix) {
  return matrix(matrix.shape(0) - 1, matrix.shape(1) - 1);
}

template <class T>
Var<T> last_of(Array<const T> values) {
  return values[values.size() - 1];
}

template <class T>
void clear_first(Slice<T> values) {
  values[0] = 0;
}

/// A user's class that has a container as its base.
struct Histogram : SharedMemory<u32> {
  Histogram() : SharedMemory(4) {}
};

/// A user's class whose base is a copy of a container. It initializes the container's virtual bases by default.
template <class Container>
struct Derived : Container {
  explicit Derived(const Container& container) : Container(container) {}
};

/// Whether argument-dependent lookup finds a function of `cube::detail`.
template <class X>
concept ExposesInternals = requires(const X& x) {
  evaluated(x);
};
static_assert(!ExposesInternals<Var<f32>> && !ExposesInternals<decltype(std::declval<Tensor<f32>>()[0] + 1)>);

static_assert(!std::convertible_to<Tensor<const f32>, Tensor<f32>> && !std::convertible_to<Slice<f32>, Tensor<f32>>);
static_assert(!std::default_initializable<Slice<f32>> && !std::default_initializable<Tensor<const f32>>);
static_assert(std::convertible_to<Array<f32>, Array<const f32>> && std::convertible_to<Tensor<f32>, Slice<const f32>>);
static_assert(!std::convertible_to<Array<const f32>, Slice<f32>> && !std::convertible_to<Array<f32>, Slice<f64>>);
static_assert(std::same_as<value_t<decltype(std::declval<Array<const f32>>().size())>, usize>);

}  // namespace

TEST_CASE("one helper serves every container") {
  probe([](Probe& p) {
    const SharedMemory<u32> shared(3);
    const LocalArray<u32> local(4);
    count_up_in(shared, 1);
    count_up_in(local, 100);
    count_up_in(local.slice(2, 4), 0);
    p.equal(total_of(p.data), 108);
    p.equal(total_of(shared), 6);
    p.equal(total_of(local), 202);
    p.equal(total_of(p.data.view({2, 4})), 108);
    p.equal(total_of(Array<const u32>(p.data).slice(6, 8)), 33);
    p.equal(trace_of(local.view({2, 2})), 101);
    shared.unchecked(p.opaque(1)) = local.unchecked(1) + p.data.unchecked(p.opaque<u8>(7));
    p.equal(shared[1], 118);
  });
}

TEST_CASE("a template that takes a read-only container deduces its element type from a writable one") {
  probe([](Probe& p) {
    Tensor<u32> matrix = p.data.view({2, 3});
    p.equal(corner_of(matrix), 15);
    p.equal(last_of(p.data), 17);
    matrix = p.data.slice(1, 8).view({2, 2});
    clear_first(matrix);
    const Tensor<const u32> read_only = cached(matrix, Cache::normal);
    p.equal(corner_of(read_only), 14);
    p.equal(read_only(0, 0), 0);
  });
}

TEST_CASE("a class may derive from a container") {
  probe([](Probe& p) {
    const Histogram counts;
    count_up_in(counts, 1);
    p.equal(total_of(Histogram(counts)), 10);
  });
}

TEST_CASE("a class that derives from a container may copy one into its base") {
  probe([](Probe& p) {
    p.equal(total_of(Derived<Slice<u32>>(p.data.slice(6, 8))), 33);
    p.equal(total_of(Derived<Slice<const u32>>(p.data.slice(6, 8))), 33);
    p.equal(last_of(Derived<Array<u32>>(p.data)), 17);
    p.equal(last_of(Derived<Array<const u32>>(p.data)), 17);
    p.equal(corner_of(Derived<Tensor<u32>>(p.data.view({2, 3}))), 15);
    p.equal(corner_of(Derived<Tensor<const u32>>(p.data.view({2, 3}))), 15);
  });
}

TEST_CASE("containers may be kept in a std::vector, and moved about in it") {
  probe([](Probe& p) {
    std::vector<Tensor<u32>> matrices;
    for (const int columns : {1, 2, 3}) matrices.push_back(p.data.view({2, columns}));
    matrices.erase(matrices.begin());
    std::swap(matrices[0], matrices[1]);
    p.equal(corner_of(matrices[0]), 15);
    p.equal(corner_of(matrices[1]), 13);
  });
}

TEST_CASE("an index has any integer type") {
  probe([](Probe& p) {
    p.equal(p.data[p.opaque<i8>(1)] + p.data[p.opaque<u16>(2)], 23);
    p.equal(p.data[p.opaque<i64>(3)] + p.data[p.opaque<u64>(4)], 27);
    p.equal(p.data[5LL] + p.data[std::size_t{6}] + p.data[p.data.size() - 1], 48);
    const LocalArray<u32> long_array(300);
    long_array[250] = 1;
    long_array[260] = 2;
    p.equal(long_array[p.opaque<u8>(250)], 1);
    p.equal(long_array.slice(p.opaque<u8>(250), 300)[p.opaque<u8>(10)], 2);
    p.equal(long_array.view({p.opaque<u8>(3), p.opaque<u8>(100)})(p.opaque<u8>(2), p.opaque<u8>(60)), 2);
  });
}

TEST_CASE("a slice refers to its parent's elements, between bounds that are read once") {
  probe([](Probe& p) {
    Var<u32> begin = p.opaque(2u);
    const Slice<u32> middle = p.data.slice(begin, begin + 4);
    begin = 0;
    const Slice<u32> inner = middle.slice(p.opaque<i64>(1), middle.size() - 1);
    p.equal(middle.size(), 4);
    p.equal(inner.size(), 2);
    p.equal(inner[0], 13);
    inner[1] = 0;
    p.equal(p.data[4], 0);
    p.equal(p.data.slice(8, 8).size(), 0);
    p.equal(p.data.slice(p.opaque(5), 2).size(), 0);
    p.equal(p.data.slice(6, 100)[1], 17);

    Slice<const u32> rest = p.data;
    for (int k = 0; k < 3; ++k) rest = rest.slice(1, rest.size());
    p.equal(rest[0], 13);

    Var<u32> firsts;
    for (const auto row : range(4)) {
      Slice<u32> pair = p.data;
      pair = pair.slice(2 * row, 2 * row + 2);
      firsts += pair[0];
    }
    p.equal(firsts, 10 + 12 + 0 + 16);
  });
}

TEST_CASE("a view gives a container a row-major shape") {
  probe([](Probe& p) {
    const Tensor<u32> box = p.data.view({2, p.opaque(2), 2});
    CHECK(box.rank() == 3);
    for (int axis = 0; axis < 3; ++axis) {
      p.equal(box.shape(axis), 2);
      p.equal(box.stride(axis), 4 >> axis);
      p.equal(box.stride(p.opaque(axis)), 4 >> axis);
    }
    p.equal(box(1, 0, p.opaque(1)), 15);
    box(0, 1, 1) += 100;
    p.equal(box[3], 113);

    const Tensor<u32> part = p.data.slice(2, 8).view({2, 3});
    p.equal(part(1, 0), 15);
    p.equal(part.shape(p.opaque<u64>(1)), 3);
    p.equal(part.slice(3, 6).view({3})(2), 17);
    p.equal(p.data.slice(7, 8).view({})(), 17);

    const SharedMemory<Vector<u32, 2>> pairs(6);
    pairs.view({2, 3})(1, 2) = Vector<u32, 2>{1, 2};
    pairs.view({3, 2})(2, 1)[0] = 5;
    p.lanes(pairs[5], {5, 2});
  });
}

TEST_CASE("a tensor parameter has its view's shape and strides") {
  const Kernel gather{"gather", [](Tensor<const i32> t, Array<i32> out, Array<u64> facts) {
                        Var<u32> next;
                        for (const auto i : range(t.shape(0))) {
                          for (const auto j : range(t.shape(1))) {
                            for (const auto k : range(t.shape(2))) out[next++] = t(i, j, k);
                          }
                        }
                        for (const auto axis : range(t.rank())) {
                          facts[axis] = t.shape(axis);
                          facts[3 + axis] = t.stride(axis);
                        }
                        facts[6] = cast<u64>(t[1]);
                      }};
  const TensorView<i32> view = device().upload(iota<i32>(24)).view({2, 3, 4}).permute({2, 0, 1}).slice(0, 1, 3);
  const Buffer<i32> out = device().zeros<i32>(12);
  const Buffer<u64> facts = device().zeros<u64>(7);
  device().launch(gather, one_unit, view, out, facts);
  CHECK(out.download() == std::vector<i32>{1, 5, 9, 13, 17, 21, 2, 6, 10, 14, 18, 22});
  CHECK(facts.download() == std::vector<u64>{2, 2, 3, 1, 12, 4, 2});
}

TEST_CASE("a tensor of vectors counts them in its last shape and its other strides") {
  const Kernel kernel{
      "vector_tensor", [](Tensor<Vector<f32>> t, Array<u64> facts) {
        const std::array<Var<u64>, 5> found = {vector_width(), t.shape(0), t.shape(1), t.stride(0), t.stride(1)};
        for (int k = 0; k < 5; ++k) facts[k] = found[k];
        t(1, 1) = -t(0, 1);
      }};
  const Buffer<f32> values = device().upload(iota<f32>(24));
  const Buffer<u64> facts = device().zeros<u64>(5);
  device().launch(kernel, one_unit, values.view({2, 12}).slice(1, 0, 8), facts);
  CHECK(facts.download() == std::vector<u64>{4, 2, 2, 3, 1});
  CHECK(values.slice(15, 21).download() == std::vector<f32>{15, -4, -5, -6, -7, 20});
}

TEST_CASE("each unit has its own LocalArray") {
  const auto kernel = [](Array<u32> a) {
    const LocalArray<u32> digits(5), other(5);
    for (const auto k : range(5)) {
      digits[(k + unit_pos()) % 5] = unit_pos() * 10 + k;
      other[k] = 1000;
    }
    sync_cube();
    a[unit_pos()] = digits[0] + other[unit_pos() % 5];
  };
  std::vector<u32> expected(40);
  for (u32 unit = 0; unit < 40; ++unit) expected[unit] = 1000 + unit * 10 + (5 - unit % 5) % 5;
  CHECK(run_on(std::vector<u32>(40), kernel, {}, {.cubes = {1}, .units = {40}}) == expected);
}
