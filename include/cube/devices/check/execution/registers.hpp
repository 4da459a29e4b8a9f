// Stores the values of one plane, and tracks which of them are undefined.
#pragma once

#include <algorithm>
#include <cstring>
#include <cube/devices/check/memory/address_space.hpp>
#include <vector>

namespace cube::detail::check {

/// Values are kept in *rows* of one 64-bit word for each unit of the plane. A vector has a row for each lane, and an
/// aggregate has one for each field. A slot has the rows of the value that it holds.
///
/// Reading uninitialized memory, or shuffling from a unit that is not active, gives an undefined value. That is an
/// error only once something depends on it, so each word has an *origin*: 0 if it is defined, or else the op that gave
/// it. The origins are allocated only when the plane gets its first undefined value.
class Registers {
 public:
  explicit Registers(const ir::Function& function)
      : plane_dim_(function.plane_dim()), starts_(function.value_count() + 1) {
    for (u32 id = 0; id < function.value_count(); ++id)
      starts_[id + 1] = starts_[id] + row_count(function.type({id})) * plane_dim_;
    words_.resize(starts_.back());
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::constant) fill(node.result(), node.get<ir::ConstantAttributes>().bits);
    }
  }

  static constexpr u32 row_count(ir::Type type) {
    if (type.is_value() || type.space == ir::Space::slot) return type.width;
    return type.is_aggregate() ? field_count(type) : 1;
  }

  u64* row(ir::Value value, u64 k = 0) { return words_.data() + starts_[value.id] + k * plane_dim_; }

  void fill(ir::Value value, u64 bits) {
    std::fill_n(row(value), word_count(value), bits);
    if (has_undefined()) std::fill_n(origins(row(value)), word_count(value), 0);
  }

  void copy_word(u64& to, const u64& from) {
    to = from;
    if (has_undefined()) *origins(&to) = *origins(&from);
  }
  void copy_row(u64* to, const u64* from) { copy_words(to, from, plane_dim_); }
  void copy(ir::Value to, ir::Value from) { copy_words(row(to), row(from), word_count(to)); }

  /// Copies a value for only some of the units.
  void copy(ir::Value to, ir::Value from, Mask units) {
    if (units == ir::first_units(plane_dim_)) return copy(to, from);
    u64* const out = row(to);
    const u64* const in = row(from);
    for (u32 first = 0, count = word_count(to); first < count; first += plane_dim_) {
      for (const u32 u : EachUnit{units}) copy_word(out[first + u], in[first + u]);
    }
  }

  bool has_undefined() const { return !origins_.empty(); }
  /// The origins of the words from this one on. They exist only if `has_undefined()`.
  u64* origins(const u64* words) { return origins_.data() + (words - words_.data()); }
  void define_all() { origins_.clear(); }

  /// `position` is the offset that `source` loaded from, or the unit that it shuffled from.
  [[gnu::cold]] void undefine(u64& word, const ir::Node& source, u64 position) {
    origins_.resize(words_.size());
    *origins(&word) = u64{source.id + 1} << offset_bits | position;
  }
  static ir::NodeId source_of(u64 origin) { return static_cast<u32>(origin >> offset_bits) - 1; }
  static u64 position_of(u64 origin) { return origin % (u64{1} << offset_bits); }

 private:
  u32 word_count(ir::Value value) const { return starts_[value.id + 1] - starts_[value.id]; }

  void copy_words(u64* to, const u64* from, std::size_t count) {
    std::memcpy(to, from, count * sizeof(u64));
    if (has_undefined()) std::memcpy(origins(to), origins(from), count * sizeof(u64));
  }

  const u32 plane_dim_;
  std::vector<u32> starts_;  // by value: the index of its first word
  std::vector<u64> words_, origins_;
};

}  // namespace cube::detail::check
