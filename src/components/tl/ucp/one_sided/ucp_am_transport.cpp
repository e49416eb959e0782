// Long payloads go by rendezvous, which over RDMA is the adapter's read from the sender's memory.
// Over TCP, UCX emulates its put and get in short pieces, at a third of that speed.
#include "components/tl/ucp/one_sided/ucp_am_transport.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "components/tl/ucp/one_sided/get_rendezvous.h"
#include "components/tl/ucp/one_sided/handshake.h"
#include "components/tl/ucp/one_sided/rdma_resources.h"

namespace stretto::ucp {
namespace {

// A payload that arrived with its header.
class EagerPayload final : public ActiveMessageTransport::Payload {
 public:
  explicit EagerPayload(ConstBytes bytes) : bytes_(bytes.begin(), bytes.end()) {}

  void receive_into(Bytes to, MemoryKind /*kind*/, AmRequestStatus& request_status) override {
    std::ranges::copy(bytes_, to.begin());
    request_status = AmRequestStatus::done;
  }

 private:
  std::vector<std::byte> bytes_;
};

// A payload that is still at the sender.
class RendezvousPayload final : public ActiveMessageTransport::Payload {
 public:
  RendezvousPayload(ucp_worker_h worker, const RegistrationTable& registrations,
                    void* rndv_descriptor)
      : worker_(worker), registrations_(registrations), rndv_descriptor_(rndv_descriptor) {}
  ~RendezvousPayload() override {
    if (rndv_descriptor_ != nullptr) {
      ucp_am_data_release(worker_, rndv_descriptor_);
    }
  }

  void receive_into(Bytes to, MemoryKind kind, AmRequestStatus& request_status) override {
    ucp_request_param_t parameters =
        parameters_for(kind, registrations_.find_covering(to).get(), request_status);
    parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* user_data) {
      on_complete(request, status, user_data);
    };
    track(ucp_am_recv_data_nbx(worker_, std::exchange(rndv_descriptor_, nullptr), to.data(),
                               to.size(), &parameters),
          request_status);
  }

 private:
  ucp_worker_h worker_;
  const RegistrationTable& registrations_;
  void* rndv_descriptor_;
};

// The ActiveMessageTransport over UCP active messages.
class UcpAmTransport final : public ActiveMessageTransport {
 public:
  explicit UcpAmTransport(Worker worker);
  ~UcpAmTransport() override;

  std::vector<std::byte> address() const override { return address_; }
  void register_memory(Bytes range, MemoryKind kind) override;
  void set_handler(Handler& handler) override { handler_ = &handler; }
  void connect(Rank peer, ConstBytes address) override;
  bool uses_rdma(Rank peer) const override { return endpoints_[peer].uses_rdma; }
  void disconnect(Rank peer) override;
  void send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
            AmRequestStatus& request_status) override;
  bool poll() override;
  std::size_t max_header_bytes() const override { return max_header_bytes_; }

 private:
  struct Send {
    ConstBytes header;
    ConstBytes payload;
    MemoryKind kind;
    AmRequestStatus* request_status;
  };

  // During its handshake an endpoint is given no buffer, so that its close can wait for the end.
  struct PeerEndpoint {
    ucp_ep_h endpoint = nullptr;      // Null once disconnected.
    ucp_ep_h disconnected = nullptr;  // Until it is closed.
    bool uses_rdma = false;
    ucs_status_t failure = UCS_OK;  // Not yet reported to the handler.
    PolledRequest closing;
    std::vector<Send> held_sends;
  };

  // A message that waits for `poll`, because the handler must not run inside a UCX callback.
  struct ReceivedMessage {
    std::vector<std::byte> header;
    std::unique_ptr<Payload> payload;
  };

  template <AmId id>
  static ucs_status_t on_message(void* am_transport, const void* header, std::size_t header_bytes,
                                 void* data, std::size_t bytes,
                                 const ucp_am_recv_param_t* details) noexcept;
  static void on_error(void* am_transport, ucp_ep_h endpoint, ucs_status_t status) noexcept;

  void start(Rank to, const Send& send);
  void start_held_work(Rank peer);
  bool progress();

