// Classifies a picture with ResNet-18. docs/convolution.md is its manual, and network.cpp the place to start.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <numeric>

#include "../llm/checkpoint.hpp"
#include "../llm/files.hpp"
#include "../picture.hpp"
#include "network.hpp"
#include "preprocess.hpp"

namespace resnet {
namespace {

using llm::fail, llm::field, llm::Json;

constexpr const char* usage = R"(Usage: resnet MODEL PICTURE [--labels FILE] [--logits] [--bench]
Prints the five likeliest classes of a PNG or a JPEG. MODEL is the folder of a ResNet-18 from timm.
  --labels FILE  a Hugging Face config.json whose id2label names the classes
  --logits       print all logits instead, one to a line
  --bench        print the network's best time of 20 runs instead)";

struct Arguments {
  std::vector<std::string> paths;
  std::string labels;
  bool wants_help = false, wants_logits = false, wants_bench = false;
};

Arguments parse(const std::vector<std::string>& words) {
  Arguments arguments;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--help") {
      arguments.wants_help = true;
    } else if (*word == "--logits") {
      arguments.wants_logits = true;
    } else if (*word == "--bench") {
      arguments.wants_bench = true;
    } else if (*word == "--labels") {
      if (++word == words.end()) fail("--labels needs a file");
      arguments.labels = *word;
    } else if (word->starts_with("--")) {
      fail("there is no option ", *word, "\n", usage);
    } else {
      arguments.paths.push_back(*word);
    }
  }
  if (!arguments.wants_help && arguments.paths.size() != 2) fail("give a model's folder and a picture\n", usage);
  if (arguments.wants_logits && arguments.wants_bench) fail("give --logits or --bench, but not both");
  return arguments;
}

struct Config {
  u32 classes;
  Preprocessing preprocessing;
};

Config read_config(const std::filesystem::path& folder) {
  return llm::read_json(folder / "config.json", [](const Json& json) {
    if (const auto name = field<std::string>(json, "architecture"); name != "resnet18")
      fail("the architecture is ", name, ". Use a resnet18, such as timm/resnet18.a1_in1k");
    const auto picture = field<Json>(json, "pretrained_cfg");
    const auto size = field<std::array<u32, 3>>(picture, "input_size");
    const Preprocessing settings{size[1], field<f64>(picture, "crop_pct"), field<std::array<f32, 3>>(picture, "mean"),
                                 field<std::array<f32, 3>>(picture, "std")};
    if (size[0] != 3 || size[1] != size[2] || size[1] == 0) fail("input_size must be that of a square RGB picture");
    if (!(settings.crop_fraction >= 0.1 && settings.crop_fraction <= 1)) fail("crop_pct must be from 0.1 to 1");
    llm::expect(picture, "interpolation", {"bicubic"});
    llm::expect(picture, "crop_mode", {"center"});
    const auto classes = field<u32>(json, "num_classes");
    if (classes == 0) fail("num_classes is 0. Use a model that has its classifier");
    return Config{classes, settings};
  });
}

/// Without a file, each is empty.
std::vector<std::string> read_labels(const std::string& path, u32 classes) {
  std::vector<std::string> labels(classes);
  if (path.empty()) return labels;
  llm::read_json(path, [&](const Json& json) {
    const auto names = field<Json>(json, "id2label");
    if (names.size() != classes) fail("it names ", names.size(), " classes, and the model has ", classes);
    for (u32 i = 0; i < classes; ++i) labels[i] = field<std::string>(names, std::to_string(i).c_str());
  });
  return labels;
}

void print_likeliest(const std::vector<f32>& logits, const std::vector<std::string>& labels) {
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return logits[a] > logits[b]; });
  f64 total = 0;
  for (const f32 logit : logits) total += std::exp(logit - logits[order[0]]);
  order.resize(std::min<std::size_t>(order.size(), 5));
  for (const std::size_t i : order)
    std::printf("%5.1f%%  class %3zu  %s\n", 100 * std::exp(logits[i] - logits[order[0]]) / total, i,
                labels[i].c_str());
}

void print_time(const Device& device, const Network& network, const Images& images) {
  const Graph graph = device.capture([&](const Stream& stream) { network.run(stream, images); });
  f64 wall = INFINITY, processor = INFINITY;
  for (int run = 0; run < 20; ++run) {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t ticks = std::clock();
    device.replay(graph);
    device.sync();
    processor = std::min(processor, 1e3 * static_cast<f64>(std::clock() - ticks) / CLOCKS_PER_SEC);
    wall = std::min(wall, std::chrono::duration<f64, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::printf("wall time %.2f ms\nprocessor time %.2f ms\n", wall, processor);
}

void classify(const Arguments& arguments) {
  const Config config = read_config(arguments.paths[0]);
  const std::vector<std::string> labels = read_labels(arguments.labels, config.classes);
  const Picture picture = load_picture(arguments.paths[1]);
  const Device device = Device::open();
  const Network network(device, llm::Checkpoint(arguments.paths[0]), config.classes);
  const Images images = preprocess(device.upload(picture.bytes).view({picture.height, picture.width, picture.channels}),
                                   config.preprocessing);
  if (arguments.wants_bench) return print_time(device, network, images);
  const std::vector<f32> logits = network.run(device.default_stream(), images).download();
  if (!arguments.wants_logits) return print_likeliest(logits, labels);
  for (const f32 logit : logits) std::printf("%.9g\n", logit);
}

}  // namespace
}  // namespace resnet

int main(int argc, char** argv) {
  try {
    const resnet::Arguments arguments = resnet::parse({argv + 1, argv + argc});
    if (arguments.wants_help) {
      std::puts(resnet::usage);
    } else {
      resnet::classify(arguments);
    }
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) llm::fail("cannot write to stdout");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "resnet: %s\n", error.what());
    return 1;
  }
}
