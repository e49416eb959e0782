// UCX's own put and get are not used: over TCP it emulates them in short pieces, at a third of the
// speed of a rendezvous. Over RDMA, a rendezvous is the adapter's read from the sender's memory.
#include "components/tl/ucp/one_sided/ucp_courier.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "base/error.h"

namespace stretto::ucp {
namespace {

using Errand = Courier::Errand;

constexpr unsigned parcel_message_id = 0;

ucp_request_param_t parameters_for(MemoryKind kind, Errand& errand) {
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                          UCP_OP_ATTR_FIELD_MEMORY_TYPE,
          .user_data = &errand,
          .memory_type = kind == MemoryKind::host ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_CUDA};
}

void on_ended(void* request, ucs_status_t status, void* errand) {
  *static_cast<Errand*>(errand) = status == UCS_OK ? Errand::done : Errand::failed;
  if (request != nullptr) {
    ucp_request_free(request);
  }
}

void track(ucs_status_ptr_t started, Errand& errand) {
  errand = Errand::open;
  if (!UCS_PTR_IS_PTR(started)) {
    on_ended(nullptr, UCS_PTR_RAW_STATUS(started), &errand);
  }
}

class ShortContents final : public Courier::Contents {
 public:
  explicit ShortContents(ConstBytes bytes) : bytes_(bytes.begin(), bytes.end()) {}

  void land(Bytes to, MemoryKind /*kind*/, Errand& errand) override {
    std::ranges::copy(bytes_, to.begin());
    errand = Errand::done;
  }

 private:
  std::vector<std::byte> bytes_;
};

class LongContents final : public Courier::Contents {
 public:
  LongContents(ucp_worker_h worker, void* announcement)
      : worker_(worker), announcement_(announcement) {}
  ~LongContents() override {
    if (announcement_ != nullptr) {
      ucp_am_data_release(worker_, announcement_);
    }
  }

  void land(Bytes to, MemoryKind kind, Errand& errand) override {
    ucp_request_param_t parameters = parameters_for(kind, errand);
    parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t, void* ended) {
      on_ended(request, status, ended);
    };
    track(ucp_am_recv_data_nbx(worker_, std::exchange(announcement_, nullptr), to.data(), to.size(),
                               &parameters),
          errand);
  }

 private:
  ucp_worker_h worker_;
  void* announcement_;
};

class UcpCourier final : public Courier {
 public:
  explicit UcpCourier(Worker worker);
  ~UcpCourier() override;

  std::vector<std::byte> address() const override { return worker_.address(); }
  void deliver_to(Recipient& recipient) override { recipient_ = &recipient; }
  void connect(Rank peer, ConstBytes address) override;
  bool reaches(Rank peer, MemoryKind kind) const override;
  void disconnect(Rank peer) override;
  void send(Rank to, ConstBytes label, ConstBytes contents, MemoryKind kind,
            Errand& errand) override;
  bool poll() override;

 private:
  struct Line {
    ucp_ep_h endpoint = nullptr;
    bool reaches_gpus = false;
    ucs_status_t failure = UCS_OK;  // One that the recipient has yet to hear of.
    Request closing;
  };

  // UCX is not left before its callback returns, so nothing is delivered from inside one.
  struct Delivery {
    std::vector<std::byte> label;
    std::unique_ptr<Contents> contents;
  };

  static ucs_status_t on_message(void* courier, const void* label, std::size_t label_bytes,
                                 void* payload, std::size_t bytes,
                                 const ucp_am_recv_param_t* details) noexcept;
  static void on_error(void* courier, ucp_ep_h endpoint, ucs_status_t status) noexcept;

  Worker worker_;
  Recipient* recipient_ = nullptr;
  std::vector<Line> lines_;  // By rank.
  std::deque<Delivery> deliveries_;
  bool has_failures_ = false;
};

UcpCourier::UcpCourier(Worker worker) : worker_(std::move(worker)) {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
  check(ucp_worker_query(worker_.get(), &attributes), "asking for UCX's longest header");
  if (attributes.max_am_header < longest_label) {
    fail(UCC_ERR_NOT_SUPPORTED, "channels need message headers of {} bytes, but UCX allows {}",
         longest_label, attributes.max_am_header);
  }
  worker_.on_message(parcel_message_id, on_message, this);
}

