// UCX's own put and get are not used: over TCP it emulates them in short pieces, at a third of the
// speed of a rendezvous. Over RDMA, a rendezvous is the adapter's read from the sender's memory.
#include "components/tl/ucp/one_sided/ucp_am_transport.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "base/error.h"

namespace stretto::ucp {
namespace {

constexpr unsigned proxy_message_id = 0;

ucp_request_param_t parameters_for(MemoryKind kind, AmRequestStatus& request_status) {
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                          UCP_OP_ATTR_FIELD_MEMORY_TYPE,
          .user_data = &request_status,
          .memory_type = kind == MemoryKind::host ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_CUDA};
}

void on_complete(void* request, ucs_status_t status, void* request_status) {
  *static_cast<AmRequestStatus*>(request_status) =
      status == UCS_OK ? AmRequestStatus::done : AmRequestStatus::failed;
  if (request != nullptr) {
    ucp_request_free(request);
  }
}

void track(ucs_status_ptr_t started, AmRequestStatus& request_status) {
  request_status = AmRequestStatus::in_progress;
  if (!UCS_PTR_IS_PTR(started)) {
    on_complete(nullptr, UCS_PTR_RAW_STATUS(started), &request_status);
  }
}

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
  RendezvousPayload(ucp_worker_h worker, void* rndv_descriptor)
      : worker_(worker), rndv_descriptor_(rndv_descriptor) {}
  ~RendezvousPayload() override {
    if (rndv_descriptor_ != nullptr) {
      ucp_am_data_release(worker_, rndv_descriptor_);
    }
  }

  void receive_into(Bytes to, MemoryKind kind, AmRequestStatus& request_status) override {
    ucp_request_param_t parameters = parameters_for(kind, request_status);
    parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* user_data) {
      on_complete(request, status, user_data);
    };
    track(ucp_am_recv_data_nbx(worker_, std::exchange(rndv_descriptor_, nullptr), to.data(),
                               to.size(), &parameters),
          request_status);
  }

 private:
  ucp_worker_h worker_;
  void* rndv_descriptor_;
};

// The ActiveMessageTransport over UCP active messages.
class UcpAmTransport final : public ActiveMessageTransport {
 public:
  explicit UcpAmTransport(Worker worker);
  ~UcpAmTransport() override;

  std::vector<std::byte> address() const override { return worker_.address(); }
  void set_handler(Handler& handler) override { handler_ = &handler; }
  void connect(Rank peer, ConstBytes address) override;
  bool supports_memory(Rank peer, MemoryKind kind) const override;
  void disconnect(Rank peer) override;
  void send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
            AmRequestStatus& request_status) override;
  bool poll() override;
  std::size_t max_header_bytes() const override { return max_header_bytes_; }

 private:
  struct PeerEndpoint {
    ucp_ep_h endpoint = nullptr;
    bool supports_gpu_memory = false;
    ucs_status_t failure = UCS_OK;  // Not yet reported to the handler.
    PolledRequest closing;
  };

  // A message that waits for `poll`, because the handler must not run inside a UCX callback.
  struct ReceivedMessage {
    std::vector<std::byte> header;
    std::unique_ptr<Payload> payload;
  };

  static ucs_status_t on_message(void* am_transport, const void* header, std::size_t header_bytes,
                                 void* data, std::size_t bytes,
                                 const ucp_am_recv_param_t* details) noexcept;
  static void on_error(void* am_transport, ucp_ep_h endpoint, ucs_status_t status) noexcept;

  Worker worker_;
  std::size_t max_header_bytes_ = 0;
  Handler* handler_ = nullptr;
  std::vector<PeerEndpoint> endpoints_;  // By rank.
  std::deque<ReceivedMessage> received_;
  bool has_failures_ = false;
};

UcpAmTransport::UcpAmTransport(Worker worker) : worker_(std::move(worker)) {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
  check(ucp_worker_query(worker_.get(), &attributes), "asking for UCX's longest header");
  max_header_bytes_ = attributes.max_am_header;
  worker_.on_message(proxy_message_id, on_message, this);
}

UcpAmTransport::~UcpAmTransport() {
  constexpr unsigned max_polls = 1000;
  for (Rank peer = 0; peer < endpoints_.size(); ++peer) {
    disconnect(peer);
  }
  const auto has_closed = [](const PeerEndpoint& entry) { return entry.closing.is_complete(); };
  for (unsigned polls = 0; polls < max_polls && !std::ranges::all_of(endpoints_, has_closed);
       ++polls) {
    worker_.progress();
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
  // Over TCP, UCX would stage GPU memory itself, with copies that block.
  entry.supports_gpu_memory = (worker_.memory_types() & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0 &&
                              medium_of(entry.endpoint) == Medium::rdma;
}

bool UcpAmTransport::supports_memory(Rank peer, MemoryKind kind) const {
  return kind == MemoryKind::host ||
         (kind == MemoryKind::cuda && endpoints_[peer].supports_gpu_memory);
}

void UcpAmTransport::disconnect(Rank peer) {
  if (PeerEndpoint& entry = endpoints_[peer]; entry.endpoint != nullptr) {
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
    entry.closing = PolledRequest(ucp_ep_close_nbx(std::exchange(entry.endpoint, nullptr), &force));
  }
}

void UcpAmTransport::send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
                          AmRequestStatus& request_status) {
  if (endpoints_[to].endpoint == nullptr) {
    request_status = AmRequestStatus::failed;
    return;
  }
  ucp_request_param_t parameters = parameters_for(kind, request_status);
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags =
      payload.size() < rendezvous_threshold ? UCP_AM_SEND_FLAG_EAGER : UCP_AM_SEND_FLAG_RNDV;
  parameters.cb.send = on_complete;
  track(ucp_am_send_nbx(endpoints_[to].endpoint, proxy_message_id, header.data(), header.size(),
                        payload.data(), payload.size(), &parameters),
        request_status);
}

ucs_status_t UcpAmTransport::on_message(void* am_transport, const void* header,
                                        std::size_t header_bytes, void* data, std::size_t bytes,
                                        const ucp_am_recv_param_t* details) noexcept {
  auto& self = *static_cast<UcpAmTransport*>(am_transport);
  const auto* const text = static_cast<const std::byte*>(header);
  ReceivedMessage& message =
      self.received_.emplace_back(ReceivedMessage{{text, text + header_bytes}, nullptr});
  if ((details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
    message.payload = std::make_unique<RendezvousPayload>(self.worker_.get(), data);
    return UCS_INPROGRESS;
  }
  if (bytes != 0) {
    message.payload =
        std::make_unique<EagerPayload>(ConstBytes(static_cast<std::byte*>(data), bytes));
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
  const bool moved = worker_.progress() || !received_.empty();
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
