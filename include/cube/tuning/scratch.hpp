// Scratch copies of a call's buffers, on which candidates can run any number of times.
#pragma once

#include <algorithm>
#include <cube/tuning/arguments.hpp>
#include <vector>

namespace cube::detail::tuning {

/// Each copy is aligned as its original is, and they overlap as the originals do.
class Scratch {
 public:
  Scratch(StreamCore& stream, Arguments arguments) : stream_(stream), arguments_(arguments) {
    std::vector<std::size_t> order;
    for (const TunedArgument& argument : arguments) {
      if (argument.extent().bytes != 0) order.push_back(copies_.size());
      copies_.push_back(argument.storage != nullptr ? *argument.storage : Storage(1));
    }
    const auto extent = [&](std::size_t i) { return arguments[i].extent(); };
    std::ranges::sort(order, {}, [&](std::size_t i) { return extent(i).address; });

    // Arguments that overlap share one allocation.
    for (std::size_t first = 0, after = 0; first < order.size(); first = after) {
      const u64 begin = extent(order[first]).address;
      u64 end = extent(order[first]).end();
      for (; after < order.size() && extent(order[after]).address < end; ++after)
        end = std::max(end, extent(order[after]).end());
      const Storage block(stream, end - begin + full_alignment, 1, NewMemory::empty);
      const u64 start = block.extent().address + (begin - block.extent().address) % full_alignment;
      for (std::size_t k = first; k < after; ++k)
        copies_[order[k]] = copies_[order[k]].relocated_to(block, start + (extent(order[k]).address - begin));
    }
  }

  /// One for each argument. Those of arguments without memory are empty.
  const Storage* copies() const { return copies_.data(); }

  /// Queues copies of the caller's elements into the scratch memory.
  void refill() const {
    for (std::size_t i = 0; i < copies_.size(); ++i) api::copy(stream_, copies_[i].extent(), arguments_[i].extent());
  }

  /// The bytes of an argument's copy, from its first element to its last.
  std::vector<u8> download(std::size_t argument) const {
    const Extent& extent = copies_[argument].extent();
    std::vector<u8> bytes(extent.bytes);
    if (extent.bytes != 0) api::read(bytes.data(), extent, 1, {extent.bytes}, {1});
    return bytes;
  }

 private:
  StreamCore& stream_;
  Arguments arguments_;
  std::vector<Storage> copies_;
};

}  // namespace cube::detail::tuning
