// Byte-pair encoding: a word starts as its characters, and neighbours merge in the order that training found.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common.hpp"

namespace llm {

/// Its tables are sorted vectors. Hash tables would add a tenth to the memory of a small model.
class Bpe {
 public:
  Bpe() = default;
  /// From the "model" of a tokenizer.json.
  explicit Bpe(const nlohmann::json& model);

  std::vector<Token> encode(std::string_view word) const;

  std::size_t size() const { return by_text_.size(); }

  /// Empty for a token that is not in the vocabulary.
  std::string_view text_of(Token token) const;

 private:
  struct Merge {
    std::pair<Token, Token> parts;
    Token result;
    std::uint32_t rank;
  };

  std::optional<Token> find(std::string_view text) const;
  std::vector<Token> spell(std::string_view word) const;
  std::vector<Token> merge(std::vector<Token> tokens) const;

  std::string texts_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> spans_;  // each token's start and length in `texts_`
  std::vector<Token> by_text_;
  std::vector<Merge> merges_;  // sorted by the pair that they merge
  std::optional<Token> unknown_;
  bool fuses_unknown_ = false, has_byte_fallback_ = false, tries_whole_words_ = false;
};

/// The token that stands for a byte in a vocabulary with byte fallback, such as "<0x0A>".
std::string byte_token(unsigned char byte);

}  // namespace llm
