// Counts a launch's ops, branches and memory traffic by source line, as a GPU would see them.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/core/profile.hpp>
#include <cube/devices/check/units.hpp>
#include <cube/ir/function.hpp>
#include <cube/ir/hash_table.hpp>
#include <vector>

namespace cube::detail::check {

/// Adds to a Profile, which may already hold other launches of the kernel.
class Profiler {
 public:
  Profiler(const ir::Function& function, Profile& profile)
      : function_(function), profile_(profile), line_of_(function.node_count()) {
    profile.kernel = function.signature.name;
    ir::HashTable first_nodes;
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::constant) continue;
      const SourceLocation at = node.location;
      u32& first = first_nodes.find(ir::mix(0, at.line), [&](u32 id) { return function.node(id).location == at; });
      if (first == ir::no_id) first = node.id;
      line_of_[node.id] = first == node.id ? find_or_add_line(at) : line_of_[first];
    }
  }

  void count_step(const ir::Node& node, Mask active) {
    ++counts(node).steps;
    counts(node).active_units += static_cast<u64>(std::popcount(active));
  }

  void count_branch(const ir::Node& node, bool diverges) {
    ++counts(node).branches;
    counts(node).divergent_branches += diverges ? 1 : 0;
  }

  /// One op of a plane. `offsets` has an entry for each of the `units`, counted from an aligned address.
  void count_access(const ir::Node& node, ir::Type pointer, Mask units, const u64* offsets, bool is_load) {
    Profile::Counts& line = counts(node);
    if (units == 0) return;
    if (is_atomic_access(node.op)) {
      ++line.atomics;
      return;
    }
    if (const u32 u = std::countr_zero(units & units >> 1); u < max_plane_dim && pointer.space == ir::Space::global) {
      const u64 size = struct_bytes(node.operands[0]);
      if (size > pointer.bytes() && offsets[u + 1] - offsets[u] == size)
        profile_.lines[line_of_[node.id]].struct_bytes = static_cast<u32>(size);
    }
    // A wide vector takes several instructions, each for `piece` bytes.
    const u32 piece = pointer.alignment();
    for (u32 start = 0; start < pointer.bytes(); start += piece) {
      if (pointer.space == ir::Space::global) {
        u64 sectors[max_plane_dim];
        (is_load ? line.bytes_loaded : line.bytes_stored) += u64{piece} * static_cast<u64>(std::popcount(units));
        (is_load ? line.sectors_loaded : line.sectors_stored) +=
            list_blocks(units, offsets, start, sector_bytes, sectors);
      } else if (pointer.space == ir::Space::shared || pointer.space == ir::Space::cluster) {
        ++line.shared_accesses;
        line.bank_conflicts += bank_conflicts(units, offsets, start, piece);
      }
    }
  }

  /// One chunk of a row of a tile copy.
  void count_tile_chunk(const ir::Node& node, u64 offset, u32 bytes, bool begins_row, bool is_load) {
    Profile::Counts& line = counts(node);
    (is_load ? line.bytes_loaded : line.bytes_stored) += bytes;
    (is_load ? line.sectors_loaded : line.sectors_stored) += begins_row || offset % sector_bytes == 0 ? 1 : 0;
  }

 private:
  static constexpr u32 bank_count = 32, bank_bytes = 4;

  Profile::Counts& counts(const ir::Node& node) { return profile_.lines[line_of_[node.id]].counts; }

  /// The size of the struct that a pointer leads to a member of, as lang/structs/ records that, and otherwise 0.
  u64 struct_bytes(ir::Value pointer) const {
    const ir::Node* node = &function_.definition(pointer);
    for (const ir::Op op : {ir::Op::lane_pointer, ir::Op::reinterpret, ir::Op::offset}) {
      if (node->op != op) return 0;
      node = &function_.definition(node->operands[0]);
    }
    while (node->op == ir::Op::guard) node = &function_.definition(node->operands[0]);
    const u64 chunk = function_.type(node->result()).bytes();
    if (node->op != ir::Op::offset) return chunk;
    const ir::Node& scaled = function_.definition(node->operands[1]);
    const bool has_count = scaled.op == ir::Op::mul && function_.is_constant(scaled.operands[1]);
    return has_count ? chunk * function_.constant_bits(scaled.operands[1]) : 0;
  }

  u32 find_or_add_line(SourceLocation at) {
    std::vector<Profile::Line>& lines = profile_.lines;
    const auto number = static_cast<int>(at.line);
    const auto is_same = [&](const Profile::Line& line) { return line.line == number && line.file == at.file; };
    const auto index = static_cast<u32>(std::find_if(lines.begin(), lines.end(), is_same) - lines.begin());
    if (index == lines.size()) lines.push_back({at.file, number, {}});
    return index;
  }

  /// Lists the distinct blocks of `size` bytes that the units touch at `start` past their offsets, and counts them.
  static u32 list_blocks(Mask units, const u64* offsets, u32 start, u32 size, u64* blocks) {
    u64* end = blocks;
    for (const u32 u : EachUnit{units}) {
      const u64 block = (offsets[u] + start) / size;
      if (std::find(blocks, end, block) == end) *end++ = block;
    }
    return static_cast<u32>(end - blocks);
  }

  /// Shared memory serves 128 bytes at a time: 32 units, or 16 or 8 if their accesses are wide. Each such group takes
  /// as many passes as the most different words that it asks of one bank. Every pass after the first is a conflict.
  static u64 bank_conflicts(Mask units, const u64* offsets, u32 start, u32 piece) {
    const u32 size = std::max(piece, bank_bytes), group = bank_count * bank_bytes / size;
    u64 conflicts = 0;
    for (; units != 0; units >>= group, offsets += group) {
      u64 blocks[bank_count];
      u32 requests[bank_count] = {}, passes = 1;
      const u32 count = list_blocks(units & ir::first_units(group), offsets, start, size, blocks);
      for (u32 i = 0; i < count; ++i) passes = std::max(passes, ++requests[blocks[i] % group]);
      conflicts += passes - 1;
    }
    return conflicts;
  }

  const ir::Function& function_;
  Profile& profile_;
  std::vector<u32> line_of_;  // by node: an index in the profile's lines
};

}  // namespace cube::detail::check
