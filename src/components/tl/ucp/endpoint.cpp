#include "components/tl/ucp/endpoint.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

namespace stretto::ucp {
namespace {

// The arguments that UCX's send and receive calls need for one request.
struct RequestArgs {
  RequestArgs(UcxRequest& request, const IndirectDatatype& indirect_datatype)
      : buffer(request.is_indirect ? static_cast<void*>(&request) : request.data.data()),
        count(request.is_indirect ? 1 : request.data.size()),
        parameters{
            .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                            UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE |
                            UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            .datatype = request.is_indirect ? indirect_datatype.get() : ucp_dt_make_contig(1),
            .user_data = &request,
            .memory_type = UCS_MEMORY_TYPE_HOST} {
    if (request.region) {
      parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
      parameters.memh = request.region.get();
    }
  }

  void* buffer;
  std::size_t count;
  ucp_request_param_t parameters;
};

// A rendezvous costs one round trip over TCP and two elsewhere, where it saves two copies.
std::size_t default_eager_limit(bool is_remote, Medium medium) {
  if (!is_remote) {
    return 8 * kib;
  }
  return medium == Medium::rdma ? 32 * kib : 128 * kib;
}

// UCX registers a source for writing too, and newer versions fail the send if they cannot. The
// kernel adds zero to a word at each end, and reports a read-only page where a store would fault.
bool is_writable(ConstBytes buffer) {
  const auto accepts_store = [](const std::byte* byte) {
    const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(byte) / sizeof(int) * sizeof(int);
    return syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
  };
  return accepts_store(&buffer.front()) && accepts_store(&buffer.back());
}

}  // namespace

Error cancellation() { return {UCC_ERR_NO_MESSAGE, "the transfer was cancelled"}; }

std::vector<std::byte> WorkerState::address() const {
  std::vector<std::uint64_t> words = worker.listeners();
  words.insert(words.begin(), {std::uint64_t{worker.has_shared_memory()}, words.size()});
  const ConstBytes prefix = std::as_bytes(std::span(words));
  std::vector<std::byte> address = worker.address();
  address.insert(address.begin(), prefix.begin(), prefix.end());
  return address;
}

bool WorkerState::uses_network_to(const Peer& peer) const {
  return peer.location.node != self.location.node || !worker.has_shared_memory() ||
         decode<std::uint64_t>(peer.address("ucp").value().data()) == 0;
}

void WorkerState::progress_send_queues() {
  std::erase_if(backlogged, [](Endpoint* endpoint) { return endpoint->progress_send_queue(); });
}

Endpoint::Endpoint(WorkerState& state, const Peer& peer)
    : state_(state),
      is_remote_(peer.location.node != state.self.location.node),
      progress_calls_at_creation_(state.progress_calls) {
  const std::byte* address = peer.address("ucp").value().data() + sizeof(std::uint64_t);
  const auto take_word = [&] {
    return decode<std::uint64_t>(std::exchange(address, address + sizeof(std::uint64_t)));
  };
  // In the other mode UCX logs an error if a TCP peer leaves just as this rank flushes.
  has_peer_error_mode_ = state.uses_network_to(peer);
  for (std::uint64_t listeners = take_word(); listeners > 0; --listeners) {
    state.sockets.add_peer_listener(take_word());
  }

  const auto on_error = [](void* self, ucp_ep_h, ucs_status_t status) {
    static_cast<Endpoint*>(self)->fail(ucs_status_string(status));
  };
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(address),
      .err_mode = has_peer_error_mode_ ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
      .err_handler = {on_error, this}};
  if (const ucs_status_t status = ucp_ep_create(state.worker.get(), &params, &handle_);
      status != UCS_OK) {
    handle_ = nullptr;
    fail(ucs_status_string(status));
    return;
  }
  medium_ = medium_of(handle_);
  eager_limit_ =
      state.eager_limit != 0 ? state.eager_limit : default_eager_limit(is_remote_, medium_);
  if (medium_ == Medium::tcp) {
    eager_limit_ = std::min(eager_limit_, fragment_bytes);
    at_once_ = state.worker.sends_at_once_over_tcp();
  }
  state.sockets.note_new_socket();
}

// The worker is destroyed or abandoned by now, so UCX no longer uses these requests.
Endpoint::~Endpoint() {
  for (Queue<UcxRequest>* requests : {&requests_, &failed_requests_}) {
    while (const UcxRequest* request = requests->pop()) {
      delete request;
    }
  }
}