  RegistrationTable registrations_;
  std::vector<std::shared_ptr<void>> registered_;  // They outlast the worker's requests.
  GetRendezvous gets_{worker_, registrations_};
  Worker worker_;
  std::vector<std::byte> address_ = worker_.address();
  std::size_t max_header_bytes_ = 0;
  Handler* handler_ = nullptr;
  std::vector<PeerEndpoint> endpoints_;   // By rank.
  std::map<Rank, Handshake> handshakes_;  // Those that have not ended.
  std::deque<ReceivedMessage> received_;
  bool has_failures_ = false;
};

UcpAmTransport::UcpAmTransport(Worker worker) : worker_(std::move(worker)) {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
  check(ucp_worker_query(worker_.get(), &attributes), "asking for UCX's longest header");
  max_header_bytes_ = attributes.max_am_header;
  gets_.set_own_address(address_);
  worker_.on_message(static_cast<unsigned>(AmId::message), on_message<AmId::message>, this);
  worker_.on_message(static_cast<unsigned>(AmId::offer), on_message<AmId::offer>, this);
  worker_.on_message(static_cast<unsigned>(AmId::receipt), on_message<AmId::receipt>, this);
  worker_.on_message(static_cast<unsigned>(AmId::handshake), on_message<AmId::handshake>, this);
}

UcpAmTransport::~UcpAmTransport() {
  constexpr unsigned max_polls = 1000;
  for (Rank peer = 0; peer < endpoints_.size(); ++peer) {
    disconnect(peer);
  }
  const auto has_closed = [](const PeerEndpoint& entry) { return entry.closing.is_complete(); };
  // UCX cancels an endpoint's requests in a later poll, even if it has closed at once.
  for (unsigned polls = 0; polls < max_polls; ++polls) {
    if (!progress() && std::ranges::all_of(endpoints_, has_closed)) {
      break;
    }
  }
  gets_.close();
}

void UcpAmTransport::register_memory(Bytes range, MemoryKind kind) {
  const bool is_host = kind == MemoryKind::host;
  const std::uint64_t nics = rdma_domains(description_of(worker_.context()));
  if (nics == 0) {
    return is_host ? void() : fail(UCC_ERR_NOT_SUPPORTED, "UCX has no RDMA device");
  }
  if (!is_host && (worker_.memory_types() & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) == 0) {
    fail(UCC_ERR_NO_RESOURCE, "this UCX has no CUDA support, or UCX_TLS excludes it");
  }
  registered_.push_back(registrations_.add(worker_, range, type_of(kind)));
  // UCX skips a NIC that cannot register the memory, and would then copy it behind our back.
  if (!is_host &&
      (nics & ~domains_of(worker_.context(), registrations_.find_covering(range).get())) != 0) {
    fail(UCC_ERR_NO_RESOURCE,
         "the NIC cannot register GPU memory. That takes nvidia_peermem, or dma-buf with UCX 1.14, "
         "Linux 5.12 and NVIDIA's open driver");
  }
}

void UcpAmTransport::connect(Rank peer, ConstBytes address) {
  endpoints_.resize(std::max<std::size_t>(endpoints_.size(), peer + 1));
  PeerEndpoint& entry = endpoints_[peer];
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_error, this}};
  check(ucp_ep_create(worker_.get(), &params, &entry.endpoint),
        fmt::format("connecting to rank {}", peer));
  gets_.connect(peer, address, entry.endpoint);
  entry.uses_rdma = has_rdma_rendezvous(description_of(entry.endpoint));
  handshakes_.emplace(peer, entry.endpoint);
}

void UcpAmTransport::disconnect(Rank peer) {
  PeerEndpoint& entry = endpoints_[peer];
  if (entry.endpoint != nullptr) {
    entry.disconnected = std::exchange(entry.endpoint, nullptr);
    gets_.disconnect(peer);
    start_held_work(peer);
  }
}

void UcpAmTransport::send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
                          AmRequestStatus& request_status) {
  const Send send{header, payload, kind, &request_status};
  if (PeerEndpoint& entry = endpoints_[to]; handshakes_.contains(to) && entry.endpoint != nullptr) {
    request_status = AmRequestStatus::in_progress;
    entry.held_sends.push_back(send);
  } else {
    start(to, send);
  }
}

