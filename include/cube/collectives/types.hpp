// The public names that the calls of a Communicator take and throw.
#pragma once

#include <cube/core/error.hpp>
#include <cube/core/scalar.hpp>
#include <limits>

namespace cube {

/// How the ranks' elements are combined.
enum class Reduction : u8 { sum, product, min, max };

/// What carries the elements. `automatic` is NCCL if there are several ranks and all of them can use it.
enum class Transport : u8 { automatic, mpi, nccl };

/// The peer of a send or a receive that is to be left out, as at the edge of a domain. It is not -1, so that a
/// `rank - 1` which was not meant to be negative is an error.
inline constexpr int no_rank = std::numeric_limits<int>::min();

/// Another rank has failed or left, the ranks disagree about a call, or MPI or NCCL has failed.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

namespace concepts {

/// The element types that both transports can reduce, on every GPU.
template <class T>
concept Reducible = OneOf<T, i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64>;

}  // namespace concepts
}  // namespace cube
