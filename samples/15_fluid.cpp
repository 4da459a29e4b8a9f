// Lesson 15: a breaking dam, simulated with particles. Each step sorts them by the cell of a grid, so that a particle
// finds its neighbours in three short runs of memory. The forces are those of Clavet, Beaudoin and Poulin,
// "Particle-based viscoelastic fluid simulation" (2005).
//
//   15_fluid [OUT.png]   Without OUT, it only checks a few steps of a small dam.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cube/geometry.hpp>
#include <cube/ops/iota.hpp>
#include <cube/ops/searchsorted.hpp>
#include <cube/ops/sort.hpp>
#include <cube/ops/structs.hpp>
#include <numeric>
#include <vector>

#include "picture.hpp"

using namespace cube;
using V2 = Vec2<f32>;

struct alignas(16) Particle {
  V2 position, velocity;
};
CUBE_STRUCT(Particle, position, velocity);

// Cells are as wide as a particle's reach, which is the unit of length. A ring of empty cells surrounds the tank.
struct Grid {
  Buffer<Particle> particles;  // sorted by cell
  Buffer<u32> starts;          // the first particle of each cell
  u32 columns;
};
CUBE_STRUCT(Grid, particles, starts, columns);

struct GridInKernel {
  Array<const Particle> particles;
  Array<const u32> starts;
  Var<u32> columns;

  // Calls `visit` with each particle within reach, and with how close it is: 1 at the point, and 0 at the limit.
  template <class Visit>
  void for_each_near(const Var<V2>& point, const Visit& visit) const {
    const Var<Vec2<u32>> cell = cast<u32>(point);
    for (auto row : range(cell.y - 1, cell.y + 2)) {
      for (auto k : range(starts[row * columns + cell.x - 1], starts[row * columns + cell.x + 2])) {
        const Var<f32> closeness = 1 - length(particles[k].position - point);
        if_(closeness > 0, [&] { visit(k, closeness); });
      }
    }
  }
};
CUBE_STRUCT(GridInKernel, particles, starts, columns);

namespace {

// The unit of time is one step.
constexpr f32 rest_density = 3, stiffness = 0.03, repulsion = 0.03, viscosity = 0.04, gravity = 0.0004,
              wall_stiffness = 0.1;

void find_cells(Array<const Particle> particles, Var<u32> columns, Array<u32> cells) {
  const auto i = absolute_pos();
  exit_if(i >= cells.size());
  const auto cell = cast<u32>(particles[i].position);
  cells[i] = cell.y * columns + cell.x;
}

// `x` is the density, and `y` a steeper one that keeps particles from clumping.
void find_densities(GridInKernel grid, Array<V2> densities) {
  const auto i = absolute_pos();
  exit_if(i >= densities.size());
  Var<V2> sum;
  grid.for_each_near(grid.particles[i].position, [&](auto, auto closeness) {
    sum += Var<V2>{1, closeness} * (closeness * closeness);
  });
  densities[i] = sum;
}

void advance(GridInKernel grid, Array<const V2> densities, Var<V2> tank, Array<Particle> next) {
  const auto i = absolute_pos();
  exit_if(i >= next.size());
  const auto me = grid.particles[i];
  // The walls are springs. Particles that are only stopped by them would line up, and squirt along them.
  const auto away_from_walls = min(max(me.position, V2{2, 2}), tank - V2{1, 1}) - me.position;
  Var<V2> velocity = me.velocity + V2{0, gravity} + away_from_walls * wall_stiffness;
  grid.for_each_near(me.position, [&](auto k, auto closeness) {
    const auto other = grid.particles[k];
    const auto mean = (densities[i] + densities[k]) / 2;
    const auto push =
        stiffness * (mean.x - rest_density) * closeness + repulsion * (mean.y - 1) * closeness * closeness;
    velocity += (other.velocity - me.velocity) * (viscosity * closeness);
    velocity += (me.position - other.position) * (push / max(1 - closeness, 1e-3f));
  });
  const auto position = min(max(me.position + velocity, V2{1, 1}), tank);
  next[i] = {position, position - me.position};
}

// Water is bluer where it is dense, and whiter where it is fast.
void draw(GridInKernel grid, Var<f32> pitch, Tensor<u8> pixels) {
  const auto x = absolute_pos_x(), y = absolute_pos_y();
  exit_if(y >= pixels.shape(0) || x >= pixels.shape(1));
  Var<f32> density, speed;
  grid.for_each_near(Var<V2>{cast<f32>(x), cast<f32>(y)} * pitch + V2{1, 1}, [&](auto k, auto closeness) {
    density += closeness * closeness;
    speed += closeness * closeness * length(grid.particles[k].velocity);
  });
  const Var<f32> foam = min(speed / max(density, 1e-3f) * 4, 1), cover = min(density * 1.5f, 1);
  const auto water = Vec3<f32>{10, 70, 170} * (1 - foam) + Vec3<f32>{200, 235, 255} * foam;
  const auto color = Vec3<f32>{16, 18, 28} * (1 - cover) + water * cover;
  for (int k = 0; const auto& channel : {color.x, color.y, color.z}) pixels(y, x, k++) = cast<u8>(channel);
}

const Kernel cells_kernel{"find_cells", find_cells};
const Kernel densities_kernel{"find_densities", find_densities};
const Kernel advance_kernel{"advance", advance};
const Kernel draw_kernel{"draw", draw};

class Fluid {
 public:
  Fluid(const Device& device, const std::vector<Particle>& start, u32 width, u32 height)
      : grid{device.empty<Particle>(start.size()), device.empty<u32>((width + 2) * (height + 2) + 1), width + 2},
        densities(device.empty<V2>(start.size())),
        particles_(device.upload(start)),
        cells_(device.empty<u32>(start.size())),
        order_(device.empty<u32>(start.size())),
        positions_(device.empty<u32>(start.size())),
        all_cells_(device.empty<u32>(grid.starts.size())),
        tank_{static_cast<f32>(width) + 0.99f, static_cast<f32>(height) + 0.99f} {
    ops::iota(positions_);
    ops::iota(all_cells_);
  }

