// Seq does what std::vector does.
#include <cube/core/seq.hpp>
#include <random>
#include <string>

#include "support/kernels.hpp"

TEST_CASE("a Seq follows a std::vector through random changes") {
  // Strings that are too long to lie in place show a wrong lifetime to the sanitizers.
  const auto item = [](std::size_t k) { return std::string(20, 'x') + std::to_string(k); };
  cube::detail::Seq<std::string> seq(2, item(0));
  std::vector<std::string> model(2, item(0));
  std::mt19937 random(1);
  for (std::size_t step = 0; step < 2000; ++step) {
    const std::size_t first = random() % (model.size() + 1), count = random() % (model.size() - first + 1) % 4;
    const auto at = [&](std::size_t i) { return model.begin() + static_cast<std::ptrdiff_t>(i); };
    std::vector<std::string> items(random() % 5);
    for (std::string& made : items) made = item(random() % 1000);
    const auto is_doomed = [&](const std::string& known) { return known.ends_with(std::to_string(step % 30)); };
    switch (random() % 6) {
      case 0: seq.append(items), model.insert(model.end(), items.begin(), items.end()); break;
      case 1:
        seq.replace(first, count, items),
            model.insert(model.erase(at(first), at(first + count)), items.begin(), items.end());
        break;
      case 2: seq.resize(first + count + 2), model.resize(first + count + 2); break;
      case 3: CHECK(seq.remove_if(is_doomed) == std::erase_if(model, is_doomed)); break;
      case 4: seq = cube::detail::Seq<std::string>(seq); break;
      default:
        if (!model.empty()) seq.push_back(seq[0]), model.push_back(model[0]);
    }
    REQUIRE(std::vector(seq.begin(), seq.end()) == model);
  }
}
