// Channel: carries headers between the ranks, in order, over a private duplicate of an MPI communicator.
//
// A rank's last message to each rank is a `close`. So a rank that waits for a header always gets one, even from a rank
// that has given up.
#pragma once

#include <atomic>
#include <cstring>
#include <cube/collectives/mpi_error.hpp>
#include <cube/collectives/request.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail::collectives {

inline constexpr int header_tag = 0, elements_tag = 1;

/// A header, and the reason if it tells of a failure or a close. The note lasts until the next message is received.
struct Message {
  Header header;
  std::string_view note;
};

class Channel {
 public:
  /// All ranks of `parent` call it together.
  explicit Channel(MPI_Comm parent) {
    CUBE_DETAIL_MPI(MPI_Comm_dup, parent, &comm_);
    CUBE_DETAIL_MPI(MPI_Comm_set_errhandler, comm_, MPI_ERRORS_RETURN);
    CUBE_DETAIL_MPI(MPI_Comm_rank, comm_, &rank_);
    CUBE_DETAIL_MPI(MPI_Comm_size, comm_, &size_);
    peers_.resize(static_cast<std::size_t>(size_));
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  MPI_Comm comm() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  bool is_closed() const { return is_closed_; }
  std::string_view reason_for_closing() const { return std::string_view(farewell_).substr(sizeof(Header)); }

  /// Starts to send. A peer gets at most one message between two calls of `flush`.
  void post(int peer, const Message& message) {
    std::string& bytes = state_of(peer).outgoing;
    encode(message, bytes);
    start_send(peer, bytes);
  }

  /// Waits for the posted messages. If a peer has closed, it may not receive until the program ends: close instead.
  void flush() {
    CUBE_DETAIL_MPI(MPI_Waitall, static_cast<int>(sends_.size()), sends_.data(), MPI_STATUSES_IGNORE);
    sends_.clear();
  }

  /// Waits for the peer's next message.
  Message receive(int peer) {
    MPI_Status status;
    CUBE_DETAIL_MPI(MPI_Recv, incoming_, sizeof incoming_, MPI_BYTE, peer, header_tag, comm_, &status);
    int bytes = 0;
    CUBE_DETAIL_MPI(MPI_Get_count, &status, MPI_BYTE, &bytes);
    Message message{{}, std::string_view(incoming_, static_cast<std::size_t>(bytes)).substr(sizeof(Header))};
    std::memcpy(&message.header, incoming_, sizeof(Header));
    state_of(peer).has_closed = message.header.operation == Operation::close;
    return message;
  }

  /// Tells all ranks that this one makes no more calls. It does not wait, since they may be waiting for this rank
  /// somewhere else.
  void close(std::string_view reason) {
    if (is_closed_) return;
    encode({{.operation = Operation::close}, reason}, farewell_);
    const ScopeExit mark([&] { is_closed_ = true; });
    for (int peer = 0; peer < size_; ++peer) start_send(peer, farewell_);
  }

  /// After `close`: frees the MPI communicator if all ranks have closed, and returns whether they have.
  bool try_to_free() {
    for (int peer = 0; peer < size_; ++peer) {
      while (!state_of(peer).has_closed) {
        int has_arrived = 0;
        CUBE_DETAIL_MPI(MPI_Iprobe, peer, header_tag, comm_, &has_arrived, MPI_STATUS_IGNORE);
        if (has_arrived == 0) return false;
        receive(peer);
      }
    }
    int are_sent = 0;
    CUBE_DETAIL_MPI(MPI_Testall, static_cast<int>(sends_.size()), sends_.data(), &are_sent, MPI_STATUSES_IGNORE);
    if (are_sent != 0) CUBE_DETAIL_MPI(MPI_Comm_free, &comm_);
    return are_sent != 0;
  }

 private:
  static constexpr std::size_t max_note_bytes = 8192;

  struct Peer {
    std::string outgoing;
    bool has_closed = false;
  };

  Peer& state_of(int peer) { return peers_[static_cast<std::size_t>(peer)]; }

  static void encode(const Message& message, std::string& bytes) {
    bytes.assign(reinterpret_cast<const char*>(&message.header), sizeof(Header));
    bytes += message.note.substr(0, max_note_bytes);
  }

  void start_send(int peer, const std::string& bytes) {
    MPI_Request& send = sends_.emplace_back(MPI_REQUEST_NULL);
    CUBE_DETAIL_MPI(MPI_Isend, bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, header_tag, comm_, &send);
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 0;
  std::vector<Peer> peers_;
  std::vector<MPI_Request> sends_;
  std::string farewell_;
  std::atomic<bool> is_closed_ = false;  // Another thread may free a closed channel.
  char incoming_[sizeof(Header) + max_note_bytes];
};

}  // namespace cube::detail::collectives
