#include "staging/chunk_pipeline.h"

#include <algorithm>

namespace stretto {

ChunkPipeline::ChunkPipeline(Context& context, const Call& whole, const Chunks& chunks, Call& first,
                             StagedBuffers buffers)
    : context_(core_of(context)), whole_(whole), chunks_(chunks) {
  slots_.push_back({.buffers = buffers == StagedBuffers::pinned_copies
                                   ? std::make_unique<BounceBuffers>(context, first, nullptr)
                                   : std::make_unique<BounceBuffers>()});
  if (Copier* copier = slots_[0].buffers->copier()) {
    use(*copier);
  }
  while (slots_.size() < std::min(depth, chunks.count())) {
    add_slot(/*reuses_memory=*/false);
  }
}

void ChunkPipeline::use(Copier& copier) { queue_.emplace(context_, copier, chunks_.count()); }

void ChunkPipeline::add_slot(bool reuses_memory) {
  std::unique_ptr<Call> call = chunks_.call_of(whole_, slots_.size());
  auto buffers = std::make_unique<BounceBuffers>(
      context_, *call, reuses_memory ? slots_[slots_.size() - depth].buffers.get() : nullptr);
  slots_.push_back({std::move(call), std::move(buffers)});
}

void ChunkPipeline::start() {
  inputs_enqueued_ = chunks_ended_ = results_enqueued_ = 0;
  filled_.reset();
  last_mark_.reset();
  if (!queue_) {
    return;
  }
  if (whole_.stream) {
    enqueue_on(*whole_.stream);
  } else if (context_.device_memory().holds_a_stream()) {
    enqueue_all();
  } else {
    context_.pending_copies().push_back(this);
    enqueue_plainly(depth);
  }
}

void ChunkPipeline::enqueue_on(void* stream) {
  const std::size_t count = chunks_.count();
  while (!context_.pending_copies().empty()) {
    context_.pending_copies().back()->enqueue_all();
  }
  while (slots_.size() < count) {
    add_slot(/*reuses_memory=*/true);
  }
  queue_->begin_holding();
  const Unlocked unlocked(context_, true);
  for (; inputs_enqueued_ < std::min(depth, count); ++inputs_enqueued_) {
    Slot& slot = slots_[inputs_enqueued_];
    slot.input_mark = queue_->enqueue(stream, slot.buffers->to_host());
  }
  for (; results_enqueued_ < count; ++results_enqueued_) {
    queue_->hold(results_enqueued_, stream);
    const std::span<const Move> results = slots_[results_enqueued_].buffers->to_device();
    if (inputs_enqueued_ == count) {
      last_mark_ = queue_->enqueue(stream, results);
    } else {
      Slot& next = slots_[inputs_enqueued_++];
      next.input_mark = queue_->enqueue(stream, results, next.buffers->to_host());
    }
  }
}

// Enqueues the results that there are, and the inputs of the first `inputs_wanted` chunks.
void ChunkPipeline::enqueue_plainly(std::size_t inputs_wanted) {
  const auto enqueue = [this](std::span<const Move> moves) {
    if (!moves.empty()) {
      last_mark_ = queue_->enqueue(queue_->copier().own_stream(), moves);
    }
    return last_mark_;
  };
  for (; results_enqueued_ < chunks_ended_; ++results_enqueued_) {
    enqueue(filled_ ? std::span<const Move>(*filled_)
                    : slots_[results_enqueued_].buffers->to_device());
  }
  for (; inputs_enqueued_ < std::min(inputs_wanted, chunks_.count()); ++inputs_enqueued_) {
    if (inputs_enqueued_ == slots_.size()) {
      add_slot(/*reuses_memory=*/inputs_enqueued_ < results_enqueued_ + depth);
    }
    Slot& slot = slots_[inputs_enqueued_];
    slot.input_mark = enqueue(slot.buffers->to_host());
  }
  if (inputs_enqueued_ == chunks_.count()) {
    forget_pending_copies();
  }
}

bool ChunkPipeline::has_reached(std::optional<std::uint32_t> mark) {
  return !mark || queue_->has_reached(*mark);
}

bool ChunkPipeline::has_input(std::size_t index) {
  const bool driver_may_block =
      queue_ && context_.on_progress_thread() && context_.device_memory().holds_a_stream();
  if (!driver_may_block) {
    enqueue_plainly(index + depth);
  }
  return has_reached(slots_[index].input_mark);
}

void ChunkPipeline::end(std::size_t index, const std::vector<Bytes>& unfilled) {
  const BounceBuffers& buffers = *slots_[index].buffers;
  buffers.unpack();
  ++chunks_ended_;
  if (queue_ && whole_.stream) {
    require(unfilled.empty(), "on a stream, receive counts must equal what is sent");
    queue_->release(index);
  } else if (!unfilled.empty()) {
    filled_ = buffers.to_device_except(unfilled);
  }
}

// Only the caller needs the last results, so the progress thread is spared that driver call.
bool ChunkPipeline::has_delivered() {
  if (results_enqueued_ < chunks_ended_) {
    if (queue_ && context_.on_progress_thread()) {
      return false;
    }
    enqueue_plainly(0);
  }
  return has_reached(last_mark_);
}

bool ChunkPipeline::close() noexcept {
  forget_pending_copies();
  if (queue_ && !queue_->close()) {
    return false;
  }
  while (slots_.size() > depth) {
    slots_.pop_back();
  }
  return true;
}

}  // namespace stretto
