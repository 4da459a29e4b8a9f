// One array of shared memory, from which the lowering takes all that it needs, and to which it gives it back.
#pragma once

#include <algorithm>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/passes/tiles/code.hpp>
#include <vector>

namespace cube::ir::tiles {

struct ByteRange {
  u64 begin = 0, end = 0;

  bool overlaps(ByteRange other) const { return begin < other.end && other.begin < end; }
  bool operator==(const ByteRange&) const = default;
};

/// The IR's own layout of shared arrays never reuses memory within a loop, or after an asynchronous op.
class Arena {
 public:
  explicit Arena(const Code& code)
      : code_(code),
        array_(code.builder.add(Op::shared_array, {}, ArrayAttributes{},
                                {Type::of(Scalar::u8).pointer_in(Space::shared)})) {}

  /// The range is in use until the statement `last` has been lowered. It overlaps none of those to `avoid`.
  ByteRange allocate(u64 bytes, u32 alignment, NodeId last, std::vector<ByteRange> avoid = {}) {
    for (const Block& block : blocks_) avoid.push_back(block.range);
    ByteRange range{0, bytes};
    for (auto other = avoid.begin(); other != avoid.end();) {
      if (!range.overlaps(*other++)) continue;
      range.begin = detail::round_up(other[-1].end, alignment);
      range.end = range.begin + bytes;
      other = avoid.begin();
    }
    blocks_.push_back({range, last});
    if (range.end > this->bytes()) {
      array_.attributes.set(&ArrayAttributes::length, detail::round_up(range.end, detail::max_access_bytes));
      peak_location = code_.builder.location;
    }
    ArrayAttributes array = array_.get<ArrayAttributes>();
    array.alignment = std::max<u32>(array.alignment, alignment);
    array_.attributes = array;
    return range;
  }

  void free(ByteRange range) {
    std::erase_if(blocks_, [&](const Block& block) { return block.range == range; });
  }
  void free_after(const Node& statement) {
    std::erase_if(blocks_, [&](const Block& block) { return block.last == statement.id; });
  }

  /// The constant is added last, so that it becomes the immediate offset of an instruction.
  Value pointer(Int byte, u64 constant, Type element) const {
    return code_.offset(code_.offset(array_.result(), byte), code_.word(constant), element);
  }

  u64 bytes() const { return array_.get<ArrayAttributes>().length; }

  SourceLocation peak_location;  ///< of the op that last made the arena grow

 private:
  struct Block {
    ByteRange range;
    NodeId last;
  };

  const Code& code_;
  Node& array_;
  std::vector<Block> blocks_;
};

}  // namespace cube::ir::tiles
