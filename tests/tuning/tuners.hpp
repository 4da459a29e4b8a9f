// Tuners whose candidates count their calls, and a cache folder for their choices.
#pragma once

#include <cube/autotune.hpp>
#include <cube/interop.hpp>
#include <cube/structs.hpp>
#include <fstream>
#include <sstream>

#include "support/kernels.hpp"
#include "support/occurrences.hpp"
#include "support/temporary_folder.hpp"

namespace testing::tuners {

using namespace cube;

using Words = Buffer<u32>;
using WordTuner = Tuner<Words>;

inline std::string text_of_file(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return contents.str();
}

/// An empty cache for this process and its children, which get the device under test.
struct TuningFolder {
  const TemporaryFolder folder;
  const ScopedVariable chosen{"CUBE_CACHE", folder.path()}, chosen_device{"CUBE_DEVICE", device().name()};
  const std::filesystem::path file = folder / "autotune.txt";

  std::string text() const { return text_of_file(file); }
  void set(const std::string& contents) const { std::ofstream(file) << contents; }
  int entries() const { return occurrences(text(), "\nend\n"); }

  /// Puts the candidates of the only entry in this order, whatever their times were.
  void rank(std::initializer_list<std::string> names) const {
    std::string contents = text();
    contents.erase(contents.find("\nran ") + 1);
    for (const std::string& name : names) contents += "ran \"" + name + "\" 1 ns\n";
    set(contents + "end\n");
  }
};

inline void double_words(const Stream& stream, const Words& x, int units = 32) {
  static const Kernel kernel{"double", [](Array<u32> a) {
                               const auto i = absolute_pos();
                               if_(i < a.size(), [&] { a[i] *= 2; });
                             }};
  stream.launch(kernel, cover_units(x.size(), units), x);
}

inline bool really_runs(const Stream& stream) {
  return detail::api::kind_of(*detail::HostAccess::contents(stream)) == detail::StreamKind::runs;
}

/// Makes candidates that double their argument, and counts what becomes of them.
struct Doublers {
  std::atomic<int> calls = 0, runs = 0;

  /// It does its work before it rejects a size that is no multiple of `multiple`.
  WordTuner::Candidate named(std::string name, std::size_t multiple = 1) {
    return {std::move(name), [this, multiple](const Stream& stream, const Words& x) {
              ++calls;
              runs += really_runs(stream);
              double_words(stream, x);
              if (x.size() % multiple != 0) throw Unsupported("the size is no multiple of " + std::to_string(multiple));
            }};
  }

  WordTuner pair(const std::string& name = "pair", const TunerOptions& options = {}) {
    return {name, {named("a"), named("b")}, options};
  }

  /// Checks that a call doubles once, and returns whether it timed anything.
  bool tunes(const WordTuner& tuner, std::size_t size, const Device& on = device()) {
    const Words x = on.upload(std::vector<u32>(size, 3));
    runs = 0;
    tuner.run(on, x);
    CHECK(x.download() == std::vector<u32>(size, 6));
    return runs > 1;
  }
};

inline const WordTuner::Candidate too_much_shared{"too much shared", [](const Stream& stream, const Words& x) {
                                                    const Kernel kernel{"greedy", [](Array<u32> a) {
                                                                          SharedMemory<u32> tile(1 << 20);
                                                                          tile[a[0]] = 1;
                                                                          a[0] = tile[a[1]];
                                                                        }};
                                                    stream.launch(kernel, one_unit, x);
                                                  }};

/// A CompileError on a GPU, and Unsupported elsewhere.
inline const WordTuner::Candidate does_not_compile{"does not compile", [](const Stream& stream, const Words& x) {
                                                     stream.launch(cuda_kernel<u32*>("broken", "not C++"), one_unit, x);
                                                   }};

enum class TunedMode { plain, fancy = 3, fancier };

struct TunedPair {
  BOOST_HANA_DEFINE_STRUCT(TunedPair, (u8, tag), (f32, weight));
};

}  // namespace testing::tuners
