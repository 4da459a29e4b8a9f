// Lesson 14: a path tracer, with functions, geometry and random numbers. Its bounding volume hierarchy (BVH) is built
// on the device: the spheres are sorted along a Morton curve, and neighbours are paired, level by level.
//
//   14_path_tracer [OUT.png]   Without OUT, it only checks a small picture.
#include <bit>
#include <cstdio>
#include <cube/geometry.hpp>
#include <cube/ops/sort.hpp>
#include <cube/random.hpp>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "picture.hpp"

using namespace cube;
using V3 = Vec3<f32>;

struct Sphere {
  V3 center;
  f32 radius;
  V3 color;
  f32 roughness;  // 0 is a mirror, and 1 is matte
};
CUBE_STRUCT(Sphere, center, radius, color, roughness);

struct Box {
  V3 low, high;
};
CUBE_STRUCT(Box, low, high);

struct Ray {
  V3 origin, direction;
};
CUBE_STRUCT(Ray, origin, direction);

struct Hit {
  f32 distance = std::numeric_limits<f32>::infinity();
  u32 sphere = ~0U;
};
CUBE_STRUCT(Hit, distance, sphere);

// The tree is a binary heap: node 1 is the root, and node k has the children 2k and 2k + 1. The second half are leaves.
struct Scene {
  Buffer<Sphere> spheres;
  Buffer<u32> order;  // the sphere of each leaf
  Buffer<Box> nodes;
};
CUBE_STRUCT(Scene, spheres, order, nodes);

struct SceneInKernel {
  Array<const Sphere> spheres;
  Array<const u32> order;
  Array<const Box> nodes;
};
CUBE_STRUCT(SceneInKernel, spheres, order, nodes);

