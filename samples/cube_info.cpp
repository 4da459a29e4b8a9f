// cube-info: prints the libraries that cube finds, and each device or why it is unavailable.
#include <cstdio>
#include <cube/cube.hpp>
#include <string>

int main() {
  std::printf("%s", cube::describe_system().c_str());
  for (const std::string& name : cube::Device::names()) {
    try {
      const cube::Device device = cube::Device::open(name);
      const cube::MemoryUsage memory = device.memory_usage();
      std::printf("\n%s: %s\n  memory: %llu of %llu MiB free\n  shared memory: %u KiB for each cube\n", name.c_str(),
                  device.description().c_str(), static_cast<unsigned long long>(memory.free >> 20),
                  static_cast<unsigned long long>(memory.total >> 20), device.target().max_shared_bytes() >> 10);
    } catch (const cube::Error& error) {
      std::printf("\n%s: unavailable\n  %s\n", name.c_str(), error.what());
    }
  }
}
