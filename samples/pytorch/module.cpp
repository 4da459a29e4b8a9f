// Makes Python functions of the kernels, for float32 and float64.
#include <cube/python.hpp>

#include "gated_rms_norm.hpp"

using namespace cube;
using namespace nanobind::literals;

NB_MODULE(_kernels, m) {
  python::def(m, "forward", python::Overloads(cube_torch::forward<f32>, cube_torch::forward<f64>), "x"_a, "gate"_a,
              "weight"_a, "epsilon"_a, "y"_a);
  python::def(m, "backward", python::Overloads(cube_torch::backward<f32>, cube_torch::backward<f64>), "d_y"_a, "x"_a,
              "gate"_a, "weight"_a, "epsilon"_a, "d_x"_a, "d_gate"_a);
}
