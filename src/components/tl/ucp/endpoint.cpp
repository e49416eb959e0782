#include "components/tl/ucp/endpoint.h"

#include "base/clock.h"

namespace stretto::ucp {
namespace {

// A flight as UCX's calls take it.
struct Operands {
  Operands(Flight& flight, const MovableDatatype& movable)
      : buffer(flight.is_movable ? static_cast<void*>(&flight) : flight.data.data()),
        count(flight.is_movable ? 1 : flight.data.size()),
        parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                   UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE |
                                   UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                   .datatype = flight.is_movable ? movable.get() : ucp_dt_make_contig(1),
                   .user_data = &flight,
                   .memory_type = UCS_MEMORY_TYPE_HOST} {
    if (flight.region) {
      parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
      parameters.memh = flight.region.get();
    }
  }

  void* buffer;
  std::size_t count;
  ucp_request_param_t parameters;
};

// An offer costs one round trip over TCP and two elsewhere, where it saves two copies.
std::size_t default_eager_limit(bool is_remote, Medium medium) {
  if (!is_remote) {
    return 8 * kib;
  }
  return medium == Medium::rdma ? 32 * kib : 128 * kib;
}

}  // namespace

Error cancellation() { return {UCC_ERR_NO_MESSAGE, "the transfer was cancelled"}; }

std::vector<std::byte> Site::address() const {
  std::vector<std::uint64_t> words = worker.listeners();
  words.insert(words.begin(), words.size());
  const ConstBytes prefix = std::as_bytes(std::span(words));
  std::vector<std::byte> address = worker.address();
  address.insert(address.begin(), prefix.begin(), prefix.end());
  return address;
}

void Site::advance_send_queues() {
  std::erase_if(backlogged, [](Endpoint* endpoint) { return endpoint->advance_send_queue(); });
}

Endpoint::Endpoint(Site& site, const Peer& peer)
    : site_(site),
      is_remote_(peer.location.node != site.self.location.node),
      progress_calls_at_creation_(site.progress_calls) {
  const std::byte* address = peer.address("ucp").value().data();
  const auto take_word = [&] {
    return decode<std::uint64_t>(std::exchange(address, address + sizeof(std::uint64_t)));
  };
  for (std::uint64_t listeners = take_word(); listeners > 0; --listeners) {
    site.sockets.add_peer_listener(take_word());
  }

  const auto on_error = [](void* self, ucp_ep_h, ucs_status_t status) {
    static_cast<Endpoint*>(self)->fail(ucs_status_string(status));
  };
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(address),
      .err_mode = is_remote_ ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
      .err_handler = {on_error, this}};
  if (const ucs_status_t status = ucp_ep_create(site.worker.get(), &params, &handle_);
      status != UCS_OK) {
    handle_ = nullptr;
    fail(ucs_status_string(status));
    return;
  }
  medium_ = medium_of(handle_);
  eager_limit_ =
      site.eager_limit != 0 ? site.eager_limit : default_eager_limit(is_remote_, medium_);
  if (medium_ == Medium::tcp) {
    eager_limit_ = std::min(eager_limit_, fragment_bytes);
    sends_segments_at_once_ = site.worker.sends_segments_at_once();
  }
  site.sockets.note_new_socket();
}

// The worker has gone or been abandoned by now, and with it every use of these flights.
Endpoint::~Endpoint() {
  for (Queue<Flight>* flights : {&flights_, &crashed_}) {
    while (const Flight* flight = flights->pop()) {
      delete flight;
    }
  }
}