void Endpoint::fail(std::string_view reason) noexcept {
  if (!failure_) {
    failure_.emplace(UCC_ERR_IO_ERROR, fmt::format("the UCX connection failed: {}", reason));
    state_.has_pending_failures = true;
  }
}

bool Endpoint::send_at_once(const Header& header, ConstBytes payload) {
  return (!uses_send_queue() ||
          (is_idle() && payload.size() <= SendQueue::longest_without_trailer)) &&
         try_send(header, payload);
}

bool Endpoint::try_send(const Header& header, ConstBytes payload) {
  static constexpr ucp_request_param_t parameters{
      .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
      .flags = UCP_AM_SEND_FLAG_EAGER};
  if (at_once_ == SendsAtOnce::never || failure_ || is_new()) {
    return false;
  }
  const ucs_status_t status =
      UCS_PTR_RAW_STATUS(ucp_am_send_nbx(handle_, active_message_id, &header, sizeof header,
                                         payload.data(), payload.size(), &parameters));
  if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE) [[unlikely]] {
    fail(ucs_status_string(status));
  }
  return status == UCS_OK;
}

void Endpoint::send_message(const Header& header, ConstBytes payload, Transfer* transfer) {
  if (uses_send_queue()) {
    const bool may_skip_queue =
        queue_.empty() && payload.size() <= SendQueue::longest_without_trailer;
    if (!may_skip_queue || !send_segment(header, payload, transfer)) {
      enqueue(header, payload, transfer);
      send_queued();
    }
    return;
  }
  UcxRequest& request = new_request_with_spare(transfer, payload);
  request.use_bounce_buffer();
  send(request, header, UCP_AM_SEND_FLAG_EAGER);
}

void Endpoint::send_rndv_data(Header header, Transfer& transfer) {
  if (medium_ == Medium::tcp) {
    header.kind = MessageKind::fragment;
    enqueue(header, {transfer.data, transfer.bytes}, &transfer);
    return;
  }
  UcxRequest& request = new_request(&transfer, {transfer.data, transfer.bytes});
  request.region = is_remote_ ? state_.registrations.find_covering(request.data) : nullptr;
  request.is_indirect =
      !is_remote_ || (!request.region && !request.data.empty() && !is_writable(request.data));
  send(request, header, UCP_AM_SEND_FLAG_RNDV);
}

void Endpoint::enqueue(const Header& header, ConstBytes payload, Transfer* transfer) {
  if (!is_backlogged_) {
    state_.backlogged.push_back(this);
    is_backlogged_ = true;
  }
  queue_.push(header, payload, transfer);
}

void Endpoint::send_queued() noexcept {
  try {
    queue_.progress(*this);
  } catch (...) {
    fail(current_error().what());
  }
}

bool Endpoint::progress_send_queue() noexcept {
  send_queued();
  is_backlogged_ = !queue_.empty();
  return !is_backlogged_;
}

void Endpoint::withdraw(const Transfer& transfer) noexcept {
  try {
    queue_.withdraw(transfer);
  } catch (...) {
    fail(current_error().what());
  }
}

bool Endpoint::send_segment(const Header& header, ConstBytes payload, Transfer* transfer) {
  if (!requests_.empty() || is_new()) {
    return false;
  }
  if (try_send(header, payload)) {
    if (transfer != nullptr) {
      transfer->complete();
    }
    return true;
  }
  if (at_once_ == SendsAtOnce::if_there_is_room || failure_) {
    return false;
  }
  // The datatype keeps UCX from sending without a copy.
  UcxRequest& request = new_request_with_spare(transfer, payload);
  request.is_indirect = true;
  send(request, header, UCP_AM_SEND_FLAG_EAGER);
  if (UcxRequest* pending = requests_.front()) {
    pending->use_bounce_buffer();
  }
  return true;
}

void Endpoint::send(UcxRequest& request, const Header& header, std::uint32_t protocol) {
  request.header = header;
  RequestArgs args(request, state_.indirect_datatype);
  args.parameters.flags = protocol;
  args.parameters.cb.send = on_complete;
  track(request, ucp_am_send_nbx(handle_, active_message_id, &request.header, sizeof header,
                                 args.buffer, args.count, &args.parameters));
}

void Endpoint::receive_rndv_data(void* rndv_descriptor, Transfer& transfer) {
  UcxRequest& request = new_request(&transfer, transfer.landing());
  request.is_receive = true;
  request.header.kind = MessageKind::rndv_data;
  request.is_indirect = !is_remote_ || medium_ != Medium::rdma;
  request.region = request.is_indirect ? nullptr : state_.registrations.find_covering(request.data);
  RequestArgs args(request, state_.indirect_datatype);
  args.parameters.cb.recv_am = [](void* ucx_handle, ucs_status_t status, std::size_t,
                                  void* user_data) { on_complete(ucx_handle, status, user_data); };
  track(request, ucp_am_recv_data_nbx(state_.worker.get(), rndv_descriptor, args.buffer, args.count,
                                      &args.parameters));
}

