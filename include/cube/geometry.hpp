// Small vectors, matrices, quaternions and complex numbers, for the host, for buffers and for kernels.
#pragma once

#include <cube/complex.hpp>
#include <cube/geometry/matrices.hpp>
#include <cube/geometry/quaternions.hpp>
#include <cube/geometry/vectors.hpp>
