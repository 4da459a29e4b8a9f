// The memory that one launch can reach, and the interpreter's pointers into it.
#pragma once

#include <cstring>
#include <cube/ir/arrays.hpp>
#include <cube/ir/function.hpp>
#include <cube/runtime/backend.hpp>
#include <vector>

namespace cube::detail::check {

/// A pointer holds the number of an object and an offset in it, so no kernel can reach the host's other memory.
class Memory {
 public:
  /// Where a masked access points. It reads zero and writes nothing.
  static constexpr u64 nowhere = 0;

  Memory(const ir::Function& function, Span<Argument> arguments) : objects_(1), object_of_(function.node_count()) {
    const u64 units = volume(function.signature.geometry.units);
    shared_.resize(total_array_bytes(function, ir::Op::shared_array));
    local_.assign(total_array_bytes(function, ir::Op::local_array) * units, poison);
    u8 *next_shared = shared_.data(), *next_local = local_.data();
    for (const ir::Node& node : function.nodes()) {
      if (node.op == ir::Op::buffer) {
        const Extent& extent = arguments[node.attributes.index].extent;
        add(node, {reinterpret_cast<u8*>(extent.address), extent.bytes, 0});  // NOLINT(performance-no-int-to-ptr)
      } else if (node.op == ir::Op::constant_array) {
        const std::string& table = function.texts[node.attributes.index];  // The language has no way to write to it.
        add(node, {reinterpret_cast<u8*>(const_cast<char*>(table.data())), table.size(), 0});
      } else if (node.op == ir::Op::shared_array) {
        const u64 bytes = array_bytes(function, node);
        add(node, {std::exchange(next_shared, next_shared + bytes), bytes, 0});
      } else if (node.op == ir::Op::local_array) {
        const u64 bytes = array_bytes(function, node);
        add(node, {std::exchange(next_local, next_local + bytes * units), bytes * units, bytes});
      }
    }
  }

  void begin_cube() { shared_.assign(shared_.size(), poison); }

  /// The start of a buffer or an array.
  u64 base(const ir::Node& node, u32 unit) const {
    const u64 object = object_of_[node.id];
    return object << offset_bits | unit * objects_[object].bytes_per_unit;
  }

  /// Null unless all the bytes lie within one object.
  u8* resolve(u64 pointer, u64 bytes) const {
    const u64 object = pointer >> offset_bits, offset = pointer ^ object << offset_bits;
    return object < objects_.size() && offset + bytes <= objects_[object].bytes ? objects_[object].data + offset
                                                                                : nullptr;
  }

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

 private:
  static constexpr u32 offset_bits = 40;
  /// A NaN in every float type, so that a read of an array that nothing wrote does not pass for zero.
  static constexpr u8 poison = 0xff;

  struct Object {
    u8* data = nullptr;
    u64 bytes = 0;
    u64 bytes_per_unit = 0;
  };

  void add(const ir::Node& node, const Object& object) {
    object_of_[node.id] = static_cast<u32>(objects_.size());
    objects_.push_back(object);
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
  std::vector<u8> shared_, local_;
};

}  // namespace cube::detail::check
