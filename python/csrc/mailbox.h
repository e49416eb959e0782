// Matching of CPU messages. The library matches only by sender and a 16-bit tag, and needs equal
// lengths. So a send is a header, with the tag and the length, and then the payload. The receiver
// matches headers, and posts the payload's receive straight into the caller's tensor.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "csrc/request.h"
#include "csrc/waiting.h"

namespace stretto::python {

struct MessageHeader {
  std::int64_t tag;
  std::uint64_t bytes;
};

// The arguments by which the library matches a message on a GPU, a header and a payload, without
// their buffers.
ucc_coll_args_t message_args(int sender, int receiver);
ucc_coll_args_t header_args(int sender, int receiver);
ucc_coll_args_t payload_args(int sender, int receiver, std::int64_t tag);
// Those of a message that is part of a collective, and which no receive of the program matches.
ucc_coll_args_t collective_message_args(int sender, int receiver);

// A message whose header has arrived.
struct Message {
  int sender;
  MessageHeader header;
  std::optional<Request> payload;
  // Holds the payload if it had to be taken before its receive was posted.
  std::shared_ptr<std::byte[]> early_bytes;
};

// One receive on the CPU. The mailbox writes to it until it is settled.
struct Receive {
  bool has_ended() const {
    return is_settled && (!message || !message->payload || message->payload->has_ended());
  }

  std::optional<int> sender;  // None for any rank.
  std::int64_t tag;
  std::span<std::byte> buffer;
  std::optional<Clock::time_point> deadline;
  std::chrono::milliseconds timeout{};

  std::atomic<bool> is_settled = false;  // It has a message or a failure.
  std::optional<Message> message;
  std::exception_ptr failure;
};

// A group's posted receives and unexpected messages. It is thread-safe.
//
// The library cannot cancel a request, and counts an open one as a wait for that peer. So a
// header's receive is posted only once the header has arrived or a caller waits for it.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  explicit Mailbox(std::shared_ptr<Team> team) : team_(std::move(team)) {}

  void post(const std::shared_ptr<Receive>& receive);
  // From now on the group fails if the sender has left, or sends nothing within the timeout.
  void await(const std::shared_ptr<Receive>& receive);
  // Fails the receives that have no message yet.
  void close();

 private:
  using Messages = std::list<Message>;

  struct HeaderReceive {
    std::shared_ptr<MessageHeader> header;
    Request request;
  };

  // Matches what has arrived. Returns whether nothing is left to wait for.
  bool poll();
  void advance() noexcept;
  void post_header_receives();
  void post_header_receive(int sender);
  bool match_headers();
  void deliver(Messages::iterator message, Receive& receive);
  void post_payload_receive(Message& message, std::byte* buffer, std::chrono::milliseconds timeout);
  [[noreturn]] void time_out(const Receive& receive);
  void fail_posted() noexcept;

  std::shared_ptr<Team> team_;
  std::mutex mutex_;
  bool is_polled_ = false;
  std::list<std::shared_ptr<Receive>> posted_;
  std::vector<std::shared_ptr<Receive>> awaited_;  // Some of `posted_`.
  Messages unexpected_;
  std::map<int, HeaderReceive> headers_;  // By sender.
  std::vector<std::uint8_t> has_arrived_;
};

}  // namespace stretto::python
