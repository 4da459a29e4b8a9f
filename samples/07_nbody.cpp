// Lesson 7: your own structs, in a simulation of gravity between all pairs of bodies.
//
// A struct of plain data goes into buffers, shared memory and variables, laid out as on the host. A struct of buffers
// is passed as one argument. Each cube copies a tile of bodies to shared memory, which all of its units then read.
#include <cmath>
#include <cstdio>
#include <cube/structs.hpp>
#include <random>
#include <utility>
#include <vector>

using namespace cube;

struct Vec3 {
  f32 x, y, z;
};
CUBE_STRUCT(Vec3, x, y, z);

// With this alignment the GPU moves a whole body in one access.
struct alignas(16) Body {
  Vec3 position;
  f32 mass;
};
CUBE_STRUCT(Body, position, mass);

// The host's struct of buffers, and the kernel's parameter for it. Their members are matched by name.
struct System {
  Buffer<Body> now, next;
  Buffer<Vec3> velocities;
};
CUBE_STRUCT(System, now, next, velocities);

struct SystemInKernel {
  Array<const Body> now;
  Array<Body> next;
  Array<Vec3> velocities;
};
CUBE_STRUCT(SystemInKernel, now, next, velocities);

namespace {

// This keeps the force between close bodies finite, and makes that of a body on itself zero.
constexpr f32 softening = 0.01f;

Var<Vec3> plus_scaled(Var<Vec3> a, Var<Vec3> b, Var<f32> scale) {
  return {a.x + b.x * scale, a.y + b.y * scale, a.z + b.z * scale};
}

void step(SystemInKernel system, Var<f32> dt) {
  const auto i = absolute_pos();
  const auto count = system.now.size();
  // Units past the end do not exit, since they help to load the tiles. They get a body without mass, which exerts no
  // force.
  const auto body_at = [&](auto k) { return select(k < count, system.now[k], Body{}); };
  const auto me = body_at(i);

  SharedMemory<Body> tile(cube_dim());
  Var<Vec3> acceleration;
  for (auto first : range(0, count, cube_dim())) {
    tile[unit_pos()] = body_at(first + unit_pos());
    sync_cube();
    for (auto k : range(cube_dim()).unroll(8)) {
      const auto other = tile[k];
      const Var<Vec3> d = plus_scaled(other.position, me.position, -1);
      const auto inverse = rsqrt(d.x * d.x + d.y * d.y + d.z * d.z + softening);
      acceleration = plus_scaled(acceleration, d, other.mass * inverse * inverse * inverse);
    }
    sync_cube();
  }

  if_(i < count, [&] {
    const auto velocity = system.velocities[i] = plus_scaled(system.velocities[i], acceleration, dt);
    system.next[i] = {plus_scaled(me.position, velocity, dt), me.mass};
  });
}

const Kernel step_kernel{"nbody_step", step};

void step_on_host(std::vector<Body>& bodies, std::vector<Vec3>& velocities, f32 dt) {
  const auto add_scaled = [](Vec3& a, Vec3 b, f32 scale) {
    a = {a.x + b.x * scale, a.y + b.y * scale, a.z + b.z * scale};
  };
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    for (const Body& other : bodies) {
      Vec3 d = other.position;
      add_scaled(d, bodies[i].position, -1);
      add_scaled(velocities[i], d, dt * other.mass * std::pow(d.x * d.x + d.y * d.y + d.z * d.z + softening, -1.5f));
    }
  }
  for (std::size_t i = 0; i < bodies.size(); ++i) add_scaled(bodies[i].position, velocities[i], dt);
}

}  // namespace

int main() try {
  constexpr int count = 300, steps = 4;
  constexpr f32 dt = 0.05f;
  std::mt19937 random;
  std::uniform_real_distribution<f32> within(-1, 1);
  std::vector<Body> bodies(count);
  for (Body& body : bodies) body = {{within(random), within(random), within(random)}, (2 + within(random)) / count};

  const Device device = Device::open();
  System system{device.upload(bodies), device.empty<Body>(count), device.zeros<Vec3>(count)};
  std::vector<Vec3> velocities(count);
  for (int k = 0; k < steps; ++k) {
    device.launch(step_kernel, cover_units(count, 128), system, dt);
    std::swap(system.now, system.next);
    step_on_host(bodies, velocities, dt);
  }

  const std::vector<Body> got = system.now.download();
  int wrong = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const Vec3 a = got[i].position, b = bodies[i].position;
    const bool is_right = std::hypot(a.x - b.x, a.y - b.y, a.z - b.z) < 1e-5f && got[i].mass == bodies[i].mass;
    wrong += is_right ? 0 : 1;
  }
  std::printf("device: %s\nafter %d steps, %d of %d bodies are not where the host has them\n", device.name().c_str(),
              steps, wrong, count);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "07_nbody: %s\n", error.what());
  return 1;
}
