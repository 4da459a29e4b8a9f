// The jobs as plain loops, written without regard to vectors. This file is compiled with -O3 -march=native -ffast-math.
#include "loops.hpp"

#include <algorithm>
#include <cmath>

namespace bench::loops {

void axpy(const float* x, float* y) {
  for (int i = 0; i < count; ++i) y[i] += 0.5f * x[i];
}

void gelu(const float* x, float* y) {
  for (int i = 0; i < count; ++i) y[i] = 0.5f * x[i] * (1 + std::erf(x[i] * 0.70710678f));
}

void reduction(const float* x, float* y) {
  for (int part = 0; part < count / chunk; ++part) {
    float sum = 0;
    for (int i = 0; i < chunk; ++i) sum += x[part * chunk + i];
    y[part] = sum;
  }
}

void softmax(const float* x, float* y) {
  for (int row = 0; row < side; ++row, x += side, y += side) {
    float top = x[0], sum = 0;
    for (int j = 0; j < side; ++j) top = std::max(top, x[j]);
    for (int j = 0; j < side; ++j) sum += y[j] = std::exp(x[j] - top);
    for (int j = 0; j < side; ++j) y[j] /= sum;
  }
}

void stencil(const float* x, float* y) {
  for (int row = 1; row + 1 < side; ++row) {
    for (int i = row * side + 1; i + 1 < (row + 1) * side; ++i)
      y[i] = 0.2f * (x[i] + x[i - 1] + x[i + 1] + x[i - side] + x[i + side]);
  }
}

void box_stencil(const float* x, float* y) {
  constexpr int row = box_length, layer = box_side * box_length;
  for (int i = 1; i + 1 < box_side; ++i) {
    for (int j = 1; j + 1 < box_side; ++j) {
      for (int k = i * layer + j * row + 1; k + 1 < i * layer + (j + 1) * row; ++k)
        y[k] = 0.125f * (x[k] + x[k - 1] + x[k + 1] + x[k - row] + x[k + row] + x[k - layer] + x[k + layer]);
    }
  }
}

void particle_step(const float* x, float* y) {
  for (int i = 0; i < 3 * particles; i += 3) {
    const float a = y[i] + x[i] * 0.01f, b = y[i + 1] + x[i + 1] * 0.01f, c = y[i + 2] + x[i + 2] * 0.01f;
    const float drag = 1 / (1 + a * a + b * b + c * c);
    y[i] = a * drag, y[i + 1] = b * drag, y[i + 2] = c * drag;
  }
}

void mandelbrot(const float*, float* y) {
  for (int i = 0; i < small * small; ++i) {
    const int row = i / small;
    const float a = static_cast<float>(i % small) * (3.0f / small) - 2,
                b = static_cast<float>(row) * (3.0f / small) - 1.5f;
    float re = 0, im = 0;
    int n = 0;
    for (; n < max_iterations && re * re + im * im <= 4; ++n) {
      const float next = re * re - im * im + a;
      im = 2 * re * im + b;
      re = next;
    }
    y[i] = static_cast<float>(n);
  }
}

/// The loops are in the order that vectorizes.
void matmul(const float* x, float* y) {
  std::fill_n(y, small * small, 0.0f);
  for (int i = 0; i < small; ++i) {
    for (int k = 0; k < small; ++k) {
      const float left = x[i * small + k];
      for (int j = 0; j < small; ++j) y[i * small + j] += left * x[k * small + j];
    }
  }
}

}  // namespace bench::loops
