// Lesson 9: autotuning.
//
// How many units should share one row of a matrix? One is best for a short row, and a whole cube for a long one, but
// the crossover differs from GPU to GPU. A Tuner times the candidates that you give it, and keeps its choice on disk.
// Run this twice in a terminal: only the first run tunes.
#include <cmath>
#include <cstdio>
#include <cube/autotune.hpp>
#include <string>
#include <vector>

using namespace cube;

namespace {

// Both kernels divide each row by its sum, in place.
const Kernel unit_for_each_row{"unit_for_each_row", [](Tensor<f32> m) {
                                 const auto row = absolute_pos();
                                 exit_if(row >= m.shape(0));
                                 Var<f32> sum;
                                 for (auto column : range(m.shape(1))) sum += m(row, column);
                                 for (auto column : range(m.shape(1))) m(row, column) /= sum;
                               }};

const Kernel cube_for_each_row{"cube_for_each_row", [](Tensor<f32> m) {
                                 const auto row = cube_pos();
                                 const auto own_columns = [&] {
                                   return range<usize>(unit_pos(), m.shape(1), cube_dim());
                                 };
                                 Var<f32> own;
                                 for (auto column : own_columns()) own += m(row, column);
                                 const auto sum = cube_sum(own);
                                 for (auto column : own_columns()) m(row, column) /= sum;
                               }};

using Matrix = TensorView<f32>;

Tuner<Matrix> make_normalizer() {
  // A candidate is a name, and a function that queues the whole job on the stream that it is given.
  std::vector<Tuner<Matrix>::Candidate> candidates;
  candidates.push_back({"a unit", [](const Stream& stream, const Matrix& m) {
                          stream.launch(unit_for_each_row, cover_units(m.shape(0), 64), m);
                        }});

  // No GPU has cubes of 2048 units. A candidate that cannot run is skipped, so a list may be generous.
  for (const int units : {32, 256, 2048}) {
    candidates.push_back({"a cube of " + std::to_string(units), [units](const Stream& stream, const Matrix& m) {
                            stream.launch(cube_for_each_row, Launch{.cubes = m.shape(0), .units = units}, m);
                          }});
  }

  // The candidates add in different orders, so their results agree only up to rounding.
  return {"normalize rows", candidates, {.compare = true, .relative_tolerance = 1e-4}};
}

}  // namespace

int main() try {
  const Device device = Device::open();
  const Tuner<Matrix> normalize = make_normalizer();
  std::printf("device: %s\n", device.name().c_str());

  bool is_right = true;
  // Sizes are rounded up to a power of two, so the last shape takes the choice that was made for the one before it.
  for (const auto& [rows, columns] : {std::pair{200, 4}, {4, 2000}, {3, 1500}}) {
    std::vector<f32> values(rows * columns);
    for (int i = 0; i < rows * columns; ++i) values[i] = static_cast<f32>(1 + i % columns);
    const Matrix m = device.upload(values).view({rows, columns});

    // The timed runs use a copy of `m`. Only the winner runs on `m` itself, once.
    const std::string& winner = normalize.run(device, m);
    std::printf("%3d rows of %4d: %s for each row\n", rows, columns, winner.c_str());

    const std::vector<f32> got = m.download();
    const f64 sum = columns * (columns + 1.0) / 2;
    for (int i = 0; i < rows * columns; ++i) is_right &= std::abs(got[i] * sum / values[i] - 1) < 1e-4;
  }
  std::puts(is_right ? "the results agree with the host's" : "the results are WRONG");
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "09_autotune: %s\n", error.what());
  return 1;
}
