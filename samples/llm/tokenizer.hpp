// Text to tokens and back, by the steps that a tokenizer.json lists.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "bpe.hpp"

namespace llm {

class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& folder);

  /// With the tokens that the post-processor adds, such as one that begins the text.
  std::vector<Token> encode(const std::string& text) const;

  /// The token's bytes where it continues a text. They may be part of a character: see Utf8Stream.
  std::string decode(Token token) const;

  /// Without the added tokens, for which a model need not have rows.
  std::size_t vocabulary() const { return bpe_.size(); }

 private:
  using Rewrite = std::function<std::string(std::string)>;
  using PreTokenizer = std::function<std::vector<std::string>(std::string piece, bool is_first)>;
  using AddedTokens = std::map<std::string, Token, std::greater<>>;  // a token comes before its prefixes

  void add_normalizer(const nlohmann::json& step);
  void add_pre_tokenizer(const nlohmann::json& step);
  void add_post_processor(const nlohmann::json& step);
  void add_decoder(const nlohmann::json& step);
  void add_token(const nlohmann::json& token);

  std::string normalize(std::string text) const;
  std::vector<std::string> pre_tokenize(const std::string& text, bool is_first) const;

  Bpe bpe_;
  std::vector<Rewrite> normalizers_, decoders_;
  std::vector<PreTokenizer> pre_tokenizers_;
  AddedTokens raw_tokens_, normalized_tokens_;  // found before normalizing, and after
  std::map<Token, std::string> added_texts_;
  std::vector<Token> prefix_, suffix_;
};

}  // namespace llm
