// Finds the mistakes in a call that one rank can see by itself.
#pragma once

#include <cube/collectives/request.hpp>
#include <string>

namespace cube::detail::collectives {

class Validator {
 public:
  Validator(const Request& request, int rank, int size) : request_(request), rank_(rank), size_(size) {}

  /// Throws a LaunchError, or Unsupported for a capture.
  void check(const StreamCore& stream, const DeviceCore& device) const {
    if (api::kind_of(stream) == StreamKind::captures) {
      fail<Unsupported>({request_.prefix(rank_), "a graph cannot hold it, because the ranks check each call on the ",
                         "host. Call it between replays"});
    }
    check_device("the stream", api::device_of(stream), device);
    if (request_.input.bytes != 0) check_device("the input", api::device_of(*request_.input.allocation), device);
    if (request_.output.bytes != 0) check_device("the output", api::device_of(*request_.output.allocation), device);

    const Header& header = request_.header;
    const u64 sent = header.sent.count, received = header.received.count;
    const auto size = static_cast<u64>(size_);
    switch (header.operation) {
      case Operation::all_reduce:
        if (sent != received) refuse_sizes("Give them the same size");
        return check_overlap(request_.output.address, "Pass the same buffer as both, or two that are apart");
      case Operation::all_gather:
        if (sent * size != received)
          refuse_sizes(text({"The output must be ", size, " times as large, for all ranks"}));
        return check_overlap(request_.output.address + request_.input.bytes * static_cast<u64>(rank_),
                             "The input must be this rank's own block of the output, or lie apart from it");
      case Operation::reduce_scatter:
        if (sent != received * size) refuse_sizes(text({"The input must be ", size, " times as large, for all ranks"}));
        return check_apart();
      case Operation::broadcast: return check_rank("the root", header.root, "");
      default: return check_peers();
    }
  }

 private:
  [[noreturn]] void refuse(TextParts why) const { fail<LaunchError>({request_.prefix(rank_), text(why)}); }

  [[noreturn]] void refuse_sizes(const std::string& remedy) const {
    const Header& header = request_.header;
    refuse({"the input has ", header.sent.count, " elements and the output has ", header.received.count, ". ", remedy});
  }

  void check_device(const char* what, const DeviceCore& found, const DeviceCore& expected) const {
    if (&found == &expected) return;
    refuse({what, " is on the device ", api::name_of(found), ", but the communicator is on ", api::name_of(expected),
            ". Make it with the communicator's device()"});
  }

  void check_rank(const char* what, int rank, const char* alternative) const {
    if (rank < 0 || rank >= size_) refuse({what, " is ", rank, ". Give a rank from 0 to ", size_ - 1, alternative});
  }

  /// An input that overlaps the output must start at `in_place`.
  void check_overlap(u64 in_place, const char* remedy) const {
    if (request_.header.is_in_place && request_.input.address != in_place)
      refuse({"the input and the output overlap. ", remedy});
  }
  void check_apart() const { check_overlap(~u64{0}, "Use buffers that are apart"); }

  void check_peers() const {
    const char* const alternative = ", or cube::no_rank for none";
    if (request_.to != no_rank) check_rank("the destination", request_.to, alternative);
    if (request_.from != no_rank) check_rank("the source", request_.from, alternative);
    if ((request_.to == rank_) != (request_.from == rank_))
      refuse({"a rank that is its own peer would wait forever. Name it on both sides of one send_receive"});
    check_apart();
  }

  const Request& request_;
  int rank_, size_;
};

}  // namespace cube::detail::collectives
