// Carries out an approved request with MPI, on the host's memory.
#pragma once

#include <algorithm>
#include <cstring>
#include <cube/collectives/channel.hpp>
#include <vector>

namespace cube::detail::collectives {

/// MPI has no 16-bit floats. An f32 has enough bits that rounding twice gives the correctly rounded result.
template <class Half, Reduction reduction>
void reduce_halves(void* from, void* into, int* count, MPI_Datatype*) {
  for (int i = 0; i < *count; ++i) {
    Half& result = static_cast<Half*>(into)[i];
    const auto a = static_cast<f32>(static_cast<const Half*>(from)[i]), b = static_cast<f32>(result);
    if constexpr (reduction == Reduction::sum) result = Half(a + b);
    if constexpr (reduction == Reduction::product) result = Half(a * b);
    if constexpr (reduction == Reduction::min) result = Half(std::min(a, b));
    if constexpr (reduction == Reduction::max) result = Half(std::max(a, b));
  }
}

/// The datatype and the operator of a reduction.
class MpiReduction {
 public:
  explicit MpiReduction(const Header& header) {
    const auto index = static_cast<std::size_t>(header.reduction);
    const MPI_Op predefined[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
    op = predefined[index];
    switch (header.sent.scalar()) {
      case Scalar::i8: type = MPI_INT8_T; break;
      case Scalar::u8: type = MPI_UINT8_T; break;
      case Scalar::i32: type = MPI_INT32_T; break;
      case Scalar::u32: type = MPI_UINT32_T; break;
      case Scalar::i64: type = MPI_INT64_T; break;
      case Scalar::u64: type = MPI_UINT64_T; break;
      case Scalar::f32: type = MPI_FLOAT; break;
      case Scalar::f64: type = MPI_DOUBLE; break;
      case Scalar::f16: create_op<f16>(index); break;
      case Scalar::bf16: create_op<bf16>(index); break;
      default: throw InternalError("a reduction of a type that is not Reducible");
    }
  }
  MpiReduction(const MpiReduction&) = delete;
  MpiReduction& operator=(const MpiReduction&) = delete;
  ~MpiReduction() {
    if (owns_op_) MPI_Op_free(&op);
  }

  MPI_Datatype type = MPI_UINT16_T;
  MPI_Op op = MPI_OP_NULL;

 private:
  template <class Half>
  void create_op(std::size_t index) {
    MPI_User_function* const functions[] = {reduce_halves<Half, Reduction::sum>,
                                            reduce_halves<Half, Reduction::product>,
                                            reduce_halves<Half, Reduction::min>, reduce_halves<Half, Reduction::max>};
    CUBE_DETAIL_MPI(MPI_Op_create, functions[index], /*commute=*/1, &op);
    owns_op_ = true;
  }

  bool owns_op_ = false;
};

class MpiTransport {
 public:
  /// MPI counts with an `int`, so no call gets more than `max_bytes`, which is a multiple of every scalar's size.
  explicit MpiTransport(const Channel& channel, u64 max_bytes = u64{1} << 30)
      : comm_(channel.comm()), rank_(channel.rank()), size_(channel.size()), max_bytes_(max_bytes) {}

  /// The pointers stand for the request's input and output. It returns when this rank is done with both.
  void run(const Request& request, u8* in, u8* out) const {
    const Header& header = request.header;
    switch (header.operation) {
      case Operation::all_reduce: return all_reduce(header, in, out, request.input.bytes);
      case Operation::all_gather: return all_gather(header, in, out, request.input.bytes);
      case Operation::reduce_scatter: return reduce_scatter(header, in, out, request.output.bytes);
      case Operation::broadcast:
        return broadcast(header.root == rank_ ? in : out, header.sent.count * header.sent.bytes_each, header.root);
      default: return send_receive(request, in, out);
    }
  }

 private:
  /// Calls `use(offset in bytes, count of elements)` for each piece.
  void in_pieces(u64 bytes, u64 bytes_each, FunctionRef<void(u64, int)> use) const {
    for (u64 done = 0; done < bytes; done += max_bytes_)
      use(done, static_cast<int>(std::min(max_bytes_, bytes - done) / bytes_each));
  }

  bool fits_one_call(u64 block_bytes) const { return block_bytes * static_cast<u64>(size_) <= max_bytes_; }
  static u8* block_of(u8* all, int rank, u64 block_bytes) { return all + static_cast<u64>(rank) * block_bytes; }

  void all_reduce(const Header& header, u8* in, u8* out, u64 bytes) const {
    const MpiReduction how(header);
    in_pieces(bytes, header.sent.bytes_each, [&](u64 at, int count) {
      const void* const source = header.is_in_place ? MPI_IN_PLACE : in + at;
      CUBE_DETAIL_MPI(MPI_Allreduce, source, out + at, count, how.type, how.op, comm_);
    });
  }

  void all_gather(const Header& header, u8* in, u8* out, u64 block_bytes) const {
    if (fits_one_call(block_bytes)) {
      const auto count = static_cast<int>(block_bytes);
      const void* const source = header.is_in_place ? MPI_IN_PLACE : in;
      return CUBE_DETAIL_MPI(MPI_Allgather, source, count, MPI_BYTE, out, count, MPI_BYTE, comm_);
    }
    if (!header.is_in_place) std::memcpy(block_of(out, rank_, block_bytes), in, block_bytes);
    for (int root = 0; root < size_; ++root) broadcast(block_of(out, root, block_bytes), block_bytes, root);
  }

  void reduce_scatter(const Header& header, u8* in, u8* out, u64 block_bytes) const {
    const MpiReduction how(header);
    if (fits_one_call(block_bytes)) {
      const auto count = static_cast<int>(header.received.count);
      return CUBE_DETAIL_MPI(MPI_Reduce_scatter_block, in, out, count, how.type, how.op, comm_);
    }
    for (int root = 0; root < size_; ++root) {
      in_pieces(block_bytes, header.sent.bytes_each, [&](u64 at, int count) {
        CUBE_DETAIL_MPI(MPI_Reduce, block_of(in, root, block_bytes) + at, out + at, count, how.type, how.op, root,
                        comm_);
      });
    }
  }

  void broadcast(u8* data, u64 bytes, int root) const {
    in_pieces(bytes, 1,
              [&](u64 at, int count) { CUBE_DETAIL_MPI(MPI_Bcast, data + at, count, MPI_BYTE, root, comm_); });
  }

  void send_receive(const Request& request, u8* in, u8* out) const {
    std::vector<MPI_Request> pending;
    in_pieces(request.output.bytes, 1, [&](u64 at, int count) {
      CUBE_DETAIL_MPI(MPI_Irecv, out + at, count, MPI_BYTE, request.from, elements_tag, comm_, &pending.emplace_back());
    });
    in_pieces(request.input.bytes, 1, [&](u64 at, int count) {
      CUBE_DETAIL_MPI(MPI_Isend, in + at, count, MPI_BYTE, request.to, elements_tag, comm_, &pending.emplace_back());
    });
    CUBE_DETAIL_MPI(MPI_Waitall, static_cast<int>(pending.size()), pending.data(), MPI_STATUSES_IGNORE);
  }

  MPI_Comm comm_;
  int rank_, size_;
  u64 max_bytes_;
};

}  // namespace cube::detail::collectives
