#include "components/tl/cuda/ipc/exported_buffers.h"

#include <algorithm>

namespace stretto::gpu {
namespace {

// An entry is evicted only after it has been idle for this many calls per cache entry. Otherwise a
// program that cycles through too many buffers would spend all its time mapping them.
constexpr std::uint64_t idle_calls_per_entry = 8;

bool overlap(ConstBytes one, ConstBytes other) {
  return one.data() < other.data() + other.size() && other.data() < one.data() + one.size();
}

std::uint32_t generation_after(std::uint32_t generation) {
  return generation % (PeerAddress::generations - 1) + 1;
}

}  // namespace

ExportedBuffers::ExportedBuffers(Team& team, Device& device, Arenas& arenas, IpcHandleExchange& ipc,
                                 std::size_t capacity, const Logger& log)
    : team_(team),
      arenas_(arenas),
      ipc_(ipc),
      log_(log),
      entries_(std::min<std::size_t>(capacity, max_peer_addresses / team.size())),
      addresses_(device.take_pinned(entries_.size() * team.size() * sizeof(std::uint64_t))) {}

BufferPath ExportedBuffers::map_to_peers(ConstBytes buffer,
                                         std::optional<std::uint64_t> completion_id,
                                         std::uint64_t completion_counter, PeerMapping& mapping) {
  const std::optional<Allocation> allocation = shareable_allocation_at(buffer.data());
  if (!allocation || std::to_address(buffer.end()) > std::to_address(allocation->range.end())) {
    return BufferPath::unshareable;
  }
  Entry* entry = find(*allocation);
  entry = entry != nullptr ? entry : admit(*allocation, completion_counter);
  if (entry == nullptr) {
    return BufferPath::cache_full;
  }
  entry->last_completion_id =
      std::max(entry->last_completion_id, completion_id.value_or(completion_counter));
  entry->in_graph = entry->in_graph || completion_id == 0U;
  if (entry->refused) {
    return BufferPath::refused;
  }
  mapping = {
      .start = buffer.data(),
      .needed_slabs = 0,
      .address = {.offset = static_cast<std::uint64_t>(buffer.data() - allocation->range.data()),
                  .row = row_of(*entry),
                  .generation = entry->is_published ? entry->generation
                                                    : generation_after(entry->generation)}};
  return entry->is_published ? BufferPath::direct : BufferPath::mapping_pending;
}

ExportedBuffers::Entry* ExportedBuffers::find(const Allocation& allocation) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.allocation.id == allocation.id &&
           (entry.state == State::pending || entry.state == State::exported);
  });
  return found != entries_.end() ? &*found : nullptr;
}

ExportedBuffers::Entry* ExportedBuffers::admit(const Allocation& allocation,
                                               std::uint64_t completion_counter) {
  Entry* unused = nullptr;
  Entry* oldest = nullptr;
  for (Entry& entry : entries_) {
    if (entry.state != State::unused && overlap(entry.allocation.range, allocation.range)) {
      entry.freed = true;
      advance(entry, completion_counter);
    }
    if (entry.state == State::unused) {
      unused = &entry;
    } else if (entry.state == State::exported && entry.pending_replies == 0 && !entry.in_graph &&
               (oldest == nullptr || entry.last_completion_id < oldest->last_completion_id)) {
      oldest = &entry;
    }
  }
  if (unused != nullptr) {
    *unused = {.state = State::pending, .allocation = allocation, .generation = unused->generation};
    advance(*unused, completion_counter);
  } else if (oldest != nullptr &&
             oldest->last_completion_id + idle_calls_per_entry * entries_.size() <=
                 completion_counter) {
    request_close(*oldest);
  }
  return unused;
}

