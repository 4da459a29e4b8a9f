// The second translation unit of a user's program.
#include "doubling.hpp"

using namespace cube;

Kernel<void(Array<Vector<f32>>)> doubling_kernel() {
  return {"twice", [](Array<Vector<f32>> x) {
            const auto i = absolute_pos();
            if_(i < x.size(), [&] { x[i] *= 2; });
          }};
}

Device doubling_device() { return Device::open(); }
