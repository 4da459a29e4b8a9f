// Adds the vulkan device to the samples, the benchmarks and the tests.
#include <cube/vulkan.hpp>
