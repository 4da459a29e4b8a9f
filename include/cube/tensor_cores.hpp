// The tensor cores, and the asynchronous copies, barriers and clusters that feed them. It includes all of cube.
#pragma once

#include <cube/cube.hpp>
#include <cube/lang/tensor_cores/amx.hpp>
#include <cube/lang/tensor_cores/async_copy.hpp>
#include <cube/lang/tensor_cores/barriers.hpp>
#include <cube/lang/tensor_cores/clusters.hpp>
#include <cube/lang/tensor_cores/fragment.hpp>
#include <cube/lang/tensor_cores/multiply.hpp>
#include <cube/lang/tensor_cores/registers.hpp>
#include <cube/lang/tensor_cores/shared_tile.hpp>
