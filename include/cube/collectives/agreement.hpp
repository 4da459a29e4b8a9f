// Before any element moves, the ranks of a call swap headers, and each decides from them whether to go on.
//
// A call sends one header to each rank that takes part, and receives one from each, whatever has gone wrong. So two
// ranks always judge the same pair of headers, and all ranks of a collective the same set: they go on together or stop
// together, and stay in step. The exception is a collective that meets a send or a receive, which the remaining ranks
// cannot see. Both ranks then close the channel, and that stops the others in turn.
#pragma once

#include <cube/collectives/channel.hpp>
#include <exception>
#include <optional>
#include <string>
#include <utility>

namespace cube::detail::collectives {

class Agreement {
 public:
  /// Runs `prepare`, and then waits for the other ranks. What `prepare` throws is told to them, and kept for
  /// `conclude`.
  Agreement(Channel& channel, const Request& request, FunctionRef<void()> prepare)
      : channel_(channel), request_(request), approved_(request) {
    try {
      prepare();
    } catch (const std::exception& error) {
      own_error_ = std::current_exception();
      own_note_ = error.what();
    }
    for_each_peer([&](int peer) { channel.post(peer, {header_for(peer), own_note_}); });
    for_each_peer([&](int peer) { judge(peer, channel.receive(peer)); });
    if (!must_close()) channel.flush();
  }

  /// The part of the request that the other ranks are going to carry out, so that this one must too.
  const Request& approved() const { return approved_; }
  bool has_work() const { return !own_error_ && (approved_.input.bytes != 0 || approved_.output.bytes != 0); }

  /// Called after that work. Throws unless the whole request was approved.
  void conclude() const {
    if (must_close()) channel_.close(objection_->cause);
    if (own_error_) std::rethrow_exception(own_error_);
    if (!objection_) return;
    fail<CommunicationError>({request_.prefix(channel_.rank()), objection_->cause, must_close() ? closed_remedy : ""});
  }

  static constexpr const char* closed_remedy = "\nThe communicator is closed. End the program, or open a new one";

 private:
  /// The most severe one is reported, since a rank's failure can make the rest of its header meaningless.
  enum class Severity : u8 { mismatch, failure, fatal };

  struct Objection {
    Severity severity;
    std::string cause;
  };

  bool must_close() const { return objection_ && objection_->severity == Severity::fatal; }

  void for_each_peer(FunctionRef<void(int)> visit) const {
    if (request_.header.is_collective()) {
      for (int peer = 0; peer < channel_.size(); ++peer) {
        if (peer != channel_.rank()) visit(peer);
      }
      return;
    }
    const auto is_rank = [&](int peer) { return peer >= 0 && peer < channel_.size(); };
    if (is_rank(request_.to)) visit(request_.to);
    if (is_rank(request_.from) && request_.from != request_.to) visit(request_.from);
  }

  Header header_for(int peer) const {
    Header header = request_.header;
    header.has_failed = own_error_ != nullptr;
    if (header.is_collective()) return header;
    if (peer != request_.to) header.sent = {};
    if (peer != request_.from) header.received = {};
    return header;
  }

  void judge(int peer, const Message& reply) {
    std::optional<Objection> objection = objection_to(peer, reply);
    if (!objection) return;
    if (request_.header.is_collective() || peer == request_.to) approved_.cancel_send();
    if (request_.header.is_collective() || peer == request_.from) approved_.cancel_receive();
    if (!objection_ || objection->severity > objection_->severity) objection_ = std::move(objection);
  }

  std::optional<Objection> objection_to(int peer, const Message& reply) const {
    const Header own = header_for(peer), &other = reply.header;
    const auto disagreement = [&](const char* remedy) {
      return text({"the ranks disagree: rank ", channel_.rank(), " ", describe(own, peer), ", but rank ", peer, " ",
                   describe(other, channel_.rank()), ". ", remedy});
    };
    if (other.operation == Operation::close) return Objection{Severity::fatal, std::string(reply.note)};
    if (own.is_collective() != other.is_collective())
      return Objection{Severity::fatal, disagreement("Make the calls in the same order on both")};
    if (other.has_failed) return Objection{Severity::failure, text({"rank ", peer, " has failed: ", reply.note})};
    if (own.is_collective() ? own == other : own.sent == other.received && own.received == other.sent) return {};
    return Objection{Severity::mismatch,
                     disagreement(own.is_collective() ? "Make the same call on all ranks"
                                                      : "Each must receive just what the other's call sends")};
  }

  Channel& channel_;
  const Request& request_;
  Request approved_;
  std::exception_ptr own_error_;
  std::string own_note_;
  std::optional<Objection> objection_;
};

}  // namespace cube::detail::collectives
