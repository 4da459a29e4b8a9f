// The baseline for build time: the shortest program that transforms a vector with Thrust.
#include <thrust/device_vector.h>
#include <thrust/functional.h>
#include <thrust/transform.h>

int main() {
  thrust::device_vector<float> x(1000, 1.0f);
  thrust::transform(x.begin(), x.end(), x.begin(), thrust::negate<float>());
  return x[0] == -1.0f ? 0 : 1;
}
