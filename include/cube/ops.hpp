// The kernel library, in the namespace cube::ops. It includes all of cube.
#pragma once

#include <cube/cube.hpp>
#include <cube/ops/attention.hpp>
#include <cube/ops/convolution.hpp>
#include <cube/ops/fft.hpp>
#include <cube/ops/gather.hpp>
#include <cube/ops/histogram.hpp>
#include <cube/ops/iota.hpp>
#include <cube/ops/linear.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/matmul.hpp>
#include <cube/ops/norm.hpp>
#include <cube/ops/pooling.hpp>
#include <cube/ops/random.hpp>
#include <cube/ops/reduce.hpp>
#include <cube/ops/reduce_by_key.hpp>
#include <cube/ops/rotary.hpp>
#include <cube/ops/sample.hpp>
#include <cube/ops/scan.hpp>
#include <cube/ops/scatter_add.hpp>
#include <cube/ops/searchsorted.hpp>
#include <cube/ops/select.hpp>
#include <cube/ops/sort.hpp>
#include <cube/ops/spmv.hpp>
#include <cube/ops/structs.hpp>
#include <cube/ops/top_k.hpp>
