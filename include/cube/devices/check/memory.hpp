// The memory that one launch can reach, the interpreter's pointers into it, and its shadows.
#pragma once

#include <cstring>
#include <cube/devices/check/heap.hpp>
#include <cube/devices/check/layout.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

/// The asynchronous ops that have not yet let go of some bytes.
struct Flight {
  static constexpr u32 bytes = 4;

  /// An ordinary access, which a tile copy or a multiply may follow only after a proxy fence.
  struct Access {
    u64 number : 54;  ///< its place among the launch's such accesses and fences; 0 if there is none
    u64 unit : 10;
  };

  ir::NodeId node;  ///< the latest of them
  u32 writes, reads;
  Access last_write, last_read;
};

/// A buffer or an array.
struct Object {
  const ir::Node* node = nullptr;
  u8* data = nullptr;
  u64 bytes = 0;
  u64 bytes_per_unit = 0;  ///< of a local array, which has a copy for each

  u64 start = 0;                     ///< within its allocation, or within all the arrays of its kind
  const Written* written = nullptr;  ///< of the same; null if all is written

  Cell* cells = nullptr;  ///< from its first byte on; null if nothing can race there
  u32 cell_shift = 0;
  Flight* flights = nullptr;  ///< likewise; null if no asynchronous op can meet a write there
};

struct Flights {
  Flight *first, *last;

  Flight* begin() const { return first; }
  Flight* end() const { return last; }
};

inline Flights flights_of(const Object& object, u64 offset, u64 bytes) {
  if (object.flights == nullptr) return {};
  return {object.flights + offset / Flight::bytes, object.flights + divide_up(offset + bytes, Flight::bytes)};
}

/// A pointer holds the number of an object and an offset in it, so no kernel can reach the host's other memory.
class Memory {
 public:
  /// Where a masked access points. It reads zero and writes nothing.
  static constexpr u64 nowhere = 0;

  /// Without the `heap`, all of every buffer counts as written.
  [[gnu::cold]] Memory(const ir::Function& function, const Layout& layout, Span<Argument> arguments, Heap* heap)
      : objects_(1), object_of_(function.node_count()) {
    const u64 units = volume(function.signature.geometry.units);
    shared_.reserve(total_array_bytes(function, ir::Op::shared_array));
    local_.reserve(total_array_bytes(function, ir::Op::local_array) * units);
    for (const ir::Node& node : function.nodes()) {
      if (info(node.op).rule != ir::Rule::pointer || node.op == ir::Op::slot) continue;
      object_of_[node.id] = static_cast<u32>(objects_.size());
      Object& object = objects_.emplace_back();
      if (node.op == ir::Op::buffer) {
        object = of_buffer(arguments[node.get<ir::ArgumentAttributes>().parameter].extent, heap);
      } else if (node.op == ir::Op::constant_array) {
        // The language has no way to write to it.
        const std::string& table = function.texts[node.get<ir::ConstantArrayAttributes>().text];
        object = {.data = reinterpret_cast<u8*>(const_cast<char*>(table.data())), .bytes = table.size()};
      } else if (node.op == ir::Op::shared_array) {
        object = shared_.take(array_bytes(function, node));
      } else {
        object = local_.take(array_bytes(function, node) * units);
        object.bytes_per_unit = array_bytes(function, node);
      }
      object.node = &node;
      if (layout.of(node).is_pinned && layout.of(node).is_written)
        object.flights =
            shadows_.emplace_back(SparseBytes((object.bytes / Flight::bytes + 1) * sizeof(Flight))).as<Flight>();
    }
    for (std::size_t i = 1; i < objects_.size(); ++i) add_shadow(i, layout);
  }

  void begin_cube(Clocks& clocks) const {
    if (shared_.used == 0) return;
    for (const Object& object : objects_) {
      if (object.flights == nullptr || object.node->op == ir::Op::buffer) continue;
      for (Flight& flight : flights_of(object, 0, object.bytes)) flight = {};
    }
    shared_.written.clear(0, shared_.used);
    clocks.forget(shared_.data.as<u8>(), shared_.used);
  }

  const Object& object_of(ir::NodeId root) const { return objects_[object_of_[root]]; }