  void step(const Stream& on) const {
    const Launch each = cover_units(particles_.size());
    on.launch(cells_kernel, each, particles_, grid.columns, cells_);
    ops::sort(on, cells_, positions_, cells_, order_);
    ops::searchsorted(on, cells_, all_cells_, grid.starts);
    ops::gather(on, particles_, order_, grid.particles);
    on.launch(densities_kernel, each, grid, densities);
    on.launch(advance_kernel, each, grid, densities, tank_, particles_);
  }

  const Grid grid;
  const Buffer<V2> densities;

 private:
  Buffer<Particle> particles_;
  Buffer<u32> cells_, order_, positions_, all_cells_;
  V2 tank_;
};

// The rows are staggered, and the water stands against the left wall.
std::vector<Particle> dam(u32 width, u32 height) {
  std::vector<Particle> particles;
  for (u32 row = 0; row < height * 7 / 4; ++row) {
    for (u32 column = 0; column < width * 3 / 4; ++column) {
      const f32 x = 2 + 0.42f * (static_cast<f32>(column) + (row % 2 == 0 ? 0 : 0.5f));
      particles.push_back({{x, static_cast<f32>(height) - 0.38f * static_cast<f32>(row)}, {}});
    }
  }
  return particles;
}

// It compares some particles with all others.
int count_wrong_densities(const std::vector<Particle>& particles, const std::vector<V2>& densities) {
  int wrong = 0;
  for (std::size_t i = 0; i < particles.size(); i += 1 + particles.size() / 200) {
    f32 density = 0;
    for (const Particle& other : particles)
      density += std::pow(std::max(1 - length(other.position - particles[i].position), 0.0f), 2.0f);
    wrong += std::abs(density - densities[i].x) < 1e-4f ? 0 : 1;
  }
  return wrong;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fputs("usage: 15_fluid [OUT.png]\n", stderr);
    return 2;
  }
  if (argc == 2) expect_png_name(argv[1]);
  const int width = argc == 2 ? 120 : 18, height = width * 2 / 3, steps = argc == 2 ? 700 : 3, zoom = argc == 2 ? 5 : 1;

  const Device device = Device::open();
  const Fluid fluid(device, dam(width, height), width, height);
  const Graph step = device.capture([&](const Stream& on) { fluid.step(on); });
  const auto start = std::chrono::steady_clock::now();
  for (int k = 0; k < steps; ++k) device.replay(step);
  const std::vector<V2> densities = fluid.densities.download();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  std::printf("took %d steps of %zu particles on %s in %.1f ms, and the mean density is %.3f\n", steps,
              densities.size(), device.name().c_str(), time.count(),
              std::reduce(densities.begin(), densities.end()).x / static_cast<f32>(densities.size()));

  const Buffer<u8> pixels = device.empty<u8>(3 * zoom * width * zoom * height);
  device.launch(draw_kernel, cover_units({zoom * width, zoom * height}, {16, 16}), fluid.grid, 1.0 / zoom,
                pixels.view({zoom * height, zoom * width, 3}));
  const Picture picture{zoom * width, zoom * height, 3, pixels.download()};
  const int wrong = count_wrong_densities(fluid.grid.particles.download(), densities);
  std::printf("%d of the densities checked are not those of a search on the host\n", wrong);
  if (argc == 2) save_png(picture, argv[1]);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "15_fluid: %s\n", error.what());
  return 1;
}
