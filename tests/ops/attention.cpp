// ops::attention against a plain computation in doubles.
#include <algorithm>
#include <random>

#include "attention_case.hpp"
#include "meter.hpp"
#include "support/occurrences.hpp"
#include "support/sass.hpp"

namespace attention_tests {
namespace {

using namespace attention_cases;

/// The kernels to run, as the lanes of a processor's vectors or 0 for a GPU's. `check` looks at both kinds.
std::vector<u32> plans() {
  if (device().name() == "check") return {0, 8};
  return {device().target().simd_bytes() / 4};
}

template <class Q = f32, class KV = f16>
void check_case(const Case& c, const std::vector<u32>& kinds = plans()) {
  INFO(c.description());
  const Doubles q = random_steps(count_of(c.shape(c.heads, c.queries)), 1.0 / 32), k = c.cache(2), v = c.cache(3);
  const Doubles expected = c.expected(q, k, v);
  Shape per_query = c.shape(c.heads, c.queries);
  per_query.pop_back();
  Doubles log_sums;
  for (u64 row = 0; c.has_log_sum_exp && row < count_of(per_query); ++row)
    log_sums.push_back(c.softmax(row, q, k).log_sum_exp);
  const Placed<Q> queries(c.shape(c.heads, c.queries), c.place, q);
  const Placed<KV> keys(c.shape(c.kv_heads, c.keys), c.place, k), values(c.shape(c.kv_heads, c.keys), c.place, v);
  for (const u32 lanes : kinds) {
    CAPTURE(lanes);
    const Placed<Q> out(c.shape(c.heads, c.queries), c.place);
    const Placed<f32> log_sum_exp(per_query, c.place);
    ops::AttentionOptions options = c.options();
    if (c.has_log_sum_exp) options.log_sum_exp = log_sum_exp.view;
    ops::detail::run_attention(device(), lanes, queries.view, keys.view, values.view, out.view, options);
    // A 16-bit prefill rounds the weights too. They sum to 1, and the values are up to 2, but the errors mostly cancel.
    const bool rounds_weights = sizeof(Q) == 2 && lanes == 0 && c.queries > 16;
    check_values(out.values(), expected, sizeof(Q) == 4 ? 0 : rounding_error<Q>,
                 rounds_weights ? rounding_error<Q> : 1e-5 * std::max(1.0, c.scale.value_or(1)));
    if (c.has_log_sum_exp) check_values(log_sum_exp.values(), log_sums, 1e-6, 1e-5);
  }
}

TEST_SUITE_BEGIN("attention");

TEST_CASE("any numbers of queries and keys, causal or not") {
  for (const u64 queries : {1, 3, 17, 45}) {
    for (const u64 keys : {0, 1, 7, 70, 133})
      check_case({.heads = 6,
                  .kv_heads = 2,
                  .queries = queries,
                  .keys = keys,
                  .d = 16,
                  .causal = (keys + queries / 2) % 2 == 1});
  }
}

TEST_CASE("a long cache is split among cubes") {
  for (const u64 keys : {256, 257, 2100, 4500}) check_case({.heads = 9, .kv_heads = 3, .keys = keys, .d = 16});
}

TEST_CASE("head sizes, types and layouts") {
  for (const u64 queries : {2, 18}) {
    check_case({.heads = 2, .queries = queries, .keys = 9, .d = 1});
    check_case({.heads = 5, .queries = queries, .keys = 67, .d = 37, .causal = true, .place = Place::padded});
    check_case({.batch = {2, 3},
                .heads = 2,
                .kv_heads = 2,
                .queries = queries,
                .keys = 5,
                .place = Place::reversed,
                .has_log_sum_exp = true});
    check_case<bf16, bf16>({.heads = 4, .queries = queries, .keys = 70, .d = 80});
    check_case<f32, f32>({.heads = 3, .queries = queries, .keys = 19, .d = queries == 2 ? 512u : 256u});
  }
}

TEST_CASE("masks broadcast, and combine with causal") {
  for (const u64 queries : {3, 19}) {
    const Case base{.batch = {2}, .heads = 2, .queries = queries, .keys = 270, .has_log_sum_exp = true};
    for (const Shape& mask : {Shape{2, queries, 270}, Shape{1, 1, 270}, Shape{1, queries, 1}}) {
      Case c = base;
      c.mask = mask;
      c.causal = mask[0] == 2;
      check_case(c);
    }
  }
}

TEST_CASE("positions hide the rest of the cache") {
  const Case base{.batch = {2}, .heads = 3, .keys = 600, .d = 16};
  std::vector<u32> shuffled = iota<u32>(20, 40);
  std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(1));
  for (const auto& [queries, positions] : {std::pair<u64, std::vector<u32>>{1, {0}},
                                           {1, {599}},
                                           {1, {300, 5}},
                                           {2, {255, 256}},
                                           {20, shuffled},
                                           {17, iota<u32>(34)}}) {
    Case c = base;
    c.queries = queries;
    c.positions = positions;
    check_case(c);
  }
}

TEST_CASE("prefill on the tensor cores") {
  const auto check = [](const Case& c) { check_case<f16, f16>(c, {plans()[0]}); };
  // Several blocks of queries and of keys. In the second case, the first cube's queries see no key.
  check({.heads = 2, .queries = 140, .keys = 300, .d = 24, .causal = true, .has_log_sum_exp = true});
  check({.heads = 2, .queries = 140, .keys = 9, .d = 24, .causal = true, .has_log_sum_exp = true});
  check({.batch = {2}, .queries = 20, .keys = 400, .d = 16, .positions = iota<u32>(40, 240)});
  // The other tilings. Each would cost the other devices a compilation.
  if (!device().name().starts_with("check") || !device().target().has_mma<f16>()) return;
  check({.queries = 20, .keys = 270, .d = 16, .mask = {1, 20, 270}});
  for (const u64 d : {64, 128, 256, 512}) check({.queries = 17, .keys = d <= 128 ? 130u : 70u, .d = d});
}

TEST_CASE("scores far apart neither overflow nor vanish") {
  for (const u64 queries : {1, 17}) {
    for (const f64 scale : {50.0, -0.5, 0.0})
      check_case({.heads = 6, .kv_heads = 2, .queries = queries, .keys = 300, .d = 16, .scale = scale});
  }
}

TEST_CASE("a query whose scores all overflow to minus infinity gives NaN, and one finite score outweighs the rest") {
  const u64 keys = 300, d = 8;
  std::vector<f32> k(2 * keys * d, -1e30F), v(2 * keys * d, 1);
  std::fill_n(&k[k.size() - d], d, 0.0F);
  std::fill_n(&v[v.size() - d], d, 5.0F);
  for (const u64 queries : {1, 17}) {
    for (const u32 lanes : plans()) {
      const TensorView<f32> q = device().upload(std::vector<f32>(2 * queries * d, 1e30F)).view({2, queries, d});
      const TensorView<f32> out = device().empty<f32>(2 * queries * d).view({2, queries, d});
      ops::detail::run_attention(device(), lanes, q, device().upload(k).view({2, keys, d}),
                                 device().upload(v).view({2, keys, d}), out, {});
      const std::vector<f32> got = out.download();
      check_values({got.front(), got.back()}, {not_a_number, 5});
    }
  }
}

TEST_CASE("the vectors of other processors") {
  SKIP_UNLESS(device().name() == "check", "the check device");
  for (const u32 lanes : {4, 16}) {
    for (const u64 queries : {1, 13})
      check_case({.heads = 3, .queries = queries, .keys = 300, .d = 20, .mask = {3, 1, 300}}, {lanes});
  }
}

/// A model's layout: q is a part of each token's projections, and a row of the cache has all keys and then all values.
struct Model {
  u64 capacity;
  static constexpr u64 heads = 4, kv_heads = 2, d = 16, max_tokens = 40, width = (heads + 2 * kv_heads) * d;
  Buffer<f32> projections = device().empty<f32>(max_tokens * width), out = device().zeros<f32>(max_tokens * heads * d);
  Buffer<f16> cache = device().empty<f16>(capacity * 2 * kv_heads * d);
  Buffer<u32> positions = device().empty<u32>(max_tokens);

