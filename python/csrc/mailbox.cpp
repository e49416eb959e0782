#include "csrc/mailbox.h"

#include <stretto/request.h>

#include <algorithm>

#include "csrc/error.h"

namespace stretto::python {
namespace {

constexpr ucc_coll_id_t header_tag = 0;
// The library keeps counters for each tag that a pair of ranks has used.
constexpr std::uint64_t payload_tags = 1024;
constexpr ucc_coll_id_t collective_tag = header_tag + 1 + payload_tags;

ucc_coll_id_t payload_tag_of(std::int64_t tag) {
  return header_tag + 1 + static_cast<std::uint64_t>(tag) % payload_tags;
}

ucc_coll_args_t with_tag(ucc_coll_args_t message, ucc_coll_id_t tag) {
  message.mask |= UCC_COLL_ARGS_FIELD_TAG;
  message.tag = tag;
  return message;
}

ucc_coll_args_t with_buffer(ucc_coll_args_t message, void* buffer, std::size_t bytes) {
  message.src.info = {buffer, bytes, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
  return message;
}

bool matches(const Receive& receive, const Message& message) {
  return receive.tag == message.header.tag &&
         receive.sender.value_or(message.sender) == message.sender;
}

}  // namespace

// A message is a broadcast to one. With the sender first, each direction has its own sequence.
ucc_coll_args_t message_args(int sender, int receiver) {
  const auto root = static_cast<std::uint64_t>(sender);
  return {.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
          .coll_type = UCC_COLL_TYPE_BCAST,
          .root = root,
          .active_set = {root, std::int64_t{receiver} - sender, 2}};
}

ucc_coll_args_t header_args(int sender, int receiver) {
  return with_tag(message_args(sender, receiver), header_tag);
}

ucc_coll_args_t payload_args(int sender, int receiver, std::int64_t tag) {
  return with_tag(message_args(sender, receiver), payload_tag_of(tag));
}

ucc_coll_args_t collective_message_args(int sender, int receiver) {
  return with_tag(message_args(sender, receiver), collective_tag);
}

void Mailbox::post(const std::shared_ptr<Receive>& receive) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(receive);
  const auto message = std::ranges::find_if(
      unexpected_, [&](const Message& waiting) { return matches(*receive, waiting); });
  if (message != unexpected_.end()) {
    try {
      deliver(message, *receive);
      posted_.pop_back();
    } catch (...) {
      fail_posted();
    }
  } else if (!std::exchange(is_polled_, true)) {
    poll_in_progress([self = shared_from_this()] { return self->poll(); });
  }
}

void Mailbox::await(const std::shared_ptr<Receive>& receive) {
  const std::lock_guard lock(mutex_);
  if (!receive->is_settled && !receive->deadline) {
    receive->deadline = Clock::now() + receive->timeout;
    awaited_.push_back(receive);
    advance();
  }
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  try {
    team_->throw_failure("the process group was destroyed before this receive had a message");
  } catch (...) {
    fail_posted();
  }
}

bool Mailbox::poll() {
  const std::lock_guard lock(mutex_);
  advance();
  is_polled_ = !posted_.empty() || !headers_.empty();
  return !is_polled_;
}

void Mailbox::advance() noexcept {
  try {
    match_headers();
    while (!posted_.empty()) {
      post_header_receives();
      if (!match_headers()) {
        break;
      }
    }
    for (const std::shared_ptr<Receive>& receive : awaited_) {
      if (receive->deadline < Clock::now()) {
        time_out(*receive);
      }
    }
  } catch (...) {
    fail_posted();
  }
}

void Mailbox::post_header_receives() {
  std::size_t named = 0;
  for (const std::shared_ptr<Receive>& receive : awaited_) {
    if (const std::optional<int> sender = receive->sender) {
      post_header_receive(*sender);
      ++named;
    }
  }
  if (named == posted_.size()) {
    return;
  }
  if (const char* cause = team_->failure()) {
    team_->throw_failure(cause);
  }
  has_arrived_.resize(team_->size());
  check(stretto_team_probe(team_->handle(), header_tag, has_arrived_.data()));
  for (int sender = 0; sender < team_->size(); ++sender) {
    if (has_arrived_[sender] != 0) {
      post_header_receive(sender);
    }
  }
}

void Mailbox::post_header_receive(int sender) {
  if (headers_.contains(sender)) {
    return;
  }
  auto header = std::make_shared<MessageHeader>();
  ucc_coll_args_t args =
      with_buffer(header_args(sender, team_->rank()), header.get(), sizeof *header);
  Request request(*team_, args, std::chrono::milliseconds::zero(), header);
  team_->check_status(ucc_collective_post(request.handle()));
  headers_.emplace(sender, HeaderReceive{std::move(header), std::move(request)});
}

// Returns whether any header has come.
bool Mailbox::match_headers() {
  const std::size_t open = headers_.size();
  for (auto next = headers_.begin(); next != headers_.end();) {
    if (!next->second.request.has_ended()) {
      ++next;
      continue;
    }
    const auto ended = headers_.extract(next++);
    if (const Request& request = ended.mapped().request; request.status() < UCC_OK) {
      team_->throw_failure(request.error());
    }
    const auto message = unexpected_.insert(
        unexpected_.end(), Message{.sender = ended.key(), .header = *ended.mapped().header});
    const auto receive =
        std::ranges::find_if(posted_, [&](const auto& one) { return matches(*one, *message); });
    if (receive != posted_.end()) {
      deliver(message, **receive);
      std::erase(awaited_, *receive);
      posted_.erase(receive);
    }
  }
  return headers_.size() < open;
}

void Mailbox::deliver(Messages::iterator message, Receive& receive) {
  if (message->header.bytes > receive.buffer.size()) {
    const std::string cause = c10::str("rank ", message->sender, " sent ", message->header.bytes,
                                       " bytes with tag ", receive.tag, ", and rank ",
                                       team_->rank(), " has room for ", receive.buffer.size());
    team_->abort(cause);
    team_->throw_failure(cause.c_str());
  }
  if (!message->payload && message->header.bytes != 0) {
    // Payloads that share one of the library's tags are received in the order of their sends.
    for (auto earlier = unexpected_.begin(); earlier != message; ++earlier) {
      if (earlier->sender == message->sender && !earlier->payload && earlier->header.bytes != 0 &&
          payload_tag_of(earlier->header.tag) == payload_tag_of(receive.tag)) {
        earlier->early_bytes.reset(new std::byte[earlier->header.bytes]);
        post_payload_receive(*earlier, earlier->early_bytes.get(), receive.timeout);
      }
    }
    post_payload_receive(*message, receive.buffer.data(), receive.timeout);
  }
  receive.message = std::move(*message);
  unexpected_.erase(message);
  receive.is_settled = true;
}

void Mailbox::post_payload_receive(Message& message, std::byte* buffer,
                                   std::chrono::milliseconds timeout) {
  ucc_coll_args_t args =
      with_buffer(payload_args(message.sender, team_->rank(), message.header.tag), buffer,
                  message.header.bytes);
  Request request(*team_, args, timeout, message.early_bytes);
  team_->check_status(ucc_collective_post(request.handle()));
  message.payload = std::move(request);
}

void Mailbox::time_out(const Receive& receive) {
  const std::string cause = c10::str(
      "a receive with tag ", receive.tag, " timed out after ", receive.timeout.count(),
      " ms, waiting for ", receive.sender ? c10::str("rank ", *receive.sender) : "any rank");
  team_->time_out(cause);
  team_->throw_failure(cause.c_str());
}

// With the exception that is being handled.
void Mailbox::fail_posted() noexcept {
  for (const std::shared_ptr<Receive>& receive : posted_) {
    receive->failure = std::current_exception();
    receive->is_settled = true;
  }
  posted_.clear();
  awaited_.clear();
}

}  // namespace stretto::python
