#pragma once

#include "components/tl/ucp/endpoint.h"

namespace stretto::ucp {

// The traffic with one peer: it puts messages back in order, and matches them with receives.
// It exists from the first message either way, which may come before the peer has been met.
class Connection : NonMovable {
 public:
  Connection(Site& site, std::uint64_t peer_id, std::uint32_t first_number)
      : site_(site), peer_id_(peer_id), next_sent_(first_number), next_expected_(first_number) {}
  ~Connection();

  // Call it before giving the connection a transfer.
  void introduce(const Peer& peer);

  bool send_at_once(const Peer& peer, const Envelope& envelope, ConstBytes data);
  void send(Transfer& transfer);
  void receive(Transfer& transfer);
  void cancel(Transfer& transfer) noexcept;
  void notify(const Peer& peer, const ControlMessage& control);
  void sift();

  // For a body, `payload` is where UCX keeps its announcement.
  void arrive(const Header& header, Bytes payload);

  // UCX reports the end of a peer only if that is on another node, and the core overlooks one that
  // has left in good order.
  void check_for_exit();

  // Null until something needs it.
  Endpoint* endpoint() { return endpoint_ ? &*endpoint_ : nullptr; }
  // Endpoint::settle, and after a failure the end of all that waits for the peer.
  bool settle();

 private:
  // A message that came before its turn, or before its receive.
  struct Arrival : Pooled {
    Arrival(const Header& header, ConstBytes payload);

    Header header;
    const Envelope& envelope = header.envelope;
    PooledArray<std::byte> payload;
    Arrival* next = nullptr;
  };

  Endpoint& endpoint_to(const Peer& peer);
  const Error* failure() const;
  void end_with_failure(Transfer& transfer) const;
  Header header_for(MessageKind kind, std::uint32_t number, const Envelope& envelope = {}) const;
  void send_note(const Header& header, ConstBytes note = {});

  void take_in_turn(const Header& header, ConstBytes payload);
  void match(const Header& header, ConstBytes payload);
  void deliver(Transfer& receive, const Header& header, ConstBytes payload);
  void answer(Transfer& receive, const Header& header, const Offer& offer);
  void return_credit(const Peer* peer);
  void follow_answer(const Header& answer);
  void follow_acceptance(const Header& sequel, void* announcement);
  void take_fragment(const Header& header, ConstBytes payload);

  Site& site_;
  std::uint64_t peer_id_;
  bool failure_is_reported_ = false;
  bool has_been_heard_ = false;
  std::optional<Endpoint> endpoint_;
  std::optional<pid_t> local_process_;
  std::optional<Error> exit_;
  std::uint32_t next_sent_;
  std::uint32_t next_expected_;
  std::int64_t credit_ = initial_credit;
  std::int64_t credit_owed_ = 0;
  MatchQueue<Transfer> receives_;
  MatchQueue<Transfer> offered_;
  MatchQueue<Transfer> accepted_;
  MatchQueue<Arrival> unmatched_;
  Queue<Arrival> out_of_turn_;
};

}  // namespace stretto::ucp