UcpCourier::~UcpCourier() {
  constexpr unsigned most_polls = 1000;
  for (Rank peer = 0; peer < lines_.size(); ++peer) {
    disconnect(peer);
  }
  const auto has_closed = [](const Line& line) { return line.closing.ended(); };
  for (unsigned polls = 0; polls < most_polls && !std::ranges::all_of(lines_, has_closed);
       ++polls) {
    worker_.progress();
  }
}

void UcpCourier::connect(Rank peer, ConstBytes address) {
  lines_.resize(std::max<std::size_t>(lines_.size(), peer + 1));
  Line& line = lines_[peer];
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_error, this}};
  check(ucp_ep_create(worker_.get(), &params, &line.endpoint),
        fmt::format("connecting to rank {}", peer));
  // Over TCP, UCX would stage GPU memory itself, with copies that block.
  line.reaches_gpus = (worker_.memory_types() & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0 &&
                      medium_of(line.endpoint) == Medium::rdma;
}

bool UcpCourier::reaches(Rank peer, MemoryKind kind) const {
  return kind == MemoryKind::host || (kind == MemoryKind::cuda && lines_[peer].reaches_gpus);
}

void UcpCourier::disconnect(Rank peer) {
  if (Line& line = lines_[peer]; line.endpoint != nullptr) {
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
    line.closing = Request(ucp_ep_close_nbx(std::exchange(line.endpoint, nullptr), &force));
  }
}

void UcpCourier::send(Rank to, ConstBytes label, ConstBytes contents, MemoryKind kind,
                      Errand& errand) {
  if (lines_[to].endpoint == nullptr) {
    errand = Errand::failed;
    return;
  }
  ucp_request_param_t parameters = parameters_for(kind, errand);
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags =
      contents.size() < long_contents ? UCP_AM_SEND_FLAG_EAGER : UCP_AM_SEND_FLAG_RNDV;
  parameters.cb.send = on_ended;
  track(ucp_am_send_nbx(lines_[to].endpoint, parcel_message_id, label.data(), label.size(),
                        contents.data(), contents.size(), &parameters),
        errand);
}

ucs_status_t UcpCourier::on_message(void* courier, const void* label, std::size_t label_bytes,
                                    void* payload, std::size_t bytes,
                                    const ucp_am_recv_param_t* details) noexcept {
  auto& self = *static_cast<UcpCourier*>(courier);
  const auto* const text = static_cast<const std::byte*>(label);
  Delivery& delivery = self.deliveries_.emplace_back(Delivery{{text, text + label_bytes}, nullptr});
  if ((details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
    delivery.contents = std::make_unique<LongContents>(self.worker_.get(), payload);
    return UCS_INPROGRESS;
  }
  if (bytes != 0) {
    delivery.contents =
        std::make_unique<ShortContents>(ConstBytes(static_cast<std::byte*>(payload), bytes));
  }
  return UCS_OK;
}

void UcpCourier::on_error(void* courier, ucp_ep_h endpoint, ucs_status_t status) noexcept {
  auto& self = *static_cast<UcpCourier*>(courier);
  for (Line& line : self.lines_) {
    line.failure = line.endpoint == endpoint ? status : line.failure;
  }
  self.has_failures_ = true;
}

bool UcpCourier::poll() {
  const bool moved = worker_.progress() || !deliveries_.empty();
  for (; !deliveries_.empty(); deliveries_.pop_front()) {
    recipient_->on_parcel(deliveries_.front().label, std::move(deliveries_.front().contents));
  }
  if (std::exchange(has_failures_, false)) {
    for (Rank peer = 0; peer < lines_.size(); ++peer) {
      if (const ucs_status_t failure = std::exchange(lines_[peer].failure, UCS_OK);
          failure != UCS_OK) {
        disconnect(peer);
        recipient_->on_unreachable(peer, ucs_status_string(failure));
      }
    }
  }
  return moved;
}

}  // namespace

std::unique_ptr<Courier> open_courier(Worker worker) {
  return std::make_unique<UcpCourier>(std::move(worker));
}

}  // namespace stretto::ucp
