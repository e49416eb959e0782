#include "component/channel.h"

#include "component/context.h"
#include "component/team.h"

namespace stretto {

void Transfer::complete() {
  ended_ = true;
  --(kind == Kind::send ? channel_->open_sends_ : channel_->open_receives_);
}

void Transfer::fail(const Error& error) {
  report(error);
  complete();
}

// The peer may have gone because the team had failed, and it then said why.
void Transfer::lose(std::string_view how) {
  Team& team = channel_->team_;
  team.context().read_fault_reports();
  if (team.failure() == nullptr) {
    team.lose_contact(team_rank_, how);
  }
  fail({UCC_ERR_IO_ERROR, std::string(how)});
}

void Transfer::report(const Error& error) {
  if (channel_->skips_lost_ranks_) {
    // A rank that hears of its own mask passes that on, and then withdraws from its transfers.
    channel_->team_.context().read_fault_reports();
  }
  if (!channel_->error_ && !(channel_->skips_lost_ranks_ && channel_->team_.has_lost(team_rank_))) {
    channel_->error_ = std::make_unique<Error>(
        error.status(),
        fmt::format("{} {}: {}", kind == Kind::send ? "sending to" : "receiving from",
                    channel_->team_.describe(team_rank_), error.what()));
  }
}

bool Transfer::admit_unlike(const Envelope& sent, std::size_t sent_bytes) {
  const bool agree = signatures_agree(sent.signature, envelope.signature);
  if (agree && sent_bytes == bytes) {
    return true;
  }
  if (agree && sent_bytes < bytes && kind == Kind::receive && channel_->accepts_shorter_) {
    if (channel_->unfilled_ != nullptr) {
      channel_->unfilled_->push_back(landing().subspan(sent_bytes));
    }
    bytes = sent_bytes;
    return true;
  }
  fail(Error(UCC_ERR_INVALID_PARAM,
             !agree
                 ? "its call differs from this rank's in operation, size, counts, root, datatype, "
                   "reduction or memory type, or an earlier one did, or persistent requests were "
                   "started in "
                   "different orders. UCC_CHECK=y says who passed what"
                 : fmt::format("it sent {} bytes, and this rank expects {}", sent_bytes, bytes)));
  return false;
}

Bytes Transfer::landing() {
  if (kind == Kind::borrow && data == nullptr) {
    borrow_buffer_ = PooledArray<std::byte>(bytes);
    data = borrow_buffer_.data();
    on_loan_ = false;
    if (view_ != nullptr) {
      *view_ = data;
    }
  }
  return {data, bytes};
}

void Transfer::lend(const std::byte* place) {
  if (view_ != nullptr) {
    *view_ = place;
  }
  on_loan_ = true;
  complete();
}

Channel::~Channel() {
  while (!close()) {
  }
}

void Channel::check_team() {
  if (team_.is_troubled() && !error_) [[unlikely]] {
    throw_team_error();
  }
}

void Channel::throw_team_error() {
  team_.check(skips_lost_ranks_);
  for (const auto* queue : {&transfers_, &borrows_}) {
    for (Transfer& transfer : *queue) {
      if (!transfer.ended_ && team_.has_lost(transfer.team_rank_)) {
        wire_.cancel(transfer);
      }
    }
  }
}

Transfer& Channel::open(Transfer::Kind kind, Rank member, ConstBytes data) {
  auto& transfer = *new Transfer;
  transfer.kind = kind;
  transfer.team_rank_ = group_.team_rank(member);
  transfer.peer = &team_.peer(transfer.team_rank_);
  transfer.envelope = envelope_;
  transfer.data = const_cast<std::byte*>(data.data());
  transfer.bytes = data.size();
  transfer.channel_ = this;
  ++(kind == Transfer::Kind::send ? open_sends_ : open_receives_);
  (kind == Transfer::Kind::borrow ? borrows_ : transfers_).push(transfer);
  return transfer;
}

void Channel::send(Rank to, ConstBytes data) {
  // A masked rank may be alive, and must not take what the others now trade for its own call.
  if (skips_lost_ranks_ && team_.has_lost(group_.team_rank(to))) [[unlikely]] {
    return;
  }
  if (!wire_.send_at_once(team_.peer(group_.team_rank(to)), envelope_, data)) {
    drop_ended();
    wire_.send(open(Transfer::Kind::send, to, data));
  }
}

void Channel::receive(Rank from, Bytes data, bool bypass_caches) {
  if (skips_lost_ranks_ && team_.has_lost(group_.team_rank(from))) [[unlikely]] {
    return;
  }
  drop_ended();
  Transfer& transfer = open(Transfer::Kind::receive, from, data);
  transfer.bypasses_caches_ = bypass_caches;
  wire_.receive(transfer);
}

void Channel::borrow(Rank from, std::size_t bytes, const std::byte*& view) {
  if (skips_lost_ranks_ && team_.has_lost(group_.team_rank(from))) [[unlikely]] {
    return;
  }
  Transfer& transfer = open(Transfer::Kind::borrow, from, {});
  transfer.bytes = bytes;
  transfer.view_ = &view;
  wire_.receive(transfer);
}

void Channel::end_loans() {
  while (Transfer* borrow = borrows_.take_first([](const Transfer& one) { return one.ended_; })) {
    if (borrow->on_loan_) {
      wire_.end_loan(*borrow);
    }
    delete borrow;
  }
}

void Channel::drop_ended() {
  while (!transfers_.empty() && transfers_.front()->ended_) {
    delete transfers_.pop();
  }
}

Bytes Channel::scratch(std::size_t bytes) {
  // The record sits at the end, so that the caller's part keeps the pool's alignment.
  const std::size_t record_offset = round_up(bytes, alignof(ScratchBlock));
  auto* start = static_cast<std::byte*>(Pool::allocate(record_offset + sizeof(ScratchBlock)));
  scratch_ = new (start + record_offset) ScratchBlock{scratch_, record_offset};
  return {start, bytes};
}

bool Channel::close() noexcept {
  if (open_sends_ + open_receives_ > 0) [[unlikely]] {
    cancel_open_transfers();
    if (open_sends_ + open_receives_ > 0) {
      return false;
    }
  }
  end_loans();
  drop_ended();
  while (scratch_ != nullptr) {
    const ScratchBlock block = *scratch_;
    Pool::release(reinterpret_cast<std::byte*>(scratch_) - block.bytes, block.bytes + sizeof block);
    scratch_ = block.next;
  }
  error_.reset();
  return true;
}

void Channel::cancel_open_transfers() noexcept {
  for (Transfer& borrow : borrows_) {
    borrow.view_ = nullptr;  // It may have been in a frame that has been unwound.
  }
  for (const auto* queue : {&transfers_, &borrows_}) {
    for (Transfer& transfer : *queue) {
      if (!transfer.ended_) {
        wire_.cancel(transfer);
      }
    }
  }
  if (open_sends_ + open_receives_ > 0) {
    wire_.poll();
  }
}

void Channel::list_awaited(std::vector<Rank>& ranks) const {
  for (const auto* queue : {&transfers_, &borrows_}) {
    for (const Transfer& transfer : *queue) {
      if (!transfer.ended_) {
        ranks.push_back(transfer.team_rank_);
      }
    }
  }
}

}  // namespace stretto
