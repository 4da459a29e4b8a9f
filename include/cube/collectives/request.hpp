// One rank's side of a call, with the types erased, and the header by which other ranks check it against theirs.
#pragma once

#include <cube/collectives/types.hpp>
#include <cube/cube.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace cube::detail::collectives {

/// `open` and `close` move no elements. They are the steps of making a communicator, and a rank's last message.
enum class Operation : u8 { open, close, all_reduce, all_gather, reduce_scatter, broadcast, send_receive };

/// The number and the type of a buffer's elements. The default stands for no buffer at all.
struct Elements {
  static constexpr u32 struct_bit = 1U << 31;

  u64 count = 0;
  u32 bytes_each = 0;
  u32 type = 0;  ///< a Scalar, or `struct_bit` and a hash of the struct's mangled name

  bool operator==(const Elements&) const = default;
  bool exists() const { return bytes_each != 0; }
  Scalar scalar() const { return static_cast<Scalar>(type); }
};

/// FNV-1a. Unlike std::hash, it is the same in every program.
inline u32 hash_of_name(std::string_view name) {
  u32 hash = 2166136261;
  for (const char c : name) hash = (hash ^ static_cast<u8>(c)) * 16777619;
  return hash;
}

template <class T>
Elements elements_of(const Buffer<T>& buffer) {
  if constexpr (Storable<T>) {
    return {buffer.size(), sizeof(T), static_cast<u32>(scalar_of<T>())};
  } else {
    return {buffer.size(), sizeof(T), Elements::struct_bit | hash_of_name(typeid(T).name())};
  }
}

/// What a rank tells another about its call. It travels as bytes, so it has no padding.
struct Header {
  Operation operation = Operation::open;
  Reduction reduction = Reduction::sum;
  bool is_in_place = false;
  bool has_failed = false;  ///< The rank cannot do its part, and says why after the header.
  i32 root = 0;
  Elements sent = {}, received = {};

  bool operator==(const Header&) const = default;
  bool is_collective() const { return operation != Operation::send_receive; }
};
static_assert(std::has_unique_object_representations_v<Header>);

struct Request {
  const char* function;  ///< the one that the user called
  SourceLocation at;
  Header header = {};
  Extent input = {}, output = {};    ///< They are empty where this rank has nothing to send or to receive.
  int to = no_rank, from = no_rank;  ///< only for `send_receive`

  void cancel_send() { to = no_rank, input = {}; }
  void cancel_receive() { from = no_rank, output = {}; }

  /// How every message about the call begins.
  std::string prefix(int rank) const {
    return text({at.file, ":", at.line, ": in ", function, " on rank ", rank, ": "});
  }
};

/// As in "4 f32".
inline std::string describe(const Elements& elements) {
  if (!elements.exists()) return "nothing";
  if ((elements.type & Elements::struct_bit) == 0) return text({elements.count, " ", name_of(elements.scalar())});
  return text({elements.count, " structs of ", elements.bytes_each, " bytes (type ", hex_text(elements.type, 8), ")"});
}

/// Follows "rank 1", as in "calls all_reduce (sum) of 4 f32". A send or a receive is with the rank `peer`.
inline std::string describe(const Header& header, int peer) {
  static constexpr const char* reductions[] = {"sum", "product", "min", "max"};
  const char* const reduction = reductions[static_cast<int>(header.reduction)];
  const std::string sent = describe(header.sent), received = describe(header.received);
  const char* const place = header.is_in_place ? " in place" : "";
  switch (header.operation) {
    case Operation::open: return "opens the communicator";
    case Operation::close: return "closes the communicator";
    case Operation::all_reduce: return text({"calls all_reduce (", reduction, ") of ", sent, place});
    case Operation::all_gather: return text({"calls all_gather of ", sent, place});
    case Operation::reduce_scatter: return text({"calls reduce_scatter (", reduction, ") of ", sent});
    case Operation::broadcast: return text({"calls broadcast of ", sent, " from rank ", header.root});
    case Operation::send_receive: break;
  }
  if (!header.received.exists()) return text({"sends ", sent, " to rank ", peer});
  if (!header.sent.exists()) return text({"receives ", received, " from rank ", peer});
  return text({"sends ", sent, " to rank ", peer, " and receives ", received, " from it"});
}

}  // namespace cube::detail::collectives
