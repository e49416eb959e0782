#pragma once

#include <list>
#include <map>

#include "components/tl/ucp/one_sided/am_request.h"

namespace stretto::ucp {

// A rendezvous made of an offer, a get and a receipt, for EFA. On an endpoint that handles errors,
// UCX's own moves data in place only if the NIC can invalidate keys, which EFA cannot. Once that
// rendezvous is turned off, a get does. Destroy it after the worker, and call `close` before.
class GetRendezvous : NonMovable {
 public:
  GetRendezvous(const Worker& worker, RegistrationTable& registrations)
      : worker_(worker), registrations_(registrations) {}

  // The address that this rank's peers are given.
  void set_own_address(ConstBytes address);
  void connect(Rank peer, ConstBytes address, ucp_ep_h endpoint);
  // Fails the offers to that peer, whose endpoint is being closed.
  void disconnect(Rank peer);
  // Frees what belongs to the worker.
  void close();

  // As ActiveMessageTransport::send.
  void send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
            AmRequestStatus& request_status);
  std::unique_ptr<ActiveMessageTransport::Payload> on_offer(ConstBytes body);
  void on_receipt(ConstBytes header);
  // Returns whether it made progress.
  bool poll();

 private:
  class OfferedPayload;

  // The start of an offer's body. The packed key follows.
  struct OfferPrefix {
    std::uint64_t sender;  // A hash of its address.
    std::uint64_t id;
    std::uint64_t address;
  };

  // A payload that waits to be got.
  struct Offer {
    Rank peer;
    AmRequestStatus* request_status;  // Null once it has been set.
    std::vector<std::byte> header;
    std::vector<std::byte> body = {};
    RegistrationTable::Handle region = {};
    AmRequestStatus sent = AmRequestStatus::in_progress;
  };

  // A get, and then its receipt.
  struct Get {
    Rank peer;
    std::uint64_t offer_id;
    AmRequestStatus* request_status = nullptr;  // Null if the payload is discarded.
    std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)> key{nullptr, ucp_rkey_destroy};
    AmRequestStatus status = AmRequestStatus::done;
    bool is_sending_receipt = false;
  };

  void start(Get& get, ConstBytes body, Bytes to, MemoryKind kind);
  bool advance(Get& get);

  const Worker& worker_;
  RegistrationTable& registrations_;
  std::uint64_t name_ = 0;
  std::map<std::uint64_t, Rank> rank_by_name_;
  std::map<Rank, ucp_ep_h> endpoints_;  // Null once closed.
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, Offer> offers_;  // By id.
  std::list<Get> gets_;
};

}  // namespace stretto::ucp
