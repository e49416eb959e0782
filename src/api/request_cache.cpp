#include "api/request_cache.h"

#include "api/buffer_reader.h"

namespace stretto::api {
namespace {

constexpr unsigned reducing = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE_SCATTER;
constexpr unsigned with_two_sides = reducing | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLTOALL;

bool has_source(const RequestCache::Key& key) {
  return (key.type & with_two_sides) != 0 && (key.flags & UCC_COLL_ARGS_FLAG_IN_PLACE) == 0;
}

const ucc_coll_buffer_info_t& result_of(const ucc_coll_args_t& args, unsigned type) {
  return type == UCC_COLL_TYPE_BCAST ? args.src.info : args.dst.info;
}

// As the MPI layer passes an alltoallv: in bytes, with arrays of 64 bits, and not in place.
bool has_plain_blocks(const ucc_coll_args_t& args) {
  constexpr std::uint64_t wide =
      UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
  const auto is_plain = [](const ucc_coll_buffer_info_v_t& info) {
    return info.datatype == UCC_DT_UINT8 && info.buffer != nullptr && info.counts != nullptr &&
           info.displacements != nullptr;
  };
  return (flags_of(args) & (wide | UCC_COLL_ARGS_FLAG_IN_PLACE)) == wide &&
         is_plain(args.src.info_v) && is_plain(args.dst.info_v);
}

// Returns false if the blocks need init's checks.
bool read_blocks(const ucc_coll_buffer_info_v_t& info, Rank ranks, Buffer& buffer) {
  std::uint64_t bits = 0;
  for (Rank rank = 0; rank < ranks; ++rank) {
    bits |= info.counts[rank] | info.displacements[rank];
    const auto address = reinterpret_cast<std::uintptr_t>(info.buffer) + info.displacements[rank];
    buffer.set_block(rank, {reinterpret_cast<std::byte*>(address), info.counts[rank]});
  }
  return BufferReader::is_small(bits);
}

// Returns false if the task does not suit the new blocks.
bool move_blocks(const ucc_coll_args_t& args, const Task& task, Call& call) {
  const Group group = call.group;
  call.conversion.reset();
  call.unfilled = nullptr;
  return read_blocks(args.src.info_v, group.size, call.src) &&
         read_blocks(args.dst.info_v, group.size, call.dst) &&
         call.src.block(group.rank).size() == call.dst.block(group.rank).size() &&
         task.is_reusable();
}

}  // namespace

// It reads no field that the call does not use, since callers leave those uninitialised.
std::optional<RequestCache::Key> RequestCache::key_of(const ucc_coll_args_t& args,
                                                      std::uint32_t fallbacks) {
  Key key{.flags = flags_of(args), .type = number_in(args.coll_type), .fallbacks = fallbacks};
  if ((args.mask & (UCC_COLL_ARGS_FIELD_TAG | UCC_COLL_ARGS_FIELD_ACTIVE_SET)) != 0 ||
      (key.flags & UCC_COLL_ARGS_FLAG_TIMEOUT) != 0) {
    return std::nullopt;
  }
  if (key.type == UCC_COLL_TYPE_ALLTOALLV && has_plain_blocks(args)) {
    key.memory = number_in(args.dst.info_v.mem_type);
    key.source_memory = number_in(args.src.info_v.mem_type);
    return key;
  }
  if ((key.type & (with_two_sides | UCC_COLL_TYPE_BCAST)) == 0) {
    return key.type == UCC_COLL_TYPE_BARRIER ? std::optional(key) : std::nullopt;
  }
  const ucc_coll_buffer_info_t& result = result_of(args, key.type);
  const bool reduces = (key.type & reducing) != 0;
  key.count = result.count;
  key.datatype = result.datatype;
  key.memory = number_in(result.mem_type);
  key.root_or_reduction = key.type == UCC_COLL_TYPE_BCAST ? args.root
                          : reduces && (key.datatype & UCC_DATATYPE_GENERIC) == 0
                              ? number_in(args.op)
                              : 0;
  if (has_source(key)) {
    key.source_count = reduces ? 0 : args.src.info.count;
    key.source_datatype = args.src.info.datatype;
    key.source_memory = number_in(args.src.info.mem_type);
  }
  const bool lacks_buffer =
      result.buffer == nullptr || (has_source(key) && args.src.info.buffer == nullptr);
  return lacks_buffer ? std::nullopt : std::optional(key);
}

// Only the top bits count, so `mix` would add instructions for nothing.
RequestCache::Entry& RequestCache::entry_for(const Key& key) {
  const std::uint64_t sum =
      (key.count << 32) + (key.root_or_reduction << 24) + (key.datatype << 16) + key.type;
  return entries_[(sum * 0x9e3779b97f4a7c15 >> 56) % entries_.size()];
}

Task* RequestCache::take(const Key& key, const ucc_coll_args_t& args) {
  const Entry& entry = entry_for(key);
  if (entry.task == nullptr || entry.task->is_live() || entry.key != key) {
    return nullptr;
  }
  entry.task->prefetch();
  Call& call = entry.task->revive();
  call.callback = (args.mask & UCC_COLL_ARGS_FIELD_CB) != 0 ? args.cb : ucc_coll_callback_t{};
  if (key.type == UCC_COLL_TYPE_ALLTOALLV) {
    if (!move_blocks(args, *entry.task, call)) {
      entry.task->retire();
      return nullptr;
    }
  } else if (key.type != UCC_COLL_TYPE_BARRIER) {
    auto* const result = static_cast<std::byte*>(result_of(args, key.type).buffer);
    call.src.move_to(has_source(key) ? static_cast<std::byte*>(args.src.info.buffer)
                                     : result + (call.src.data() - call.dst.data()));
    call.dst.move_to(result);
  }
  return entry.task;
}

// Staging looks at each call's buffers, and the trace shows each init. The handle of a generic
// datatype may come to mean another. In place, a reduce_scatter has a list of blocks.
void RequestCache::offer(const Key& key, Task& task) {
  const Call& call = task.call();
  const CoreTeam& team = core_of(task.team());
  is_off_ = team.staging() != nullptr || team.core_context().trace().shows(LogLevel::info);
  if (is_off_ || !task.is_reusable() || call.moves_nothing ||
      ((key.datatype | key.source_datatype) & UCC_DATATYPE_GENERIC) != 0 ||
      (call.op == Op::reduce_scatter && call.in_place)) {
    return;
  }
  Entry& entry = entry_for(key);
  evict(entry);
  entry = {key, &task};
  task.set_cached(true);
}

void RequestCache::evict(Entry& entry) {
  Task* task = std::exchange(entry.task, nullptr);
  if (task != nullptr && task->is_live()) {
    task->set_cached(false);
  } else if (task != nullptr) {
    task->revive();
    delete task;
  }
}

void RequestCache::clear() {
  for (Entry& entry : entries_) {
    evict(entry);
  }
}

}  // namespace stretto::api
