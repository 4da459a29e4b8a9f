// The steps mean what they do in Hugging Face's tokenizers library, and any other step is an error.
#include "tokenizer.hpp"

#include <algorithm>

#include "files.hpp"
#include "text.hpp"

namespace llm {
namespace {

/// GPT-2 writes each byte as a printable character: itself if it is one in Latin-1, else the next from U+0100 on.
const std::vector<std::string> byte_characters = [] {
  std::vector<std::string> all;
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const int code = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : spare++;
    all.push_back(code < 0x80 ? std::string{char(code)} : std::string{char(0xc0 | code >> 6), char(0x80 | code % 64)});
  }
  return all;
}();

std::string to_byte_characters(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += byte_characters[byte];
  return text;
}

std::string from_byte_characters(std::string text) {
  std::string bytes;
  for (const std::string_view character : characters(text)) {
    const auto at = std::ranges::find(byte_characters, character);
    if (at == byte_characters.end()) return text;
    bytes += static_cast<char>(at - byte_characters.begin());
  }
  return bytes;
}

std::string from_byte_token(std::string text) {
  for (int byte = 0; byte < 256; ++byte) {
    if (text == byte_token(byte)) return {static_cast<char>(byte)};
  }
  return text;
}

auto replacer(const std::string& from, const std::string& to) {
  return [=](std::string text) { return replace_all(std::move(text), from, to); };
}

auto replacer(const Json& step) {
  expect(step.at("pattern"), "Regex", {});
  return replacer(field<std::string>(step.at("pattern"), "String"), field<std::string>(step, "content"));
}

auto splitter(const std::string& pattern) {
  return [regex = Regex(pattern)](const std::string& piece, bool) { return regex.split(piece); };
}

/// Calls `add` for a step, or for each of a Sequence, which lists them under `key`.
void for_each_step(const Json& step, const char* key, const std::function<void(const Json&)>& add) {
  if (step.is_null()) return;
  if (field<std::string>(step, "type") != "Sequence") return add(step);
  for (const Json& each : step.at(key)) for_each_step(each, key, add);
}

/// Appends the added tokens that the text holds to `out`, and calls `between` with each run of text around them, and
/// whether that begins the text. Of the tokens at one place, the longest wins.
void find_added(const std::string& text, const auto& added, std::vector<Token>& out, const auto& between) {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(text).substr(at);
    const auto found = std::find_if(added.lower_bound(rest), added.end(),
                                    [&](const auto& token) { return rest.starts_with(token.first); });
    if (found == added.end()) {
      ++at;
      continue;
    }
    if (at > done) between(text.substr(done, at - done), done == 0);
    out.push_back(found->second);
    done = at += found->first.size();
  }
  if (done < text.size()) between(text.substr(done), done == 0);
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  read_json(folder / "tokenizer.json", [&](const Json& json) {
    bpe_ = Bpe(json.at("model"));
    for_each_step(member(json, "normalizer"), "normalizers", [&](auto& step) { add_normalizer(step); });
    for_each_step(member(json, "pre_tokenizer"), "pretokenizers", [&](auto& step) { add_pre_tokenizer(step); });
    for_each_step(member(json, "post_processor"), "processors", [&](auto& step) { add_post_processor(step); });
    for_each_step(field<Json>(json, "decoder"), "decoders", [&](auto& step) { add_decoder(step); });
    for (const Json& token : member(json, "added_tokens")) add_token(token);
  });
}

void Tokenizer::add_normalizer(const Json& step) {
  if (step["type"] == "Replace") {
    normalizers_.emplace_back(replacer(step));
  } else if (step["type"] == "Prepend") {
    const auto prefix = field<std::string>(step, "prepend");
    normalizers_.emplace_back([=](const std::string& text) { return text.empty() ? text : prefix + text; });
  } else {
    fail("the normalizer ", step["type"], " is not supported");
  }
}

