// The library cube::compiled: the passes, the code generators and the devices, built once for a whole program.
#define CUBE_IMPLEMENTATION
#include <cube/cube.hpp>