  /// The cache past `keys` stays uninitialized.
  explicit Model(u64 keys, u64 rows = 1000) : capacity(rows) {
    ops::normal(1, projections);
    ops::normal(2, cache.slice(0, keys * 2 * kv_heads * d));
  }

  TensorView<f32> q(u64 tokens) const { return projections.view({heads, tokens, d}, {d, width, 1}); }
  TensorView<f32> result(u64 tokens) const { return out.view({heads, tokens, d}, {d, heads * d, 1}); }
  TensorView<f16> half(u64 which, u64 keys) const {
    return cache.slice(which * kv_heads * d, cache.size()).view({kv_heads, keys, d}, {d, 2 * kv_heads * d, 1});
  }

  void place(u64 tokens, u64 keys) const { positions.slice(0, tokens).write(iota<u32>(tokens, keys - tokens)); }
  template <class On>
  void by_positions(const On& on, u64 tokens) const {
    ops::attention(on, q(tokens), half(0, capacity), half(1, capacity), result(tokens),
                   {.positions = positions.slice(0, tokens)});
  }
  void by_slices(u64 tokens, u64 keys) const {
    ops::attention(q(tokens), half(0, keys), half(1, keys), result(tokens), {.causal = true});
  }
};

TEST_CASE("a replayed graph follows the positions, and gives the bits of a call on the keys in use") {
  const Model model(700);
  for (const u64 tokens : {1, 20}) {
    const Graph graph = device().capture([&](const Stream& stream) { model.by_positions(stream, tokens); });
    for (const u64 keys : {20, 700, 300}) {
      model.by_slices(tokens, keys);
      const std::vector<f32> expected = model.out.download();
      ops::fill(0, model.result(tokens));
      model.place(tokens, keys);
      device().replay(graph);
      CHECK(model.out.download() == expected);
    }
  }
}

TEST_CASE("no length of the cache and no number of queries needs a third kernel") {
  const Model model(520);
  const Buffer<bool> mask = device().upload(std::vector<bool>(520, true));
  const auto specializations = [](const auto& call) {
    const auto all = [&] {
      for (const u64 tokens : {1, 2, 4, 5, 16, 17, 33}) call(tokens, tokens);
      for (const u64 keys : {2, 63, 64, 65, 257, 520}) call(1, keys);
    };
    return device().measure(all).size();
  };
  CHECK(specializations([&](u64 tokens, u64 keys) { model.by_slices(tokens, keys); }) == 2);
  CHECK(specializations([&](u64 tokens, u64 keys) {
          model.place(tokens, keys);
          model.by_positions(device(), tokens);
        }) == 2);
  CHECK(specializations([&](u64 tokens, u64 keys) {
          ops::attention(model.q(tokens), model.half(0, keys), model.half(1, keys), model.result(tokens),
                         {.mask = mask.slice(0, keys)});
        }) == 2);
}

TEST_CASE("the output may overlap the inputs") {
  for (const u64 queries : {1, 18}) {
    const Case c{.heads = 2, .kv_heads = 2, .queries = queries, .keys = 300, .d = 16};
    const Doubles x = c.cache(1);
    for (const bool is_shared_with_keys : {false, true}) {
      const Placed<f32> own(c.shape(2, 300), Place::dense, x), other(c.shape(2, 300), Place::dense, x);
      const TensorView<f32> q = own.view.slice(1, 0, queries), kv = is_shared_with_keys ? own.view : other.view;
      const std::vector<f32> before = q.download();
      ops::attention(q, kv, kv, q);
      const std::vector<f32> after = q.download();
      check_values({after.begin(), after.end()}, c.expected({before.begin(), before.end()}, x, x), 0, 1e-5);
    }
  }
}

TEST_CASE("a position past the cache is reported") {
  for (const u64 tokens : {1, 20}) {
    for (const u32 position : {300u, ~0u}) {
      const Model model(300, 300);
      model.place(tokens, 30);
      model.positions.slice(tokens / 2, tokens / 2 + 1).write({position});
      model.by_positions(device(), tokens);
      check_error<BoundsError>([&] { device().sync(); }, {"ops::attention: position ", "past the last of the"});
    }
  }
}

TEST_CASE("arguments that do not fit are refused") {
  const auto view = [](const Shape& shape) { return device().zeros<f32>(count_of(shape)).view(shape); };
  const auto refused = [&](const Shape& q, const Shape& k, const ops::AttentionOptions& options, const char* why) {
    check_error<LaunchError>([&] { ops::attention(view(q), view(k), view(k), view(q), options); },
                             {"ops::attention", why});
  };
  refused({2, 8}, {2, 8}, {}, "[batch..., heads, queries, head size]");
  refused({2, 1, 1, 8}, {3, 1, 1, 8}, {}, "Before the last three axes");
  refused({1, 1, 8}, {1, 1, 4}, {}, "[1, 1, 4]");
  refused({1, 1, 513}, {1, 1, 513}, {}, "up to 512");
  refused({3, 1, 8}, {2, 1, 8}, {}, "The 3 heads of q must be a multiple of the 2 of k");
  refused({3, 1, 8}, {0, 1, 8}, {}, "of the 0 of k");
  refused({1, 2, 8}, {1, 3, 8}, {.scale = not_a_number}, "the scale");
  refused({1, 2, 8}, {1, 3, 8}, {.mask = device().zeros<bool>(2)},
          "[2], which does not broadcast to the scores' [1, 2, 3]");
  refused({1, 2, 8}, {1, 3, 8}, {.positions = device().zeros<u32>(1)}, "one position for each query");
  const TensorView<f32> x = view({1, 2, 8});
  check_error<LaunchError>([&] { ops::attention(x, x, view({1, 3, 8}), x); }, {"v has [1, 3, 8]"});
  check_error<LaunchError>([&] { ops::attention(x, x, x, device().zeros<f32>(15)); }, {"the output has [15]"});
  refused({1, 2, 8}, {1, 3, 8}, {.log_sum_exp = view({3})}, "[3], but a q of [1, 2, 8] needs [1, 2]");
  refused({1, 2, 0}, {1, 3, 0}, {.log_sum_exp = view({2})}, "a head size of 1 or more");
  check_error<LaunchError>([&] { ops::attention(x, x, x, x, {.log_sum_exp = x.buffer().slice(0, 2)}); }, {"overlap"});
  check_error<LaunchError>([&] { ops::attention(Device::open("check:sm_75"), x, x, x, x); }, {"check:sm_75"});
  CHECK_NOTHROW(ops::attention(view({2, 0, 8}), x, x, view({2, 0, 8})));
}

TEST_CASE("a mean over many keys keeps its accuracy") {
  // The second half of the keys weighs three times as much as the first.
  const u64 queries = 17, keys = 8200, d = 8;
  std::vector<f32> k(keys * d), v(keys * d, 0.1F);
  for (u64 key = keys / 2; key < keys; ++key) k[key * d] = std::log(3.0F), v[key * d + 1] = 0.5;
  const Buffer<f32> out = device().empty<f32>(queries * d);
  ops::attention(device().upload(std::vector<f32>(queries * d, 1)).view({1, queries, d}),
                 device().upload(k).view({1, keys, d}), device().upload(v).view({1, keys, d}), out, {.scale = 1});
  const std::vector<f32> got = out.download();
  check_values({got[0], got[1]}, {0.1, 0.4}, 2e-5);
}

/// One sequence, with four heads for one KV head.
template <class T>
Work work_of(u64 queries, u64 keys, u64 d, const ops::AttentionOptions& options = {}) {
  return [=](const Stream& on) {
    const auto q = device().zeros<T>(4 * queries * d).view({4, queries, d});
    const auto cache = device().zeros<T>(keys * d).view({1, keys, d});
    ops::attention(on, q, cache, cache, device().empty<T>(4 * queries * d), options);
  };
}

TEST_CASE("on a GPU, it reads only the keys in use, in whole sectors and without bank conflicts") {
  SKIP_UNLESS(device().name() == "check", "the check device");
  const auto sectors = [](const Work& work) {
    const Traffic traffic = profiled_traffic(work);
    CHECK(traffic.bank_conflicts == 0);
    return static_cast<double>(traffic.sectors);
  };
  for (const u64 d : {64, 96, 128}) {
    CAPTURE(d);
    const auto of_keys = [&](u64 keys) { return static_cast<double>(2 * keys * d * sizeof(bf16)) / 32; };
    CHECK(sectors(work_of<bf16>(1, 8192, d)) < 1.1 * of_keys(8192));
    // Each head reads the keys. Then come q and the output.
    CHECK(sectors(work_of<bf16>(32, 128, d)) == 4 * of_keys(128) + of_keys(4 * 32));
  }
  for (const u64 queries : {1, 17}) {
    CAPTURE(queries);
    const double all = sectors(work_of<f32>(queries, 1024, 64));
    std::vector<bool> mask(1024);
    std::fill_n(mask.begin() + 128, 64, true);
    CHECK(sectors(work_of<f32>(queries, 1024, 64, {.positions = device().upload(std::vector<u32>(queries, 63))})) <
          all / 7);
    CHECK(sectors(work_of<f32>(queries, 1024, 64, {.mask = device().upload(mask)})) < all / 2);
  }
}

TEST_CASE("decoding spills no registers for sm_90") {
  SKIP_UNLESS(device().name() == "check", "the check device");
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  for (const u64 d : {64, 128, 256}) {
    const auto kernels = compiled_kernels(work_of<bf16>(1, 64, d, {.positions = device().zeros<u32>(1)}));
    REQUIRE(kernels.size() == 1);
    CHECK_MESSAGE(kernels[0].spilled_bytes == 0, "a head of ", d, " takes ", kernels[0].registers, " registers");
  }
}

/// The forward pass for one head. With a head of 128, which leaves it the fewest registers, the backward pass too.
Work passes_of(u64 d) {
  return [=](const Stream& on) {
    const auto tensor = [&] { return device().zeros<f16>(17 * d).view({1, 17, d}); };
    const ops::AttentionOptions options{.causal = true, .log_sum_exp = device().zeros<f32>(17)};
    const TensorView<f16> x = tensor();
    ops::attention(on, x, x, x, tensor(), options);
    if (d == 128) ops::attention_backward(on, x, x, x, x, x, tensor(), tensor(), tensor(), options);
  };
}

TEST_CASE("on the tensor cores, loads are asynchronous, nothing spills, and no banks conflict") {
  const Target target = device().target();
  SKIP_UNLESS(device().name().starts_with("check") && target.has_async_copy(), "the check device, for sm_80 or later");
  SKIP_UNLESS_INSTALLED(has_nvrtc(), "NVRTC");
  bool has_nvdisasm = true;
  for (const u64 d : {64, 128, 256}) {
    CAPTURE(d);
    CHECK(profiled_traffic(passes_of(d)).bank_conflicts == 0);
    for (const auto& kernel : compiled_kernels(passes_of(d), Target::cuda(target.architecture()))) {
      CHECK(kernel.spilled_bytes == 0);
      const std::string sass = disassemble(kernel.cubin);
      has_nvdisasm = !sass.empty();
      if (!has_nvdisasm) continue;
      CHECK(occurrences(sass, target.has_group_mma() ? " UTMALDG" : " LDGSTS") > 0);
      CHECK((occurrences(sass, " HMMA") == 0) == target.has_group_mma());
      // Where ptxas serializes wgmma, each one ends a group that is waited for.
      if (target.has_group_mma()) CHECK(occurrences(sass, " HGMMA") > 3 * occurrences(sass, ", gsb0 ;"));
    }
  }
  SKIP_UNLESS_INSTALLED(has_nvdisasm, "nvdisasm, to look at the instructions");
}

TEST_SUITE_END();

}  // namespace
}  // namespace attention_tests
