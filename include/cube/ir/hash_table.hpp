// Hash functions, and a hash set of ids whose keys are stored elsewhere, usually in a function.
#pragma once

#include <cube/ir/function.hpp>
#include <string_view>
#include <vector>

namespace cube::ir {

constexpr u64 mix(u64 hash, u64 more) {
  hash = (hash ^ (more + 0x9e3779b97f4a7c15)) * 0xbf58476d1ce4e5b9;
  return (hash ^ (hash >> 31)) * 0x94d049bb133111eb;
}

inline u64 mix(u64 hash, const Attributes& attributes) {
  const AttributeWords& words = attributes.words();
  return mix(mix(hash, u64{words[1]} << 32 | words[0]), u64{words[3]} << 32 | words[2]);
}

/// The same in every process, unlike std::hash.
constexpr u64 hash_text(std::string_view text) {
  u64 hash = 0;
  for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
  return hash;
}

/// It uses open addressing, since a std::unordered_map would cost an allocation and a cache miss for each op of a
/// kernel.
class HashTable {
 public:
  /// The entry whose id `matches`, or else a new one that holds `no_id` for the caller to fill.
  template <class Matches>
  u32& find(u64 hash, const Matches& matches) {
    if (2 * used_ >= entries_.size()) grow();
    const auto tag = static_cast<u32>(hash >> 32);
    Entry& entry = probe(tag, [&](const Entry& known) { return known.tag == tag && matches(known.id); });
    used_ += entry.id == no_id;
    entry.tag = tag;
    return entry.id;
  }

 private:
  struct Entry {
    u32 tag = 0;
    u32 id = no_id;
  };

  template <class Matches>
  Entry& probe(u32 tag, const Matches& matches) {
    for (std::size_t i = tag;; ++i) {
      Entry& entry = entries_[i & (entries_.size() - 1)];
      if (entry.id == no_id || matches(entry)) return entry;
    }
  }

  void grow() {
    std::vector<Entry> old(entries_.empty() ? 32 : 2 * entries_.size());
    old.swap(entries_);
    for (const Entry& entry : old) {
      if (entry.id != no_id) probe(entry.tag, [](const Entry&) { return false; }) = entry;
    }
  }

  std::vector<Entry> entries_;
  std::size_t used_ = 0;
};

}  // namespace cube::ir
