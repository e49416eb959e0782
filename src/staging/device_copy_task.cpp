// On a team of one, a collective on device memory is at most a copy there, and a graph replays it.
#include "staging/bounce_buffers.h"
#include "staging/tasks.h"

namespace stretto {
namespace {

// A collective of one rank, run as a copy on its device.
class DeviceCopyTask final : public Task {
 public:
  DeviceCopyTask(Team& team, Call& call) : Task(team, call) {
    report_choice_of(*team.make_task(copy_of_call(call, MemoryKind::host)));
    if (const std::vector<Bytes> outputs = outputs_of(call); !outputs.empty() && !call.in_place) {
      move_ = {{outputs[0]}, {inputs_of(call)[0]}};
      queue_.emplace(team.context(), team.context().device_memory().copier_for(device_side()));
    }
  }

  bool follows_stream() const override { return true; }
  bool close() noexcept override { return !queue_ || queue_->close(); }

 private:
  const void* device_side() const {
    const bool is_host = team().context().classify(move_.to.first.data()) == MemoryKind::host;
    return is_host ? move_.from.first.data() : move_.to.first.data();
  }

  Steps run() override {
    if (!queue_) {
      co_return;
    }
    Copier& copier = queue_->copier();
    void* stream = call().stream.value_or(copier.own_stream());
    if (copier.is_capturing(stream)) {
      copier.copy(move_.to.first, move_.from.first, stream);
      co_return;
    }
    std::uint32_t copied = 0;
    {
      const Unlocked unlocked(team().context(), call().stream.has_value());
      copied = queue_->enqueue(stream, {&move_, 1});
    }
    co_await Until([this, copied] { return queue_->has_reached(copied); });
  }

  Move move_;
  std::optional<CopyQueue> queue_;
};

}  // namespace

std::unique_ptr<Task> make_device_copy_task(Team& team, Call& call) {
  return std::make_unique<DeviceCopyTask>(team, call);
}

}  // namespace stretto
