// Counts what a launch asks of a GPU's memory and of its planes.
#pragma once

#include <cube/core/profile.hpp>
#include <cube/devices/check/mask.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

/// Adds to a Profile, which may already hold other launches of the kernel.
class Profiler {
 public:
  [[gnu::cold]] Profiler(const ir::Function& function, Profile& profile)
      : profile_(profile), line_of_(function.node_count()) {
    profile.kernel = function.signature.name;
    ir::HashTable known;
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::constant) continue;
      const SourceLocation at = node.location;
      u32& first = known.find(ir::mix(0, at.line), [&](u32 id) { return function.node(id).location == at; });
      if (first == ir::no_id) line_of_[first = node.id] = find_line(at);
      line_of_[node.id] = line_of_[first];
    }
  }

  void step(const ir::Node& node, Mask active) {
    ++counts(node).steps;
    counts(node).active_units += static_cast<u64>(std::popcount(active));
  }

  void branch(const ir::Node& node, bool diverges) {
    ++counts(node).branches;
    counts(node).divergent_branches += diverges ? 1 : 0;
  }

  /// One op of a plane. `offsets` count from a multiple of every size that matters here.
  [[gnu::cold]] void access(const ir::Node& node, ir::Type pointer, Mask units, const u64* offsets, bool is_load) {
    Profile::Counts& line = counts(node);
    if (units == 0) return;
    if (is_atomic_access(node.op)) return static_cast<void>(++line.atomics);
    const u32 piece = pointer.alignment();
    for (u32 first = 0; first < pointer.bytes(); first += piece) {
      if (pointer.space == ir::Space::global) {
        u64 sectors[max_plane_dim];
        (is_load ? line.bytes_loaded : line.bytes_stored) += u64{piece} * static_cast<u64>(std::popcount(units));
        (is_load ? line.sectors_loaded : line.sectors_stored) += distinct(units, offsets, first, sector_bytes, sectors);
      } else if (pointer.space == ir::Space::shared) {
        ++line.shared_accesses;
        line.bank_conflicts += conflicts(units, offsets, first, piece);
      }
    }
  }

  /// A piece of a row of a tensor copy.
  [[gnu::cold]] void bulk(const ir::Node& node, u64 offset, u32 bytes, bool begins_row, bool is_load) {
    Profile::Counts& line = counts(node);
    (is_load ? line.bytes_loaded : line.bytes_stored) += bytes;
    (is_load ? line.sectors_loaded : line.sectors_stored) += begins_row || offset % sector_bytes == 0 ? 1 : 0;
  }

 private:
  static constexpr u32 bank_count = 32, bank_bytes = 4;

  Profile::Counts& counts(const ir::Node& node) { return profile_.lines[line_of_[node.id]].counts; }

  u32 find_line(SourceLocation at) {
    auto& lines = profile_.lines;
    u32 i = 0;
    while (i < lines.size() && (lines[i].line != static_cast<int>(at.line) || lines[i].file != at.file)) ++i;
    if (i == lines.size()) lines.push_back({at.file, static_cast<int>(at.line), {}});
    return i;
  }

  /// Lists the blocks of `size` bytes that the units touch, and gives their number.
  static u32 distinct(Mask units, const u64* offsets, u32 first, u32 size, u64* blocks) {
    u32 count = 0;
    for_each_unit(units, [&](u32 u) {
      const u64 block = (offsets[u] + first) / size;
      u32 i = count;
      while (i > 0 && blocks[i - 1] != block) --i;
      if (i == 0) blocks[count++] = block;
    });
    return count;
  }

  /// Shared memory serves 128 bytes at a time, so wide accesses go half or a quarter of a plane at a time. Each part
  /// takes as many passes as it asks one bank for different words.
  static u64 conflicts(Mask units, const u64* offsets, u32 first, u32 piece) {
    const u32 size = piece < bank_bytes ? bank_bytes : piece, together = bank_count * bank_bytes / size;
    u64 extra = 0;
    for (u32 unit = 0; unit < static_cast<u32>(std::bit_width(units)); unit += together) {
      const Mask part = units & ir::first_units(together) << unit;
      u64 blocks[max_plane_dim];
      u32 requests[bank_count] = {}, passes = 1;
      for (u32 i = distinct(part, offsets, first, size, blocks); i-- > 0;) {
        const u32 own = ++requests[blocks[i] % together];
        passes = own > passes ? own : passes;
      }
      extra += passes - 1;
    }
    return extra;
  }

  Profile& profile_;
  std::vector<u32> line_of_;  // by node
};

}  // namespace cube::detail::check