UcxRequest& Endpoint::new_request(Transfer* transfer, Bytes data) {
  UcxRequest& request = *new UcxRequest(*this, transfer, data);
  requests_.push(request);
  if (transfer != nullptr) {
    transfer->wire_state = &request;
  }
  return request;
}

// The bounce buffer comes first, so that no request is left behind if there is no memory for it.
UcxRequest& Endpoint::new_request_with_spare(Transfer* transfer, ConstBytes payload) {
  PooledArray<std::byte> spare(payload.size());
  UcxRequest& request =
      new_request(transfer, {const_cast<std::byte*>(payload.data()), payload.size()});
  request.bounce_buffer = std::move(spare);
  return request;
}

void Endpoint::track(UcxRequest& request, ucs_status_ptr_t started) {
  if (!UCS_PTR_IS_PTR(started)) {
    complete_request(request, UCS_PTR_RAW_STATUS(started));
  }
}

void Endpoint::on_complete(void* ucx_handle, ucs_status_t status, void* user_data) {
  UcxRequest& request = *static_cast<UcxRequest*>(user_data);
  request.endpoint.complete_request(request, status);
  ucp_request_free(ucx_handle);
}

void Endpoint::complete_request(UcxRequest& request, ucs_status_t status) noexcept {
  requests_.remove(request);
  if (status != UCS_OK) {
    // The peer may have left because the team failed, and that control message may still be unread.
    fail(ucs_status_string(status));
    request.is_complete = true;
    failed_requests_.push(request);
    state_.has_pending_failures = true;
    return;
  }
  if (request.transfer != nullptr) {
    request.transfer->complete();
  }
  delete &request;
}

bool Endpoint::reclaim_buffer(UcxRequest& request) const noexcept {
  if (!request.is_indirect) {
    return request.header.kind == MessageKind::eager ||
           (handle_ == nullptr && closing_.is_complete());
  }
  try {
    request.use_bounce_buffer();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// Fails the request's transfer, if UCX can be kept from its buffer.
bool Endpoint::release_transfer(UcxRequest& request) noexcept {
  if (!request.is_complete && !reclaim_buffer(request)) {
    return false;
  }
  Transfer* transfer = std::exchange(request.transfer, nullptr);
  failure_ ? transfer->lose(failure_->what()) : transfer->fail(cancellation());
  return true;
}

// A zero-copy transfer between nodes completes by itself if the peer is alive, and the connection
// then stays usable for other teams. So it gets some time before the connection is closed.
void Endpoint::cancel(UcxRequest& request) noexcept {
  if (!request.is_cancelled && !release_transfer(request)) {
    request.is_cancelled = true;
    give_up_at_ = now() + state_.linger_seconds;
    state_.has_pending_failures = true;
  }
}

bool Endpoint::process_failures() {
  if (failure_) {
    force_close();
    queue_.abandon(failure_->what());
  }
  while (const std::unique_ptr<UcxRequest> request{failed_requests_.pop()}) {
    if (request->transfer != nullptr) {
      release_transfer(*request);
    }
  }
  bool is_done = closing_.is_complete();
  for (UcxRequest& request : requests_) {
    if (request.transfer != nullptr && (failure_ || request.is_cancelled) &&
        !release_transfer(request)) {
      is_done = false;
    }
  }
  if (!is_done && now() > give_up_at_) {
    fail("a cancelled transfer did not end in time");
  }
  return is_done;
}

bool Endpoint::has_open_rendezvous() const {
  bool found = false;
  for (const UcxRequest& request : requests_) {
    found |= request.header.kind == MessageKind::rndv_data;
  }
  return found;
}

PolledRequest Endpoint::flush() const {
  const ucp_request_param_t parameters{};
  return failure_ ? PolledRequest() : PolledRequest(ucp_ep_flush_nbx(handle_, &parameters));
}

void Endpoint::force_close() {
  fail("it was closed");
  // UCX can force a close only in peer-error mode. The others close with the worker.
  if (handle_ != nullptr && has_peer_error_mode_) {
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
    closing_ = PolledRequest(ucp_ep_close_nbx(std::exchange(handle_, nullptr), &force));
  }
}

}  // namespace stretto::ucp
