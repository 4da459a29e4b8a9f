// The library cube::compiled: the back half of cube, built once.
#define CUBE_IMPLEMENTATION
#include <cube/devices/registry.hpp>