namespace {

constexpr f32 infinity = std::numeric_limits<f32>::infinity(), scene_radius = 16;

// Building the tree.

void find_codes(Array<const Sphere> spheres, Array<u32> codes) {
  const auto i = absolute_pos();
  exit_if(i >= spheres.size());
  const auto cell = cast<u32>(min((spheres[i].center / scene_radius + V3{1, 1, 1}) * 512, V3{1023, 1023, 1023}));
  Var<u32> code;
  for (int bit = 9; bit >= 0; --bit)
    code = code << 3 | (cell.x >> bit & 1) << 2 | (cell.y >> bit & 1) << 1 | (cell.z >> bit & 1);
  codes[i] = code;
}

// A leaf without a sphere gets an empty box.
void bound_leaves(Array<const Sphere> spheres, Array<const u32> order, Array<Box> leaves) {
  const auto i = absolute_pos();
  exit_if(i >= leaves.size());
  leaves[i] = Box{{infinity, infinity, infinity}, {-infinity, -infinity, -infinity}};
  if_(i < order.size(), [&] {
    const auto sphere = spheres[order[i]];
    leaves[i] = {sphere.center - V3{1, 1, 1} * sphere.radius, sphere.center + V3{1, 1, 1} * sphere.radius};
  });
}

void bound_pairs(Array<const Box> children, Array<Box> parents) {
  const auto i = absolute_pos();
  exit_if(i >= parents.size());
  const auto left = children[2 * i], right = children[2 * i + 1];
  parents[i] = {min(left.low, right.low), max(left.high, right.high)};
}

const Kernel codes_kernel{"find_codes", find_codes};
const Kernel leaves_kernel{"bound_leaves", bound_leaves};
const Kernel pairs_kernel{"bound_pairs", bound_pairs};

Scene build(const Device& device, const std::vector<Sphere>& spheres) {
  const u64 count = spheres.size(), leaves = std::bit_ceil(count);
  Scene scene{device.upload(spheres), device.empty<u32>(count), device.empty<Box>(2 * leaves)};
  const Buffer<u32> codes = device.empty<u32>(count);
  device.launch(codes_kernel, cover_units(count), scene.spheres, codes);
  ops::argsort(codes, scene.order);
  const auto level = [&](u64 size) { return scene.nodes.slice(size, 2 * size); };
  device.launch(leaves_kernel, cover_units(leaves), scene.spheres, scene.order, level(leaves));
  for (u64 size = leaves / 2; size > 0; size /= 2)
    device.launch(pairs_kernel, cover_units(size), level(2 * size), level(size));
  return scene;
}

// Tracing. Plain C++ functions are pasted into the kernel.

Var<f32> distance_to(const Var<Sphere>& sphere, const Var<Ray>& ray) {
  const auto to_center = sphere.center - ray.origin;
  const Var<f32> along = dot(to_center, ray.direction);
  const auto aside = to_center - ray.direction * along;
  const Var<f32> distance = along - sqrt(max(sphere.radius * sphere.radius - dot(aside, aside), 0));
  return select(dot(aside, aside) <= sphere.radius * sphere.radius && distance > 1e-3f, distance, infinity);
}

Var<bool> enters(const Var<Box>& box, const Var<V3>& origin, const Var<V3>& slowness, const Var<f32>& limit) {
  const auto a = (box.low - origin) * slowness, b = (box.high - origin) * slowness;
  const auto near = min(a, b), far = max(a, b);
  const Var<f32> entry = max(max(near.x, near.y), max(near.z, 0)), exit = min(min(far.x, far.y), min(far.z, limit));
  return (entry <= exit) & (box.low.x <= box.high.x);  // `&&` would be a branch.
}

// A heap needs no stack. After a subtree comes the right sibling of its lowest ancestor that is a left child.
Var<Hit> find_nearest(const SceneInKernel& scene, const Var<Ray>& ray) {
  const Var<V3> slowness = V3{1, 1, 1} / ray.direction;
  const auto first_leaf = cast<u32>(scene.nodes.size() / 2);
  Var<Hit> hit;
  Var<u32> node = 1;
  loop([&] {
    const Var<bool> is_entered = enters(scene.nodes[node], ray.origin, slowness, hit.distance);
    if_(is_entered && node >= first_leaf, [&] {
      const auto sphere = scene.order[node - first_leaf];
      const auto distance = distance_to(scene.spheres[sphere], ray);
      if_(distance < hit.distance, [&] { hit = {distance, sphere}; });
    });
    node = select(is_entered && node < first_leaf, 2 * node, (node + 1) >> countr_zero(node + 1));
    break_if(node == 1);
  });
  return hit;
}

Var<V3> follow(const SceneInKernel& scene, Var<Ray> ray, Random& random) {
  Var<V3> color = V3{1, 1, 1};
  for ([[maybe_unused]] auto bounce : range(8)) {
    const Var<Hit> hit = find_nearest(scene, ray);
    const auto height = (ray.direction.y + 1) / 2;
    return_if(hit.distance == infinity, color * (V3{1, 1, 1} * (1 - height) + V3{0.5, 0.7, 1} * height));
    const auto sphere = scene.spheres[hit.sphere];
    const auto point = ray.origin + ray.direction * hit.distance, normal = normalize(point - sphere.center);
    const auto mirrored = ray.direction - normal * (2 * dot(ray.direction, normal));
    const auto [x, y] = random.normal_pair();
    const auto scattered = normal + normalize(Var<V3>{x, y, random.normal()});
    ray = {point, normalize(mirrored * (1 - sphere.roughness) + scattered * sphere.roughness)};
    color *= sphere.color;
  }
  return V3{};
}

// As a Function, it can return from inside its device loop.
const Function light_along{"light_along", follow};

// The same code serves the host and the device. `x` and `y` count heights of the picture from its middle.
template <class Number>
auto view_direction(const Number& x, const Number& y) {
  const V3 ahead = normalize(V3{-13, -2, -3}), right = normalize(cross(ahead, V3{0, 1, 0}));
  return normalize(ahead * 2.8f + right * x - cross(right, ahead) * y);
}
constexpr V3 eye{13, 2, 3};

void render(SceneInKernel scene, Var<u32> samples, Tensor<u8> pixels, Tensor<u32> first_hits) {
  const auto x = absolute_pos_x(), y = absolute_pos_y();
  exit_if(y >= pixels.shape(0) || x >= pixels.shape(1));
  const auto ray_through = [&](const Var<f32>& dx, const Var<f32>& dy) -> Var<Ray> {
    const auto height = cast<f32>(pixels.shape(0)), width = cast<f32>(pixels.shape(1));
    return {eye,
            view_direction<Var<f32>>((cast<f32>(x) + dx - width / 2) / height, (cast<f32>(y) + dy) / height - 0.5f)};
  };
  first_hits(y, x) = find_nearest(scene, ray_through(0, 0)).sphere;

  Random random(1, y * pixels.shape(1) + x);
  Var<V3> sum;
  for ([[maybe_unused]] auto sample : range(samples)) {
    const Var<f32> dx = random.uniform(), dy = random.uniform();
    sum += light_along(scene, ray_through(dx, dy), random);
  }
  for (int k = 0; const auto& channel : {sum.x, sum.y, sum.z})
    pixels(y, x, k++) = cast<u8>(256 * sqrt(channel / cast<f32>(samples)));
}

const Kernel render_kernel{"render", render};

std::vector<Sphere> random_spheres() {
  std::vector<Sphere> spheres{{{0, -1000, 0}, 1000, {0.5, 0.5, 0.5}, 1},
                              {{-4, 1, 0}, 1, {0.7, 0.2, 0.1}, 1},
                              {{0, 1, 0}, 1, {0.9, 0.7, 0.3}, 0.25},
                              {{4, 1, 0}, 1, {0.8, 0.8, 0.8}, 0}};
  std::mt19937 random;
  const auto next = [&] { return static_cast<f32>(random() >> 8) / (1 << 24); };
  for (int x = -11; x < 11; ++x) {
    for (int z = -11; z < 11; ++z) {
      const V3 center{static_cast<f32>(x) + 0.6f * next(), 0.2, static_cast<f32>(z) + 0.6f * next()};
      const V3 color{next(), next(), next()};
      spheres.push_back({center, 0.2, color * color, next() < 0.8f ? 1 : next() / 2});
    }
  }
  return spheres;
}

// It tries every sphere.
u32 first_hit_on_host(const std::vector<Sphere>& spheres, const V3& direction) {
  Hit hit;
  for (u32 k = 0; k < spheres.size(); ++k) {
    const V3 to_center = spheres[k].center - eye;
    const f32 along = dot(to_center, direction), aside = length(to_center - direction * along);
    const f32 distance = along - std::sqrt(spheres[k].radius * spheres[k].radius - aside * aside);
    if (distance > 0 && distance < hit.distance) hit = {distance, k};
  }
  return hit.sphere;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fputs("usage: 14_path_tracer [OUT.png]\n", stderr);
    return 2;
  }
  if (argc == 2) expect_png_name(argv[1]);
  const int width = argc == 2 ? 600 : 24, height = width * 2 / 3, samples = argc == 2 ? 32 : 1;