// It fails if the peer is disconnected.
void UcpAmTransport::start(Rank to, const Send& send) {
  const auto& [header, payload, kind, request_status] = send;
  const bool is_eager = kind == MemoryKind::host && payload.size() < rendezvous_threshold;
  if (!is_eager && worker_.rendezvous() == Rendezvous::by_get) {
    return gets_.send(to, header, payload, kind, *request_status);
  }
  send_am(endpoints_[to].endpoint, AmId::message, header, payload,
          is_eager ? UCP_AM_SEND_FLAG_EAGER : UCP_AM_SEND_FLAG_RNDV,
          parameters_for(kind, is_eager ? nullptr : registrations_.find_covering(payload).get(),
                         *request_status));
}

void UcpAmTransport::start_held_work(Rank peer) {
  PeerEndpoint& entry = endpoints_[peer];
  for (const Send& send : std::exchange(entry.held_sends, {})) {
    start(peer, send);
  }
  if (entry.disconnected != nullptr && !handshakes_.contains(peer)) {
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
    entry.closing =
        PolledRequest(ucp_ep_close_nbx(std::exchange(entry.disconnected, nullptr), &force));
  }
}

// Returns whether it made progress.
bool UcpAmTransport::progress() {
  bool moved = worker_.progress();
  for (auto entry = handshakes_.begin(); entry != handshakes_.end();) {
    if (const auto current = entry++; current->second.poll()) {
      start_held_work(handshakes_.extract(current).key());
      moved = true;
    }
  }
  return moved;
}

template <AmId id>
ucs_status_t UcpAmTransport::on_message(void* am_transport, const void* header,
                                        std::size_t header_bytes, void* data, std::size_t bytes,
                                        const ucp_am_recv_param_t* details) noexcept {
  auto& self = *static_cast<UcpAmTransport*>(am_transport);
  const auto* const text = static_cast<const std::byte*>(header);
  if (id == AmId::handshake) {
    for (auto& [peer, handshake] : self.handshakes_) {
      handshake.on_message_from(details->reply_ep);
    }
    return UCS_OK;
  }
  if (id == AmId::receipt) {
    self.gets_.on_receipt({text, header_bytes});
    return UCS_OK;
  }
  ReceivedMessage& message =
      self.received_.emplace_back(ReceivedMessage{{text, text + header_bytes}, nullptr});
  if ((details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
    message.payload =
        std::make_unique<RendezvousPayload>(self.worker_.get(), self.registrations_, data);
    return UCS_INPROGRESS;
  }
  if (const ConstBytes body(static_cast<std::byte*>(data), bytes); !body.empty()) {
    message.payload =
        id == AmId::offer ? self.gets_.on_offer(body) : std::make_unique<EagerPayload>(body);
  }
  return UCS_OK;
}

void UcpAmTransport::on_error(void* am_transport, ucp_ep_h endpoint, ucs_status_t status) noexcept {
  auto& self = *static_cast<UcpAmTransport*>(am_transport);
  for (PeerEndpoint& entry : self.endpoints_) {
    entry.failure = entry.endpoint == endpoint ? status : entry.failure;
  }
  self.has_failures_ = true;
}

bool UcpAmTransport::poll() {
  bool moved = progress() || !received_.empty();
  moved |= gets_.poll();
  for (; !received_.empty(); received_.pop_front()) {
    handler_->on_message(received_.front().header, std::move(received_.front().payload));
  }
  if (std::exchange(has_failures_, false)) {
    for (Rank peer = 0; peer < endpoints_.size(); ++peer) {
      if (const ucs_status_t failure = std::exchange(endpoints_[peer].failure, UCS_OK);
          failure != UCS_OK) {
        disconnect(peer);
        handler_->on_unreachable(peer, ucs_status_string(failure));
      }
    }
  }
  return moved;
}

}  // namespace

std::unique_ptr<ActiveMessageTransport> open_am_transport(Worker worker) {
  return std::make_unique<UcpAmTransport>(std::move(worker));
}

}  // namespace stretto::ucp
