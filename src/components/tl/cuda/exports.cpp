#include "components/tl/cuda/exports.h"

#include <algorithm>
#include <atomic>

namespace stretto::gpu {
namespace {

// Shorter buffers are staged as quickly, and would only crowd the others out.
constexpr std::size_t shortest_mapped_buffer = 128 * kib;

// An entry is evicted only after this many calls for each place in the cache have passed it by.
// Otherwise a program that cycles through too many buffers would do nothing but map them.
constexpr std::uint64_t idle_calls_per_entry = 8;

bool overlap(ConstBytes one, ConstBytes other) {
  return one.data() < other.data() + other.size() && other.data() < one.data() + one.size();
}

}  // namespace

Exports::Exports(Team& team, Device& device, Postbox& postbox, std::size_t capacity,
                 const Logger& log)
    : team_(team),
      postbox_(postbox),
      log_(log),
      entries_(capacity),
      addresses_(device.take_pinned(capacity * team.size() * sizeof(std::uint64_t))) {
  std::fill_n(addresses_.get(), capacity * team.size() * sizeof(std::uint64_t), std::byte{0});
}

Way Exports::expose(ConstBytes buffer, std::optional<std::uint64_t> ticket,
                    std::uint64_t finished_ticket, Exposure& exposure) {
  if (buffer.size() < shortest_mapped_buffer) {
    return Way::too_short;
  }
  const std::optional<Allocation> allocation = shareable_allocation_at(buffer.data());
  if (!allocation || std::to_address(buffer.end()) > std::to_address(allocation->range.end())) {
    return Way::unshareable;
  }
  Entry* entry = find(*allocation);
  entry = entry != nullptr ? entry : admit(*allocation, finished_ticket);
  if (entry == nullptr) {
    return Way::no_room;
  }
  entry->last_ticket = std::max(entry->last_ticket, ticket.value_or(finished_ticket));
  entry->in_graph = entry->in_graph || ticket == 0U;
  if (entry->refused) {
    return Way::refused;
  }
  exposure = {
      .start = allocation->range.data(), .needed_slabs = 0, .addresses = addresses_of(*entry)};
  std::copy_n(exposure.addresses, team_.size(), exposure.known_addresses);
  return entry->state == State::offered && entry->unanswered == 0 ? Way::direct : Way::not_yet;
}

Exports::Entry* Exports::find(const Allocation& allocation) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.allocation.id == allocation.id &&
           (entry.state == State::wanted || entry.state == State::offered);
  });
  return found != entries_.end() ? &*found : nullptr;
}

Exports::Entry* Exports::admit(const Allocation& allocation, std::uint64_t finished_ticket) {
  Entry* vacant = nullptr;
  Entry* oldest = nullptr;
  for (Entry& entry : entries_) {
    if (entry.state != State::vacant && overlap(entry.allocation.range, allocation.range)) {
      entry.freed = true;
      advance(entry, finished_ticket);
    }
    if (entry.state == State::vacant) {
      vacant = &entry;
    } else if (entry.state == State::offered && entry.unanswered == 0 && !entry.in_graph &&
               (oldest == nullptr || entry.last_ticket < oldest->last_ticket)) {
      oldest = &entry;
    }
  }
  if (vacant != nullptr) {
    *vacant = {.state = State::wanted, .allocation = allocation};
    advance(*vacant, finished_ticket);
  } else if (oldest != nullptr &&
             oldest->last_ticket + idle_calls_per_entry * entries_.size() <= finished_ticket) {
    withdraw(*oldest);
  }
  return vacant;
}

void Exports::tend(std::uint64_t finished_ticket, bool looks_at_all) {
  for (std::size_t tries = 0; tries < entries_.size(); ++tries) {
    Entry& entry = entries_[next_to_check_++ % entries_.size()];
    if (entry.state == State::wanted || entry.state == State::offered) {
      const auto now_there = shareable_allocation_at(entry.allocation.range.data());
      entry.freed = !now_there || now_there->id != entry.allocation.id;
      advance(entry, finished_ticket);
      if (!looks_at_all) {
        return;
      }
    }
  }
}

bool Exports::awaits_unmapping() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.state != State::vacant && entry.freed && !entry.is_delayed;
  });
}

// A rank's kernel ends only after its peers have finished with its buffers.
void Exports::advance(Entry& entry, std::uint64_t finished_ticket) {
  const bool is_idle = entry.unanswered == 0 && entry.last_ticket <= finished_ticket;
  if (entry.state == State::wanted && entry.freed) {
    entry.state = is_idle ? State::vacant : State::wanted;
  } else if (entry.state == State::wanted && !overlaps_older(entry)) {
    offer(entry);
  } else if (entry.state == State::offered && entry.freed && is_idle) {
    withdraw(entry);
  }
}

// CUDA refuses to open an allocation while a former one at its address is open.
bool Exports::overlaps_older(const Entry& entry) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& other) {
    return (other.state == State::offered || other.state == State::withdrawn) &&
           overlap(other.allocation.range, entry.allocation.range);
  });
}

void Exports::offer(Entry& entry) {
  Note note{Note::Kind::open, entry.allocation.id};
  auto* start = const_cast<std::byte*>(entry.allocation.range.data());
  entry.state = State::offered;
  entry.refused = cudaIpcGetMemHandle(&note.handle, start) != cudaSuccess;
  if (!entry.refused) {
    set_address(entry, team_.rank(), reinterpret_cast<std::uintptr_t>(start));
    entry.unanswered = team_.size() - 1;
    postbox_.send_to_others(team_, note);
  }
}

void Exports::withdraw(Entry& entry) {
  log_.debug("peers are to unmap {} bytes that {}", entry.allocation.range.size(),
             entry.freed ? "were freed" : "have long been idle");
  for (Rank rank = 0; rank < team_.size(); ++rank) {
    set_address(entry, rank, 0);
  }
  entry.unanswered = team_.size() - 1;
  entry.state = entry.unanswered != 0 ? State::withdrawn : State::vacant;
  postbox_.send_to_others(team_, {Note::Kind::close, entry.allocation.id});
}

void Exports::read(const Note& answer) {
  const State asked = answer.kind == Note::Kind::opened ? State::offered : State::withdrawn;
  for (Entry& entry : entries_) {
    if (entry.state != asked || entry.allocation.id != answer.subject) {
      continue;
    }
    if (answer.kind == Note::Kind::delayed) {
      entry.is_delayed = true;
      continue;
    }
    --entry.unanswered;
    if (asked == State::offered) {
      set_address(entry, answer.sender, answer.address);
      entry.refused = entry.refused || answer.address == 0;
    } else if (entry.unanswered == 0) {
      entry.state = State::vacant;
    }
  }
}

void Exports::set_address(const Entry& entry, Rank rank, std::uint64_t address) {
  std::atomic_ref(addresses_of(entry)[rank]).store(address);
}

std::uint64_t* Exports::addresses_of(const Entry& entry) const {
  return reinterpret_cast<std::uint64_t*>(addresses_.get()) +
         (&entry - entries_.data()) * team_.size();
}

}  // namespace stretto::gpu
