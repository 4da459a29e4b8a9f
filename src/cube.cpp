// The library cube::compiled: the back half of cube, built once.
#define CUBE_DETAIL_SEAM
#include <cube/devices/registry.hpp>