void ExportedBuffers::progress(std::uint64_t completion_counter, bool checks_all) {
  for (std::size_t tries = 0; tries < entries_.size(); ++tries) {
    Entry& entry = entries_[next_to_check_++ % entries_.size()];
    if (entry.state == State::pending || entry.state == State::exported) {
      const auto now_there = shareable_allocation_at(entry.allocation.range.data());
      entry.freed = !now_there || now_there->id != entry.allocation.id;
      advance(entry, completion_counter);
      if (!checks_all) {
        return;
      }
    }
  }
}

bool ExportedBuffers::awaits_unmapping() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.state != State::unused && entry.freed && !entry.is_delayed;
  });
}

// A rank's kernel ends only after its peers have finished with its buffers.
void ExportedBuffers::advance(Entry& entry, std::uint64_t completion_counter) {
  const bool is_idle = entry.pending_replies == 0 && entry.last_completion_id <= completion_counter;
  if (entry.state == State::pending && entry.freed) {
    entry.state = is_idle ? State::unused : State::pending;
  } else if (entry.state == State::pending && !overlaps_older(entry)) {
    request_open(entry);
  } else if (entry.state == State::exported && entry.freed && is_idle) {
    request_close(entry);
  }
}

// CUDA refuses to open an allocation while a former one at its address is open.
bool ExportedBuffers::overlaps_older(const Entry& entry) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& other) {
    return (other.state == State::exported || other.state == State::closing) &&
           overlap(other.allocation.range, entry.allocation.range);
  });
}

void ExportedBuffers::request_open(Entry& entry) {
  IpcMessage message{IpcMessage::Kind::open, entry.allocation.id};
  auto* start = const_cast<std::byte*>(entry.allocation.range.data());
  entry.state = State::exported;
  entry.refused = cudaIpcGetMemHandle(&message.handle, start) != cudaSuccess;
  if (!entry.refused) {
    entry.pending_replies = team_.size() - 1;
    note_address(entry, team_.rank(), reinterpret_cast<std::uintptr_t>(start));
    ipc_.send_to_others(team_, message);
  }
}

void ExportedBuffers::request_close(Entry& entry) {
  log_.debug("peers are to unmap {} bytes that {}", entry.allocation.range.size(),
             entry.freed ? "were freed" : "have long been idle");
  entry.pending_replies = team_.size() - 1;
  entry.state = entry.pending_replies != 0 ? State::closing : State::unused;
  ipc_.send_to_others(team_, {IpcMessage::Kind::close, entry.allocation.id});
}

void ExportedBuffers::handle_message(const IpcMessage& reply) {
  const State asked = reply.kind == IpcMessage::Kind::opened ? State::exported : State::closing;
  for (Entry& entry : entries_) {
    if (entry.state != asked || entry.allocation.id != reply.subject) {
      continue;
    }
    if (reply.kind == IpcMessage::Kind::delayed) {
      entry.is_delayed = true;
      continue;
    }
    --entry.pending_replies;
    if (asked == State::exported) {
      note_address(entry, reply.sender, reply.address);
    } else if (entry.pending_replies == 0) {
      entry.state = State::unused;
    }
  }
}

// A row is never cleared: the kernels of the next allocation there look for the next generation.
void ExportedBuffers::note_address(Entry& entry, Rank rank, std::uint64_t address) {
  const std::span row(reinterpret_cast<std::uint64_t*>(addresses_.get()) + row_of(entry),
                      team_.size());
  const std::uint32_t generation = generation_after(entry.generation);
  row[rank] = address + generation;
  entry.refused = entry.refused || address == 0 || address % PeerAddress::generations != 0;
  if (entry.pending_replies == 0 && !entry.refused) {
    entry.generation = generation;
    entry.is_published = true;
    arenas_.publish(offsetof(SignalPad, peer_addresses) + row_of(entry) * sizeof row[0],
                    std::as_bytes(row));
  }
}

std::uint32_t ExportedBuffers::row_of(const Entry& entry) const {
  return static_cast<std::uint32_t>(&entry - entries_.data()) * team_.size();
}

}  // namespace stretto::gpu
