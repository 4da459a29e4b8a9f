// The buffers and arrays that one launch can reach, and the interpreter's pointers into them.
#pragma once

#include <cstring>
#include <cube/devices/check/checks/race_detector.hpp>
#include <cube/devices/check/memory/heap.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::detail::check {

/// A pointer holds the number of an object above this many bits of offset, so a kernel cannot reach other host memory.
inline constexpr u32 offset_bits = 40;
/// The pointer of a masked access, which reads zero and writes nothing.
inline constexpr u64 null_pointer = 0;

/// A buffer or an array.
struct MemoryObject {
  u8* data = nullptr;
  u64 bytes = 0;
  u64 start = 0;                          ///< its offset in its allocation, or among all the arrays of its kind
  const WrittenBytes* written = nullptr;  ///< indexed as `start` is; null if everything counts as written
  u64 bytes_per_unit = 0;                 ///< of a local array, which has one copy for each unit
  u64 bytes_per_cube = 0;          ///< of a shared or a local array, which has one copy for each cube of a cluster
  const ir::Node* root = nullptr;  ///< its declaration
  u32 index = 0;                   ///< among the launch's objects

  u64 pointer_for(u32 unit, u32 rank = 0) const {
    return u64{index + 1} << offset_bits | (rank * bytes_per_cube + unit * bytes_per_unit);
  }
  /// Of an array: the position in the cluster of the cube that has this byte, and the same byte in another cube.
  u32 rank_at(u64 offset) const { return static_cast<u32>(offset / bytes_per_cube); }
  u64 in_cube(u64 offset, u64 rank) const {
    return bytes_per_cube == 0 ? offset : offset % bytes_per_cube + rank * bytes_per_cube;
  }
  /// Of a pointer that was derived from this object. It is past the end if the pointer is null or out of bounds.
  u64 offset_of(u64 pointer) const { return pointer - pointer_for(0); }
  bool contains(u64 offset, u64 count) const { return offset <= bytes && count <= bytes - offset; }
};

class AddressSpace {
 public:
  AddressSpace(const ir::Function& function, Span<Argument> arguments, Heap* heap)
      : units_(volume(function.signature.geometry.units)),
        cubes_(function.cluster_dim()),
        shared_(total_shared_bytes(function)),
        local_(total_array_bytes(function, ir::Op::local_array) * units_ * cubes_),
        index_of_(function.node_count()) {
    for (const ir::Node& node : function.nodes()) {
      if (info(node.op).rule != ir::Rule::pointer || node.op == ir::Op::slot) continue;
      MemoryObject object = node.op == ir::Op::buffer
                                ? buffer_object(arguments[node.get<ir::ArgumentAttributes>().parameter].extent, heap)
                                : array_object(function, node);
      object.root = &node;
      object.index = index_of_[node.id] = static_cast<u32>(objects_.size());
      objects_.push_back(object);
    }
  }

  /// Each cube gets shared memory that is unwritten, and to which nothing has been released.
  void begin_cluster(Clocks& clocks) const {
    if (shared_.used == 0) return;
    shared_.written.clear(0, shared_.used);
    clocks.overwrite(shared_.data.as<u8>(), shared_.used);
  }

  const std::vector<MemoryObject>& objects() const { return objects_; }
  const MemoryObject& object_of(ir::NodeId root) const { return objects_[index_of_[root]]; }
  u64 cube_dim() const { return units_; }
  u64 cluster_dim() const { return cubes_; }

 private:
  /// Holds all the arrays of one kind. Unlike on a GPU, shared arrays never overlap, so each begins unwritten.
  struct ArrayPool {
    SparseBytes data;
    WrittenBytes written;
    u64 used = 0;

    explicit ArrayPool(u64 bytes)
        : data(bytes != 0 ? SparseBytes(bytes) : SparseBytes()),
          written(bytes != 0 ? WrittenBytes(bytes) : WrittenBytes()) {}

    MemoryObject take(u64 bytes) {
      const u64 start = std::exchange(used, used + bytes);
      return {data.as<u8>() + start, bytes, start, bytes != 0 ? &written : nullptr};
    }
  };

  static MemoryObject buffer_object(const Extent& extent, Heap* heap) {
    MemoryObject object{host_pointer(extent.address), extent.bytes};
    if (heap == nullptr || extent.bytes == 0) return object;
    const Heap::Block* const block = heap->block_at(extent.address);
    // The profiler counts the sectors of foreign memory as if its allocation began at the last aligned address.
    object.start = block != nullptr ? extent.address - block->address : extent.address % Heap::alignment;
    object.written = block != nullptr && block->written.is_tracked() ? &block->written : nullptr;
    return object;
  }

  /// Each cube's copy is aligned as the array asks, since a tile's swizzle depends on its address.
  u64 shared_bytes_per_cube(const ir::Function& function, const ir::Node& array) const {
    const u64 alignment = cubes_ == 1 ? 1 : std::max<u64>(array.get<ir::ArrayAttributes>().alignment, 1);
    return round_up(array_bytes(function, array), alignment);
  }

  u64 total_shared_bytes(const ir::Function& function) const {
    u64 total = 0;
    for (const ir::Node& node : function.nodes())
      total += node.op == ir::Op::shared_array ? shared_bytes_per_cube(function, node) * cubes_ : 0;
    return total;
  }

  MemoryObject array_object(const ir::Function& function, const ir::Node& node) {
    if (node.op == ir::Op::constant_array) {
      // The cast is safe, since the language has no way to write to a constant array.
      const std::string& table = function.texts[node.get<ir::ConstantArrayAttributes>().text];
      return {reinterpret_cast<u8*>(const_cast<char*>(table.data())), table.size()};
    }
    const bool is_shared = node.op == ir::Op::shared_array;
    const u64 bytes_per_unit = is_shared ? 0 : array_bytes(function, node);
    const u64 bytes_per_cube = is_shared ? shared_bytes_per_cube(function, node) : bytes_per_unit * units_;
    MemoryObject object = (is_shared ? shared_ : local_).take(bytes_per_cube * cubes_);
    object.bytes_per_unit = bytes_per_unit;
    object.bytes_per_cube = bytes_per_cube;
    return object;
  }

  u64 units_, cubes_;
  ArrayPool shared_, local_;
  std::vector<MemoryObject> objects_;
  std::vector<u32> index_of_;  // by root
};

/// The bytes that one op reads or writes for one unit.
struct Access {
  const ir::Node* node;
  const MemoryObject* object;
  u64 offset;
  u32 bytes, unit;
  AccessKind kind;
  u32 site;

  bool writes() const { return is_write(kind); }
  u8* data() const { return object->data + offset; }
};

/// Gives the scalar in canonical form. Each size has a `memcpy` of its own, which compiles to one instruction.
inline u64 load_scalar(const u8* from, Scalar type) {
  const auto read = [=](auto value) {
    std::memcpy(&value, from, sizeof value);
    return value;
  };
  switch (bytes_of(type)) {
    case 1: return type == Scalar::boolean ? *from != 0 : canonical(type, *from);
    case 2: return canonical(type, read(u16{}));
    case 4: return canonical(type, read(u32{}));
    default: return read(u64{});
  }
}

inline void store_scalar(u8* to, Scalar type, u64 bits) {
  const auto write = [=](auto value) { std::memcpy(to, &value, sizeof value); };
  switch (bytes_of(type)) {
    case 1: return write(static_cast<u8>(bits));
    case 2: return write(static_cast<u16>(bits));
    case 4: return write(static_cast<u32>(bits));
    default: return write(bits);
  }
}

}  // namespace cube::detail::check
