// Compiles a GLSL twin with glslang, and dispatches it by hand on a logical device of its own.
#pragma once

#include <chrono>
#include <cstdlib>
#include <cube/vulkan.hpp>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace bench {

template <class Work>
double wall_seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class TwinRunner {
 public:
  using Pipeline = cube::detail::vulkan::Pipeline;

  /// The push constants of twins.comp.
  struct Parameters {
    cube::u64 buffers[3] = {};
    cube::u64 n = 0;
  };

  explicit TwinRunner(const cube::Device& device)
      : adapter_(cube::detail::vulkan::adapter_numbered(std::stoi(device.name().substr(sizeof "vulkan")))),
        stand_in_({.name = "twin", .target = device.target()}) {}

  /// `macro` selects the kernel. `seconds` gets the time that glslang took, as a process.
  std::unique_ptr<Pipeline> compile(const std::string& macro, double& seconds) {
    const std::filesystem::path output =
        std::filesystem::temp_directory_path() / cube::detail::text({"twin-", getpid()});
    setenv("TWIN_OUTPUT", output.c_str(), 1);
    const std::string command =
        "glslang --quiet --target-env vulkan1.3 bench/vulkan/twins.comp -o \"$TWIN_OUTPUT\" -D" + macro;
    seconds = wall_seconds([&] {
      if (std::system(command.c_str()) != 0)
        throw std::runtime_error("this failed: " + command);  // NOLINT(cert-env33-c)
    });
    std::vector<cube::u32> words(std::filesystem::file_size(output) / sizeof(cube::u32));
    std::ifstream(output, std::ios::binary)
        .read(reinterpret_cast<char*>(words.data()), static_cast<std::streamsize>(4 * words.size()));
    std::filesystem::remove(output);
    return std::make_unique<Pipeline>(gpu_, stand_in_, words);
  }

  template <class T>
  cube::u64 upload(const std::vector<T>& values) {
    const cube::u64 bytes = values.size() * sizeof(T), address = memory_.on_device.allocate(bytes);
    memory_.copy(nullptr, address, cube::detail::address_of(values.data()), bytes);
    return address;
  }

  template <class T>
  std::vector<T> download(cube::u64 address, std::size_t count) {
    std::vector<T> values(count);
    memory_.copy(nullptr, cube::detail::address_of(values.data()), address, count * sizeof(T));
    return values;
  }

  /// Records all the dispatches into one command buffer, each behind a barrier, and waits for them.
  void run(const Pipeline& pipeline, const cube::Dim3& cubes, Parameters parameters, int times) {
    // A larger grid is split, which takes a push constant that the twins do not have.
    if (cubes.x > adapter_.core.limits.maxComputeWorkGroupCount[0])
      throw std::runtime_error("the data is too large for one dispatch on this device");
    for (cube::u64& address : parameters.buffers) address = cube::detail::vulkan::untagged(address);
    queue_.wait(queue_.record([&](cube::detail::vulkan::Commands& commands) {
      for (int i = 0; i < times; ++i) pipeline.dispatch(commands.next(), cubes, &parameters, sizeof parameters);
    }));
  }

 private:
  const cube::detail::vulkan::Adapter& adapter_;
  const cube::ir::Function stand_in_;
  cube::detail::vulkan::VulkanBackend owner_{adapter_, 0};
  cube::detail::vulkan::Gpu gpu_{owner_, adapter_};
  cube::detail::vulkan::Queue queue_{gpu_};
  cube::detail::vulkan::Memory memory_{gpu_, queue_, 0};
};

}  // namespace bench
