// The sample's readers of config.json, safetensors and tokenizer.json.
#include "checkpoint.hpp"
#include "config.hpp"
#include "text.hpp"
#include "tiny_folder.hpp"
#include "tokenizer.hpp"

using namespace llm;
using namespace testing;
using doctest::Contains;
using Tokens = std::vector<Token>;

namespace {

Json patched(Json json, const char* patch) {
  json.merge_patch(Json::parse(patch));
  return json;
}

Config config_with(const char* architecture, const char* patch) {
  const TinyFolder folder(architecture);
  write_file(folder / "config.json", patched(folder.config, patch).dump());
  return read_config(folder.path());
}

Tokenizer tokenizer_with(const char* patch, const Json& base = tiny_tokenizer()) {
  const TemporaryFolder folder;
  write_file(folder / "tokenizer.json", patched(base, patch).dump());
  return Tokenizer(folder.path());
}

/// In the manner of Llama 2, but without a step that marks the spaces.
Json sentence_pieces() {
  return R"({
    "added_tokens": [{"id": 1, "content": "<s>"}],
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true, "merges": [["▁", "a"]],
              "vocab": {"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "▁": 4, "a": 5, "▁a": 6}}})"_json;
}

constexpr Token a = 'a' - '0', b = a + 1, space = 63, ab = 64, space_a = 65, end_token = 66;

}  // namespace

TEST_CASE("a byte-level tokenizer merges by rank, within words") {
  const Tokenizer tokenizer = tokenizer_with("{}");
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.encode("ab ab   a") == Tokens{ab, space, ab, space, space, space_a});
  CHECK(tokenizer.encode("a<end> a<end") == Tokens{a, end_token, space_a, '<' - '0', 'e' - '0', 'n' - '0', 'd' - '0'});
  CHECK(tokenizer.encode("aéb") == Tokens{ab});  // Unknown bytes are dropped before merging.
  CHECK(tokenizer.decode(space_a) + tokenizer.decode(end_token) + tokenizer.decode(1000) == " a<end>");
  CHECK(tokenizer_with(R"({"model": {"merges": [["Ġ", "a"], ["a", "b"]]}})").encode(" ab") == Tokens{space_a, b});
  CHECK(tokenizer_with(R"({"model": {"merges": [], "ignore_merges": true}})").encode("ab") == Tokens{ab});
  CHECK(tokenizer_with(R"({"pre_tokenizer": {"add_prefix_space": true}})").encode("a") == Tokens{space_a});
  CHECK(
      tokenizer_with(R"({"added_tokens": [{"id": 70, "content": "1"}, {"id": 71, "content": "12"}]})").encode("1213") ==
      Tokens{71, 70, 3});
}

TEST_CASE("pre-tokenizers apply in sequence") {
  Json json = patched(tiny_tokenizer(), R"({"model": {"vocab": {"12": 67}, "merges": ["a b", "1 2"]}})");
  const auto encode_after = [&](const char* step) {
    json["pre_tokenizer"] = {{"type", "Sequence"},
                             {"pretokenizers", {Json::parse(step), tiny_tokenizer()["pre_tokenizer"]}}};
    return tokenizer_with("{}", json).encode("ab12");
  };
  CHECK(encode_after(R"({"type": "Digits", "individual_digits": false})") == Tokens{ab, 67});
  CHECK(encode_after(R"({"type": "Digits", "individual_digits": true})") == Tokens{ab, 1, 2});
  CHECK(encode_after(R"({"type": "Split", "pattern": {"Regex": "\\p{L}"}})") == Tokens{a, b, 67});
}

TEST_CASE("a tokenizer in the manner of Llama 2 marks spaces and falls back on bytes") {
  const Tokenizer older = tokenizer_with(R"({"normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})",
                                         sentence_pieces());
  const Tokenizer newer = tokenizer_with(
      R"({"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "first", "split": false}})", sentence_pieces());
  CHECK(older.encode("a é漢字<s>a") == Tokens{1, 6, 4, 2, 3, 0, 1, 6});
  CHECK(newer.encode("a é漢字<s>a") == Tokens{1, 6, 4, 2, 3, 0, 1, 5});
  CHECK(newer.encode("") == Tokens{1});
  CHECK(newer.decode(6) + newer.decode(2) + newer.decode(3) == " aé");
}

TEST_CASE("what a tokenizer cannot do is refused") {
  for (const auto& [patch, message] : std::map<const char*, const char*>{
           {R"({"normalizer": {"type": "NFC"}})", "tokenizer.json: the normalizer \"NFC\""},
           {R"({"pre_tokenizer": {"type": "Whitespace"}})", "\"Whitespace\" is not supported"},
           {R"({"pre_tokenizer": {"type": "Split", "behavior": "Removed"}})", "behavior is \"Removed\""},
           {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})", "the pattern ("},
           {R"({"post_processor": {"type": "BertProcessing"}})", "\"BertProcessing\" is not supported"},
           {R"({"decoder": {"type": "WordPiece"}})", "\"WordPiece\" is not supported"},
           {R"({"model": {"type": "Unigram"}})", "type is \"Unigram\""},
           {R"({"model": {"dropout": 0.1}})", "dropout is 0.1"},
           {R"({"model": {"merges": ["b a"]}})", "\"ba\" is used"},
           {R"({"model": {"vocab": {"z": -1}}})", "the number -1"},
           {R"({"added_tokens": [{"id": 66, "content": "<end>", "lstrip": true}]})", "lstrip is true"}})
    CHECK_THROWS_WITH(tokenizer_with(patch), Contains(message));
  for (const char* text : {"ab\xe9 ", "ab\xc3", "ab\xed\xa0\x80", "ab\xc0\x80"})
    CHECK_THROWS_WITH(tokenizer_with("{}").encode(text), Contains("not UTF-8 at byte 2"));
}

