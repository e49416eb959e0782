#include "components/tl/ucp/one_sided/get_rendezvous.h"

#include <cstring>
#include <utility>

#include "base/hash.h"
#include "components/tl/ucp/one_sided/rdma_resources.h"

namespace stretto::ucp {
namespace {

std::uint64_t name_of(ConstBytes address) {
  return hash_of(std::string_view(reinterpret_cast<const char*>(address.data()), address.size()));
}

template <class T>
T start_of(ConstBytes bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

// A payload that is still at the sender, which gets a receipt even if it is discarded.
class GetRendezvous::OfferedPayload final : public ActiveMessageTransport::Payload {
 public:
  OfferedPayload(GetRendezvous& owner, ConstBytes body)
      : owner_(owner), body_(body.begin(), body.end()) {
    const auto prefix = start_of<OfferPrefix>(body);
    get_.push_back({owner.rank_by_name_.at(prefix.sender), prefix.id});
  }
  ~OfferedPayload() override { owner_.gets_.splice(owner_.gets_.end(), get_); }

  void receive_into(Bytes to, MemoryKind kind, AmRequestStatus& request_status) override {
    Get& get = get_.front();
    owner_.gets_.splice(owner_.gets_.end(), get_);
    request_status = AmRequestStatus::in_progress;
    get.request_status = &request_status;
    owner_.start(get, body_, to, kind);
  }

 private:
  GetRendezvous& owner_;
  std::vector<std::byte> body_;
  std::list<Get> get_;  // Until it joins the owner's.
};

void GetRendezvous::set_own_address(ConstBytes address) { name_ = name_of(address); }

void GetRendezvous::connect(Rank peer, ConstBytes address, ucp_ep_h endpoint) {
  rank_by_name_[name_of(address)] = peer;
  endpoints_[peer] = endpoint;
}

void GetRendezvous::disconnect(Rank peer) {
  endpoints_[peer] = nullptr;
  for (auto& [id, offer] : offers_) {
    if (offer.peer == peer && offer.request_status != nullptr) {
      *std::exchange(offer.request_status, nullptr) = AmRequestStatus::failed;
    }
  }
}

void GetRendezvous::close() {
  for (Get& get : gets_) {
    get.key.reset();
  }
}

void GetRendezvous::send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
                         AmRequestStatus& request_status) {
  if (endpoints_[to] == nullptr) {
    request_status = AmRequestStatus::failed;
    return;
  }
  request_status = AmRequestStatus::in_progress;
  const OfferPrefix prefix{name_, ++last_id_, reinterpret_cast<std::uintptr_t>(payload.data())};
  Offer& offer =
      offers_.emplace(prefix.id, Offer{to, &request_status, {header.begin(), header.end()}})
          .first->second;
  offer.region = registrations_.find_covering(payload);
  if (!offer.region) {
    // It stays out of the table, since another transfer could outlast this one.
    offer.region = map_memory(worker_, {const_cast<std::byte*>(payload.data()), payload.size()},
                              type_of(kind));
  }
  offer.body = packed_key(worker_.context(), offer.region.get());
  offer.body.insert(offer.body.begin(), bytes_of(prefix).begin(), bytes_of(prefix).end());
  send_am(endpoints_[to], AmId::offer, offer.header, offer.body, UCP_AM_SEND_FLAG_EAGER,
          parameters_for(MemoryKind::host, nullptr, offer.sent));
}

std::unique_ptr<ActiveMessageTransport::Payload> GetRendezvous::on_offer(ConstBytes body) {
  if (!rank_by_name_.contains(start_of<OfferPrefix>(body).sender)) {
    return nullptr;  // It was masked before it could be connected.
  }
  return std::make_unique<OfferedPayload>(*this, body);
}

void GetRendezvous::on_receipt(ConstBytes header) {
  const auto offer = offers_.find(start_of<std::uint64_t>(header));
  if (offer != offers_.end() && offer->second.request_status != nullptr) {
    *std::exchange(offer->second.request_status, nullptr) = AmRequestStatus::done;
  }
}

void GetRendezvous::start(Get& get, ConstBytes body, Bytes to, MemoryKind kind) {
  ucp_ep_h endpoint = endpoints_[get.peer];
  if (endpoint == nullptr) {
    get.status = AmRequestStatus::failed;
    return;
  }
  ucp_rkey_h key = nullptr;
  check(ucp_ep_rkey_unpack(endpoint, &body[sizeof(OfferPrefix)], &key), "unpacking a peer's key");
  get.key.reset(key);
  const ucp_request_param_t parameters =
      parameters_for(kind, registrations_.find_covering(to).get(), get.status);
  track(ucp_get_nbx(endpoint, to.data(), to.size(), start_of<OfferPrefix>(body).address, key,
                    &parameters),
        get.status);
}

// Returns whether the get and its receipt are over.
bool GetRendezvous::advance(Get& get) {
  if (get.status != AmRequestStatus::in_progress && !std::exchange(get.is_sending_receipt, true)) {
    if (get.request_status != nullptr) {
      *get.request_status = get.status;
    }
    send_am(endpoints_[get.peer], AmId::receipt, bytes_of(get.offer_id), {}, UCP_AM_SEND_FLAG_EAGER,
            parameters_for(MemoryKind::host, nullptr, get.status));
  }
  return get.status != AmRequestStatus::in_progress;
}

bool GetRendezvous::poll() {
  std::erase_if(offers_, [](const auto& entry) {
    return entry.second.request_status == nullptr &&
           entry.second.sent != AmRequestStatus::in_progress;
  });
  return gets_.remove_if([this](Get& get) { return advance(get); }) != 0;
}

}  // namespace stretto::ucp
