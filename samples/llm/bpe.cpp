#include "bpe.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "files.hpp"
#include "text.hpp"

namespace llm {

std::string byte_token(unsigned char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

Bpe::Bpe(const Json& model)
    : fuses_unknown_(field(model, "fuse_unk", false)),
      has_byte_fallback_(field(model, "byte_fallback", false)),
      tries_whole_words_(field(model, "ignore_merges", false)) {
  expect(model, "type", {"BPE"});
  expect(model, "dropout", {0});
  expect(model, "continuing_subword_prefix", {""});
  expect(model, "end_of_word_suffix", {""});
  const Json &vocabulary = model.at("vocab"), &merges = model.at("merges");
  if (!vocabulary.is_object() || !merges.is_array()) fail("vocab must be an object, and merges a list");

  // A JSON object gives its keys in sorted order.
  spans_.resize(vocabulary.size());
  for (const auto& [text, id] : vocabulary.items()) {
    if (!id.is_number_unsigned() || id >= 1 << 24) fail("the token ", Json(text), " cannot have the number ", id);
    const Token token = by_text_.emplace_back(id);
    if (!text_of(token).empty()) fail("two tokens have the number ", token);
    if (token >= spans_.size()) spans_.resize(token + 1);
    spans_[token] = {texts_.size(), text.size()};
    texts_ += text;
  }
  const auto token_of = [&](const std::string& text) {
    if (const auto token = find(text)) return *token;
    fail("the token ", Json(text), " is used, but is not in the vocabulary");
  };
  if (!member(model, "unk_token").is_null()) unknown_ = token_of(field<std::string>(model, "unk_token"));

  merges_.reserve(merges.size());
  for (const Json& merge : merges) {
    std::string left, right;  // from "a b", or in newer files from ["a", "b"]
    if (merge.is_string()) {
      const auto both = merge.get<std::string>();
      left = both.substr(0, both.find(' '));
      right = both.substr(both.find(' ') + 1);
    } else {
      merge.at(0).get_to(left);
      merge.at(1).get_to(right);
    }
    const auto rank = static_cast<std::uint32_t>(merges_.size());
    merges_.push_back({{token_of(left), token_of(right)}, token_of(left + right), rank});
  }
  // If a pair is listed twice, the later merge wins.
  std::ranges::sort(merges_, {}, [](const Merge& merge) { return std::pair(merge.parts, ~merge.rank); });
}

std::vector<Token> Bpe::encode(std::string_view word) const {
  if (const auto whole = find(word); whole && tries_whole_words_) return {*whole};
  return merge(spell(word));
}

std::string_view Bpe::text_of(Token token) const {
  return token < spans_.size() ? std::string_view(texts_).substr(spans_[token].first, spans_[token].second) : "";
}

std::optional<Token> Bpe::find(std::string_view text) const {
  const auto at = std::ranges::lower_bound(by_text_, text, {}, [&](Token token) { return text_of(token); });
  return at != by_text_.end() && text_of(*at) == text ? std::optional(*at) : std::nullopt;
}

/// A character that is not in the vocabulary becomes its bytes, or else the unknown token, or else nothing.
std::vector<Token> Bpe::spell(std::string_view word) const {
  std::vector<Token> tokens;
  for (const std::string_view character : characters(word)) {
    const auto is_known = [&](char byte) { return find(byte_token(byte)).has_value(); };
    if (const auto token = find(character)) {
      tokens.push_back(*token);
    } else if (has_byte_fallback_ && std::ranges::all_of(character, is_known)) {
      for (const char byte : character) tokens.push_back(*find(byte_token(byte)));
    } else if (unknown_ && !(fuses_unknown_ && !tokens.empty() && tokens.back() == unknown_)) {
      tokens.push_back(*unknown_);
    }
  }
  return tokens;
}

/// Takes n log n steps, because without a pre-tokenizer the whole text is one word.
std::vector<Token> Bpe::merge(std::vector<Token> tokens) const {
  using Word = std::map<std::size_t, Token>;  // by where each token began
  Word word;
  for (const Token token : tokens) word.emplace(word.size(), token);
  const auto merge_at = [&](Word::iterator left) -> const Merge* {
    if (left == word.end() || std::next(left) == word.end()) return nullptr;
    const std::pair parts(left->second, std::next(left)->second);
    const auto at = std::ranges::lower_bound(merges_, parts, {}, &Merge::parts);
    return at != merges_.end() && at->parts == parts ? &*at : nullptr;
  };

  std::set<std::pair<std::uint32_t, std::size_t>> queue;  // rank and position
  const auto enqueue = [&](Word::iterator left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left->first);
  };
  for (auto left = word.begin(); left != word.end(); ++left) enqueue(left);
  while (!queue.empty()) {
    const auto [rank, place] = queue.extract(queue.begin()).value();
    const auto left = word.find(place);
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge took one of the two.
    left->second = merge->result;
    word.erase(std::next(left));
    enqueue(left);
    if (left != word.begin()) enqueue(std::prev(left));
  }

  tokens.clear();
  for (const auto& [place, token] : word) tokens.push_back(token);
  return tokens;
}

}  // namespace llm
