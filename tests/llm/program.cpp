// The sample as a program: its arguments, and what goes to stdout.
#include <cstdlib>
#include <iterator>

#include "reference.hpp"
#include "tokenizer.hpp"

using namespace testing;

namespace {

struct Outcome {
  int status;
  std::string output, errors;
};

Outcome run_llm(const TinyFolder& folder, const std::string& arguments) {
  REQUIRE_MESSAGE(std::getenv("LLM_PROGRAM") != nullptr, "set LLM_PROGRAM to the sample's absolute path");
  setenv("FOLDER", folder.path().c_str(), 1);
  const int status = std::system((R"(cd "$FOLDER" && "$LLM_PROGRAM" --model . )" + arguments + " >out 2>err").c_str());
  std::ifstream output(folder / "out"), errors(folder / "err");
  return {status, {std::istreambuf_iterator<char>(output), {}}, {std::istreambuf_iterator<char>(errors), {}}};
}

}  // namespace

TEST_CASE("stdout gets the greedy continuation alone, up to the limit, the context's end or an end token") {
  TinyFolder folder("llama");
  const llm::Tokenizer tokenizer(folder.path());
  ReferenceModel reference(folder);
  std::vector<llm::Token> tokens{7};
  std::vector<std::string> texts{""};  // after each number of new tokens
  while (tokens.size() < TinyFolder::context) {
    const ReferenceModel::Row logits = reference.step(tokens.back());
    tokens.push_back(static_cast<llm::Token>(std::ranges::max_element(logits) - logits.begin()));
    texts.push_back(texts.back() + tokenizer.decode(tokens.back()));
  }

  const Outcome outcome = run_llm(folder, "--prompt 7 --weights f32 --tokens 3");
  CHECK(outcome.status == 0);
  CHECK(outcome.output == texts[3]);
  CHECK(outcome.errors.find("tok/s") != std::string::npos);
  CHECK(run_llm(folder, "--prompt 7 --weights f32").output == texts.back());

  folder.config["eos_token_id"] = tokens[4];
  folder.save();
  const auto stop = std::find(tokens.begin() + 1, tokens.end(), tokens[4]) - tokens.begin();
  CHECK(run_llm(folder, "--prompt 7 --weights f32").output == texts[stop - 1]);
  CHECK(run_llm(folder, "--prompt 'ab 7' --tokenize").output == "64\n63\n7\n");
}

TEST_CASE("a bad argument fails before anything is loaded") {
  const TinyFolder folder("gpt2");
  for (const auto& [arguments, message] :
       std::map<const char*, const char*>{{"", "give --prompt"},
                                          {"--prompt ''", "no tokens"},
                                          {"--prompt 012345678901234567890123", "context holds 24"},
                                          {"--prompt a --tokens 24", "at most 23"},
                                          {"--prompt a --tokens -1", "--tokens"},
                                          {"--prompt a --tokens 024", "at most 23"},
                                          {"--prompt a --temperature 1 --seed -1", "not a whole number"},
                                          {"--prompt a --top-p 0.5", "requires --temperature"},
                                          {"--prompt a --weights q2", "--weights"},
                                          {"--prompt a --temperature nan", "--temperature"}}) {
    const Outcome outcome = run_llm(folder, arguments);
    INFO(outcome.errors);
    CHECK(outcome.status != 0);
    CHECK(outcome.output.empty());
    CHECK(outcome.errors.find(message) != std::string::npos);
    CHECK(outcome.errors.find("loading") == std::string::npos);
  }
}

TEST_CASE("files that do not belong together are refused") {
  for (const auto& [change, message] :
       std::map<const char*, const char*>{{R"({"n_layer": 1})", "only 1 layers"},
                                          {R"({"vocab_size": 60})", "has 66 tokens"},
                                          {R"({"eos_token_id": [2.5]})", "cannot be"}}) {
    TinyFolder folder("gpt2");
    folder.config.update(nlohmann::json::parse(change));
    folder.save();
    const Outcome outcome = run_llm(folder, "--prompt 7");
    INFO(outcome.errors);
    CHECK(outcome.status != 0);
    CHECK(outcome.errors.find(message) != std::string::npos);
  }
}
