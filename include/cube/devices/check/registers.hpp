// The values of one plane, and which of them are undefined.
#pragma once

#include <cstring>
#include <cube/devices/check/machine.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

/// Reading what nothing wrote, or shuffling from a lane that is not there, gives an undefined value. That is a fault
/// only once something depends on it, so each word has an origin: 0, or the op that made it undefined. There are no
/// origins until a plane needs its first.
class Registers {
 public:
  [[gnu::cold]] explicit Registers(Machine& machine)
      : machine(machine), function(machine.function), plane_dim(function.plane_dim()), words_(machine.layout.words()) {
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::constant) fill(node.result(), node.get<ir::ConstantAttributes>().bits);
    }
  }

 protected:
  using Op = ir::Op;

  u64* row(ir::Value value, u64 k = 0) { return words_.data() + machine.layout.first_word(value) + k * plane_dim; }
  std::size_t word_count(ir::Value value) const { return std::size_t{row_count(function.type(value))} * plane_dim; }

  void fill(ir::Value value, u64 bits) {
    u64* const out = row(value);
    for (std::size_t i = 0, count = word_count(value); i < count; ++i) out[i] = bits;
    define(value);
  }

  void copy_words(u64* to, const u64* from) { copy_words(to, from, plane_dim); }
  void copy_words(u64* to, const u64* from, std::size_t count) {
    std::memcpy(to, from, count * sizeof(u64));
    if (has_undefined()) std::memcpy(origin(to), origin(from), count * sizeof(u64));
  }
  void copy_word(u64& to, const u64& from) {
    to = from;
    if (has_undefined()) *origin(&to) = *origin(&from);
  }
  void copy_all(ir::Value to, ir::Value from) { copy_words(row(to), row(from), word_count(to)); }

  void copy_active(ir::Value to, ir::Value from) {
    if (active == ir::first_units(plane_dim)) return copy_all(to, from);
    for (u32 k = 0; k < row_count(function.type(to)); ++k) {
      u64* const out = row(to, k);
      const u64* const in = row(from, k);
      for_each_unit(active, [&](u32 u) { copy_word(out[u], in[u]); });
    }
  }

  /// The active units whose word in `words` is `bits`.
  Mask where(const u64* words, u64 bits) const {
    Mask mask = 0;
    for_each_unit(active, [&](u32 u) { mask |= Mask{words[u] == bits} << u; });
    return mask;
  }

  bool has_undefined() const { return !origins_.empty(); }
  u64* origin(const u64* word) { return origins_.data() + (word - words_.data()); }
  void define_all() { origins_.clear(); }

  void define(ir::Value value) {
    if (has_undefined()) std::memset(origin(row(value)), 0, word_count(value) * sizeof(u64));
  }

  /// `detail` is the offset that `source` read, or the lane.
  [[gnu::cold]] void undefine(u64& word, const ir::Node& source, u64 detail) {
    origins_.resize(words_.size());
    *origin(&word) = u64{source.id + 1} << Memory::offset_bits | detail;
  }

  /// The active units for which a value is defined. For any others, `use` is a finding.
  Mask expect_defined(const ir::Node& use, ir::Value value) {
    return has_undefined() ? expect_defined(use, row(value), function.type(value).width) : active;
  }

  [[gnu::cold]] Mask expect_defined(const ir::Node& use, const u64* words, u32 rows = 1) {
    Mask defined = active;
    for (const u64* origins = origin(words); rows-- > 0; origins += plane_dim) {
      for_each_unit(active & ~where(origins, 0), [&](u32 u) {
        const ir::Node& source = function.node(static_cast<u32>(origins[u] >> Memory::offset_bits) - 1);
        machine.findings.undefined(use, source, origins[u] % (u64{1} << Memory::offset_bits), first_unit + u);
        defined &= ~(Mask{1} << u);
      });
    }
    return defined;
  }

  u32 unit_of(Mask units) const { return first_unit + first_of(units); }

  Machine& machine;
  const ir::Function& function;
  const u32 plane_dim;
  Mask active = 0;
  u32 first_unit = 0;

 private:
  std::vector<u64> words_, origins_;
};

}  // namespace cube::detail::check