void Tokenizer::add_pre_tokenizer(const Json& step) {
  const auto rewrite = [&](const auto& f) {
    pre_tokenizers_.emplace_back(
        [=](const std::string& piece, bool is_first) { return std::vector{f(piece, is_first)}; });
  };
  const auto split = [&](const std::string& pattern) { pre_tokenizers_.emplace_back(splitter(pattern)); };

  if (step["type"] == "ByteLevel") {
    if (field(step, "add_prefix_space", true))
      rewrite([](const std::string& piece, bool) { return piece.starts_with(' ') ? piece : ' ' + piece; });
    if (field(step, "use_regex", true))
      split(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
    rewrite([](const std::string& piece, bool) { return to_byte_characters(piece); });
  } else if (step["type"] == "Digits") {
    split(field(step, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (step["type"] == "Split") {
    expect(step, "behavior", {"Isolated"});
    expect(step.at("pattern"), "String", {});
    split(field<std::string>(step.at("pattern"), "Regex"));
  } else if (step["type"] == "Metaspace") {
    expect(step, "replacement", {"▁"});
    expect(step, "prepend_scheme", {"always", "first", "never"});
    const auto scheme =
        field<std::string>(step, "prepend_scheme", field(step, "add_prefix_space", true) ? "always" : "never");
    rewrite([=](const std::string& piece, bool is_first) {
      const std::string marked = replace_all(piece, " ", "▁");
      const bool prepends = scheme == "always" || (scheme == "first" && is_first);
      return prepends && !marked.starts_with("▁") ? "▁" + marked : marked;
    });
    if (field(step, "split", true)) split("▁[^▁]*");
  } else {
    fail("the pre-tokenizer ", step["type"], " is not supported");
  }
}

void Tokenizer::add_post_processor(const Json& step) {
  if (step["type"] == "ByteLevel") return;  // It changes only the offsets of tokens.
  if (step["type"] != "TemplateProcessing") fail("the post-processor ", step["type"], " is not supported");
  std::vector<Token>* side = &prefix_;
  for (const Json& part : step.at("single")) {
    if (part.contains("Sequence")) {
      side = &suffix_;
    } else {
      const auto name = field<std::string>(part.at("SpecialToken"), "id");
      for (const Token token : field<std::vector<Token>>(step.at("special_tokens").at(name), "ids"))
        side->push_back(token);
    }
  }
}

void Tokenizer::add_decoder(const Json& step) {
  if (step["type"] == "ByteLevel") {
    decoders_.emplace_back(from_byte_characters);
  } else if (step["type"] == "ByteFallback") {
    decoders_.emplace_back(from_byte_token);
  } else if (step["type"] == "Replace") {
    decoders_.emplace_back(replacer(step));
  } else if (step["type"] == "Metaspace") {
    decoders_.emplace_back(replacer(field<std::string>(step, "replacement"), " "));
  } else if (step["type"] == "Strip") {
    expect(step, "stop", {0});  // It then strips only the start of the text, which is in the prompt.
  } else if (step["type"] != "Fuse") {
    fail("the decoder ", step["type"], " is not supported");
  }
}

void Tokenizer::add_token(const Json& token) {
  for (const char* option : {"single_word", "lstrip", "rstrip"}) expect(token, option, {false});
  const auto id = field<Token>(token, "id");
  const bool is_normalized = field(token, "normalized", false);
  const std::string& text = added_texts_[id] = field<std::string>(token, "content");
  const std::string pattern = is_normalized ? normalize(text) : text;
  if (!pattern.empty()) (is_normalized ? normalized_tokens_ : raw_tokens_)[pattern] = id;
}

std::string Tokenizer::normalize(std::string text) const {
  for (const Rewrite& normalizer : normalizers_) text = normalizer(std::move(text));
  return text;
}

std::vector<std::string> Tokenizer::pre_tokenize(const std::string& text, bool is_first) const {
  std::vector<std::string> pieces{text};
  for (const PreTokenizer& pre_tokenizer : pre_tokenizers_) {
    std::vector<std::string> finer;
    for (std::string& piece : pieces)
      std::ranges::move(pre_tokenizer(std::move(piece), is_first && finer.empty()), std::back_inserter(finer));
    pieces = std::move(finer);
  }
  return pieces;
}

std::vector<Token> Tokenizer::encode(const std::string& text) const {
  if (const std::string valid = Utf8Stream().push(text); valid != text) {
    const auto at = std::ranges::mismatch(text, valid).in1 - text.begin();
    fail("the text is not UTF-8 at byte ", at, ". Convert it first, for example with iconv");
  }
  std::vector<Token> tokens = prefix_;
  find_added(text, raw_tokens_, tokens, [&](const std::string& raw, bool begins_text) {
    find_added(normalize(raw), normalized_tokens_, tokens, [&](const std::string& plain, bool begins_raw) {
      for (const std::string& word : pre_tokenize(plain, begins_text && begins_raw))
        std::ranges::copy(bpe_.encode(word), std::back_inserter(tokens));
    });
  });
  std::ranges::copy(suffix_, std::back_inserter(tokens));
  return tokens;
}

std::string Tokenizer::decode(Token token) const {
  if (added_texts_.contains(token)) return added_texts_.at(token);
  std::string text(bpe_.text_of(token));
  for (const Rewrite& decoder : decoders_) text = decoder(std::move(text));
  return text;
}

}  // namespace llm