  /// The start of a buffer or an array.
  u64 base(const ir::Node& root, u32 unit) const {
    return u64{object_of_[root.id]} << offset_bits | unit * object_of(root.id).bytes_per_unit;
  }

  /// Within the object that the pointer was derived from. It is past the end if the pointer has strayed.
  u64 offset_of(u64 pointer, ir::NodeId root) const { return pointer - (u64{object_of_[root]} << offset_bits); }

  static u64 load(const u8* from, Scalar type) {
    switch (bytes_of(type)) {
      case 1: return type == Scalar::boolean ? *from != 0 : canonical(type, *from);
      case 2: return canonical(type, read<u16>(from));
      case 4: return canonical(type, read<u32>(from));
      default: return read<u64>(from);
    }
  }

  static void store(u8* to, Scalar type, u64 bits) {
    switch (bytes_of(type)) {
      case 1: return write<u8>(to, bits);
      case 2: return write<u16>(to, bits);
      case 4: return write<u32>(to, bits);
      default: return write<u64>(to, bits);
    }
  }

  static constexpr u32 offset_bits = 40;

 private:
  /// All the arrays of one kind. Shared ones do not overlap here, so each begins unwritten.
  struct Arrays {
    SparseBytes data;
    Written written;
    u64 used = 0;

    void reserve(u64 bytes) {
      if (bytes != 0) data = SparseBytes(bytes), written = Written(bytes);
    }
    Object take(u64 bytes) {
      const u64 start = std::exchange(used, used + bytes);
      return {
          .data = data.as<u8>() + start, .bytes = bytes, .start = start, .written = bytes != 0 ? &written : nullptr};
    }
  };

  static Object of_buffer(const Extent& extent, Heap* heap) {
    Object object{.data = host_pointer(extent.address), .bytes = extent.bytes};
    if (heap == nullptr || extent.bytes == 0) return object;
    const Heap::Block* const block = heap->block_at(extent.address);
    object.start = block != nullptr ? extent.address - block->address : extent.address % Heap::alignment;
    object.written = block != nullptr && block->written.is_tracked() ? &block->written : nullptr;
    return object;
  }

  /// Arguments that overlap have one shadow. A buffer that the kernel only reads needs none.
  void add_shadow(std::size_t position, const Layout& layout) {
    const ir::Node& own = *objects_[position].node;
    if (objects_[position].cells != nullptr || !layout.of(own).is_written || own.op == ir::Op::local_array) return;
    u8 *begin = objects_[position].data, *end = begin + objects_[position].bytes;
    const auto is_partner = [&](const Object& other) {
      if (other.node == &own) return true;
      if (own.op != ir::Op::buffer || other.node == nullptr || other.node->op != own.op) return false;
      return other.data < end && begin < other.data + other.bytes && layout.of(*other.node).narrowest != 0;
    };
    u32 all_sizes = 0;
    for (std::ptrdiff_t reached = -1; std::exchange(reached, end - begin) != end - begin;) {
      for (const Object& other : objects_) {
        if (!is_partner(other)) continue;
        begin = other.data < begin ? other.data : begin;
        end = other.data + other.bytes > end ? other.data + other.bytes : end;
        all_sizes |= layout.of(*other.node).narrowest;
      }
    }
    // Cells are aligned in memory, as the accesses are. A slice that is reinterpreted may begin inside one.
    const u32 shift = static_cast<u32>(std::countr_zero(all_sizes));
    const auto cell_of = [=](const u8* byte) { return reinterpret_cast<u64>(byte) >> shift; };
    Cell* const cells =
        shadows_.emplace_back(SparseBytes((cell_of(end) - cell_of(begin) + 1) * sizeof(Cell))).as<Cell>();
    for (Object& other : objects_) {
      if (is_partner(other)) other.cells = cells + (cell_of(other.data) - cell_of(begin)), other.cell_shift = shift;
    }
  }

  template <class T>
  static u64 read(const u8* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  template <class T>
  static void write(u8* to, u64 bits) {
    const auto value = static_cast<T>(bits);
    std::memcpy(to, &value, sizeof value);
  }

  std::vector<Object> objects_;
  std::vector<u32> object_of_;  // by node
  Arrays shared_, local_;
  std::vector<SparseBytes> shadows_;
};

}  // namespace cube::detail::check
