// Kernels under `using namespace std`, where the standard's functions of the same names compete.
#include <sys/select.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numeric>
#include <utility>

#include "language/probe.hpp"

namespace under_using_std {

using namespace std;
using namespace cube;
using testing::Probe;

TEST_CASE("under using namespace std, device values get cube's functions and host numbers the standard's") {
  testing::probe([](Probe& p) {
    Var<f32> x = p.opaque(4.0f), y = p.opaque(-1.0f), z = p.opaque(2.0f);
    p.equal(min(x, y), -1.0f);
    p.equal(max(x + 1, y + 1), 5.0f);
    p.equal(max(p.data[0], p.data[1]), 11);
    p.equal(min(p.data[0], 3u), 3);
    p.equal(clamp(x, y, z), 2.0f);
    p.equal(clamp(x, 0.0f, 1.0f), 1.0f);
    p.equal(abs(y) + sqrt(x) + floor(z) + fma(x, y, z) + fmax(x, y), 7.0f);
    p.near(pow(x, y) + pow(z, 2) + hypot(x, 3.0f) + exp(y), 9.25 + exp(-1.0), 1e-5);
    p.equal(isnan(x), false);
    p.equal(bit_cast<u32>(x), bit_cast<u32>(4.0f));
    p.equal(bit_cast<u64>(cast<f64>(p.data[0])), bit_cast<u64>(10.0));
    p.equal(bit_cast<u64>(+Var<f64>(1)), bit_cast<u64>(1.0));
    p.equal(popcount(p.data[1]) + rotl(p.data[0], 1), popcount(11u) + rotl(10u, 1));
    p.equal(select(x > y, min(1, 2), max(1, 2)), 1);

    swap(x, y);
    swap(p.data[0], p.data[1]);
    p.equal(x - y, -5.0f);
    p.equal(p.data[0], 11);

    const vector<Var<u32>> terms = {p.data[2], p.data[3], 5};
    p.equal(accumulate(terms.begin(), terms.end(), Var<u32>()), 30);
    p.equal(exchange(z, 7), 2.0f);
    p.equal(z, 7.0f);
  });
}

}  // namespace under_using_std
