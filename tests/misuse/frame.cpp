// A correct program. `run` puts each mistake of cases.txt at one of its two marks.
#include <cube/structs.hpp>

using namespace cube;

struct Point {
  f32 x, y;
};
CUBE_STRUCT(Point, x, y);

struct InKernel {
  BOOST_HANA_DEFINE_STRUCT(InKernel, (Array<f32>, data));
};

int main() {
  const Kernel kernel{"frame", [](Array<const f32> in, Array<f32> out, Var<i32> n, Var<u32> m) {
                        Var<f32> x = in[n];
                        Vector<f32, 4> v = in[m];
                        // kernel:
                        out[0] = x + v[0];
                      }};
  Device device = Device::open();
  const Buffer<f32> floats = device.zeros<f32>(4);
  // host:
  device.launch(kernel, cover(1), floats, floats, 1, 2);
}