  const Device device = Device::open();
  const std::vector<Sphere> spheres = random_spheres();
  const Buffer<u8> pixels = device.empty<u8>(3 * width * height);
  const Buffer<u32> first_hits = device.empty<u32>(width * height);
  const Scene scene = build(device, spheres);
  const std::vector<KernelStats> stats = device.measure([&] {
    device.launch(render_kernel, cover_units({width, height}, {16, 4}), scene, samples, pixels.view({height, width, 3}),
                  first_hits.view({height, width}));
  });
  const Picture picture{width, height, 3, pixels.download()};
  const double sum = std::accumulate(picture.bytes.begin(), picture.bytes.end(), 0.0);
  std::printf("traced %d x %d pixels on %s in %.1f ms, and the mean brightness is %.2f\n", width, height,
              device.name().c_str(), 1000 * stats[0].seconds, sum / (3 * width * height));

  const std::vector<u32> got = first_hits.download();
  int wrong = 0;
  for (int i = 0; i < width * height; i += 1 + width * height / 1000) {
    const int x = i % width - width / 2, y = i / width - height / 2;
    const auto side = static_cast<f32>(height);
    wrong +=
        got[i] != first_hit_on_host(spheres, view_direction(static_cast<f32>(x) / side, static_cast<f32>(y) / side));
  }
  std::printf("%d of the pixels checked see another sphere first than on the host\n", wrong);
  if (argc == 2) save_png(picture, argv[1]);
  return wrong <= 1 ? 0 : 1;  // Rounding decides a ray that only grazes a sphere.
} catch (const std::exception& error) {
  std::fprintf(stderr, "14_path_tracer: %s\n", error.what());
  return 1;
}