void Endpoint::fail(std::string_view reason) noexcept {
  if (!failure_) {
    failure_.emplace(UCC_ERR_IO_ERROR, fmt::format("the UCX connection failed: {}", reason));
    site_.troubled = true;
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
  if (failure_ || is_new()) {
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
    enqueue(header, payload, transfer);
    queue_.advance(*this);
    return;
  }
  Flight& flight = launch(transfer, {const_cast<std::byte*>(payload.data()), payload.size()});
  flight.copy_aside();
  send(flight, header, UCP_AM_SEND_FLAG_EAGER);
}

void Endpoint::send_body(Header header, Transfer& transfer) {
  if (medium_ == Medium::tcp) {
    header.kind = MessageKind::fragment;
    enqueue(header, {transfer.data, transfer.bytes}, &transfer);
    return;
  }
  Flight& flight = launch(&transfer, {transfer.data, transfer.bytes});
  flight.is_movable = !is_remote_;
  flight.region = flight.is_movable ? nullptr : site_.regions.around(flight.data);
  send(flight, header, UCP_AM_SEND_FLAG_RNDV);
}

void Endpoint::enqueue(const Header& header, ConstBytes payload, Transfer* transfer) {
  if (!is_backlogged_) {
    site_.backlogged.push_back(this);
    is_backlogged_ = true;
  }
  queue_.push(header, payload, transfer);
}

bool Endpoint::advance_send_queue() noexcept {
  try {
    queue_.advance(*this);
  } catch (...) {
    fail(current_error().what());
  }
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
  if (!flights_.empty() || is_new()) {
    return false;
  }
  if (try_send(header, payload)) {
    if (transfer != nullptr) {
      transfer->complete();
    }
    return true;
  }
  if (sends_segments_at_once_ || failure_) {
    return false;
  }
  // The datatype keeps UCX from sending without a copy.
  PooledArray<std::byte> spare(payload.size());
  Flight& flight = launch(transfer, {const_cast<std::byte*>(payload.data()), payload.size()});
  flight.is_movable = true;
  flight.own_data = std::move(spare);
  send(flight, header, UCP_AM_SEND_FLAG_EAGER);
  if (Flight* pending = flights_.front()) {
    pending->copy_aside();
  }
  return true;
}

void Endpoint::send(Flight& flight, const Header& header, std::uint32_t protocol) {
  flight.header = header;
  Operands operands(flight, site_.movable);
  operands.parameters.flags = protocol;
  operands.parameters.cb.send = on_ended;
  track(flight, ucp_am_send_nbx(handle_, active_message_id, &flight.header, sizeof header,
                                operands.buffer, operands.count, &operands.parameters));
}

void Endpoint::receive_body(void* announcement, Transfer& transfer) {
  Flight& flight = launch(&transfer, transfer.landing());
  flight.is_receive = true;
  flight.header.kind = MessageKind::body;
  flight.is_movable = !is_remote_ || medium_ != Medium::rdma;
  flight.region = flight.is_movable ? nullptr : site_.regions.around(flight.data);
  Operands operands(flight, site_.movable);
  operands.parameters.cb.recv_am = [](void* request, ucs_status_t status, std::size_t,
                                      void* ended) { on_ended(request, status, ended); };
  track(flight, ucp_am_recv_data_nbx(site_.worker.get(), announcement, operands.buffer,
                                     operands.count, &operands.parameters));
}

Flight& Endpoint::launch(Transfer* transfer, Bytes data) {
  Flight& flight = *new Flight(*this, transfer, data);
  flights_.push(flight);
  if (transfer != nullptr) {
    transfer->wire_state = &flight;
  }
  return flight;
}

void Endpoint::track(Flight& flight, ucs_status_ptr_t started) {
  if (!UCS_PTR_IS_PTR(started)) {
    land(flight, UCS_PTR_RAW_STATUS(started));
  }
}

void Endpoint::on_ended(void* request, ucs_status_t status, void* flight) {
  Flight& ended = *static_cast<Flight*>(flight);
  ended.endpoint.land(ended, status);
  ucp_request_free(request);
}

void Endpoint::land(Flight& flight, ucs_status_t status) noexcept {
  flights_.remove(flight);
  if (status != UCS_OK) {
    // The peer may have gone because the team had failed, and that news may still be unread.
    fail(ucs_status_string(status));
    flight.has_landed = true;
    crashed_.push(flight);
    site_.troubled = true;
    return;
  }
  if (flight.transfer != nullptr) {
    flight.transfer->complete();
  }
  delete &flight;
}

bool Endpoint::take_buffer_back(Flight& flight) const noexcept {
  if (!flight.is_movable) {
    return flight.header.kind == MessageKind::whole || (handle_ == nullptr && closing_.ended());
  }
  try {
    flight.copy_aside();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// Ends the flight's transfer, if UCX can be kept from its buffer.
bool Endpoint::let_go(Flight& flight) noexcept {
  if (!flight.has_landed && !take_buffer_back(flight)) {
    return false;
  }
  Transfer* transfer = std::exchange(flight.transfer, nullptr);
  failure_ ? transfer->lose(failure_->what()) : transfer->fail(cancellation());
  return true;
}

// A direct transfer between nodes ends by itself if the peer is there, and the connection then
// stays good for other teams. So it gets some time before the connection is cut.
void Endpoint::cancel(Flight& flight) noexcept {
  if (!flight.is_cancelled && !let_go(flight)) {
    flight.is_cancelled = true;
    give_up_at_ = now() + site_.linger_seconds;
    site_.troubled = true;
  }
}

bool Endpoint::settle() {
  if (failure_) {
    hang_up();
    queue_.abandon(failure_->what());
  }
  while (const std::unique_ptr<Flight> flight{crashed_.pop()}) {
    if (flight->transfer != nullptr) {
      let_go(*flight);
    }
  }
  bool settled = closing_.ended();
  for (Flight& flight : flights_) {
    if (flight.transfer != nullptr && (failure_ || flight.is_cancelled) && !let_go(flight)) {
      settled = false;
    }
  }
  if (!settled && now() > give_up_at_) {
    fail("a cancelled transfer did not end in time");
  }
  return settled;
}

bool Endpoint::has_open_body() const {
  bool found = false;
  for (const Flight& flight : flights_) {
    found |= flight.header.kind == MessageKind::body;
  }
  return found;
}

Request Endpoint::flush() const {
  const ucp_request_param_t parameters{};
  return failure_ ? Request() : Request(ucp_ep_flush_nbx(handle_, &parameters));
}

void Endpoint::hang_up() {
  fail("it was closed");
  // UCX can force a close only in peer-error mode. The others close with the worker.
  if (handle_ != nullptr && is_remote_) {
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
    closing_ = Request(ucp_ep_close_nbx(std::exchange(handle_, nullptr), &force));
  }
}

}  // namespace stretto::ucp