TEST_CASE("only whole characters are streamed") {
  Utf8Stream stream;
  CHECK(stream.push("a\xf0\x9f") == "a");
  CHECK(stream.push("\x98").empty());
  CHECK(stream.push("\x80\xe6") == "😀");
  CHECK(stream.push("b\x80\xc3") == "\ufffdb\ufffd");
  CHECK(stream.finish() == "\ufffd");
  CHECK(stream.finish().empty());
}

TEST_CASE("a config is read in its older and newer forms") {
  const Config newer = config_with("llama", R"({"eos_token_id": [4, 5]})");
  CHECK(newer.rope_base == 500);
  CHECK(newer.rope_scaling.short_wave == 8);
  CHECK(newer.end_tokens == Tokens{4, 5});
  const Config older = config_with("llama", R"({"rope_parameters": null, "head_dim": null, "rope_theta": 20,
                                                "rope_scaling": {"type": "linear", "factor": 2}})");
  CHECK(older.rope_base == 20);
  CHECK(older.rope_scaling.factor == 2);
  CHECK(older.head_size == 16);

  const TinyFolder folder("gpt2");
  write_file(folder / "config.json", "\xef\xbb\xbf" + replace_all(folder.config.dump(2), "\n", "\r\n"));
  write_file(folder / "generation_config.json", R"({"eos_token_id": 9})");
  CHECK(read_config(folder.path()).hidden == TinyFolder::hidden);
  CHECK(read_config(folder.path()).end_tokens == Tokens{9});
}

TEST_CASE("a config that asks for something else is refused") {
  for (const auto& [patch, message] : std::map<const char*, const char*>{
           {R"({"model_type": "bert"})", "config.json: the architecture \"bert\" is unknown"},
           {R"({"model_type": null})", "model_type is missing"},
           {R"({"architectures": ["LlamaForSequenceClassification"]})", "LlamaForCausalLM"},
           {R"({"hidden_act": "gelu"})", "hidden_act is \"gelu\""},
           {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
           {R"({"rope_parameters": {"rope_type": "yarn"}})", "rope scaling \"yarn\""},
           {R"({"rope_parameters": {"factor": null}})", "factor is missing"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
           {R"({"num_key_value_heads": 3})", "does not divide"},
           {R"({"num_attention_heads": 0})", "num_attention_heads cannot be 0"},
           {R"({"hidden_size": -64})", "hidden_size cannot be -64"},
           {R"({"hidden_size": 64.5})", "hidden_size cannot be 64.5"},
           {R"({"hidden_size": "64"})", "hidden_size cannot be \"64\""}})
    CHECK_THROWS_WITH(config_with("llama", patch), Contains(message));
  CHECK_THROWS_WITH(config_with("gpt2", R"({"scale_attn_weights": false})"), Contains("scale_attn_weights"));
}

TEST_CASE("a checkpoint gives any run of a tensor, and checks its shape") {
  const TinyFolder folder("llama");
  const Checkpoint checkpoint(folder.path());
  CHECK(checkpoint.main_type() == "bf16");
  for (const char* name : {"lm_head.weight", "model.norm.weight"}) {
    const auto& [shape, values] = folder.tensors.at(name);
    std::vector<float> run(5);
    checkpoint(name, shape)(7, run);
    CHECK(run == std::vector(&values[7], &values[12]));
  }
  CHECK_THROWS_WITH(checkpoint("model.norm.weight", {65}), Contains("shape [64], but config.json calls for [65]"));
  CHECK_THROWS_WITH(checkpoint("model.norm.bias", {64}), Contains("no tensor model.norm.bias"));
}

TEST_CASE("a file that is missing, cut off or a pointer is named") {
  for (const std::string name : {"config.json", "tokenizer.json", "model.safetensors.index.json", "two.safetensors"}) {
    const TinyFolder folder("llama");
    const auto read_all = [&] {
      return read_config(folder.path()), Tokenizer(folder.path()), Checkpoint(folder.path());
    };
    for (const std::uintmax_t size : {file_size(folder / name) - 1, std::uintmax_t{20}, std::uintmax_t{0}}) {
      resize_file(folder / name, size);
      CHECK_THROWS_WITH(read_all(), Contains(name.c_str()));
      CHECK_THROWS_WITH(read_all(), Contains("is cut off"));
    }
    write_file(folder / name, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
    CHECK_THROWS_WITH(read_all(), Contains((name + " is only a Git LFS pointer").c_str()));
    remove(folder / name);
    CHECK_THROWS_WITH(read_all(), Contains("No such file"));
  }
}
