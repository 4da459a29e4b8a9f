// The second translation unit of a user's program.
#include "doubling.hpp"

using namespace cube;

void double_in_place(Device& device, const Buffer<float>& values) {
  static const Kernel twice{"twice", [](Array<Vector<f32>> x) {
                              const auto i = absolute_pos();
                              if_(i < x.size(), [&] { x[i] *= 2; });
                            }};
  device.launch(twice, cover(values.size()), values);
}
