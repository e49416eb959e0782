#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/Event.h>
#include <c10/util/ScopeExit.h>

#include <numeric>

#include "csrc/backend.h"
#include "csrc/collectives.h"
#include "csrc/progress_thread.h"
#include "csrc/send_recv.h"
#include "csrc/work.h"

namespace stretto::python {
namespace {

using c10d::OpType;
using WorkPointer = Backend::WorkPointer;

template <class Options>
LaunchMode mode_of(OpType type, const Options& options) {
  return {type, options.asyncOp, options.timeout};
}

// Ranks other than the root give none.
at::TensorList first_of(const Backend::TensorLists& lists) {
  return lists.empty() ? at::TensorList() : lists[0];
}

void check_paired(const Backend::Tensors& outputs, const Backend::Tensors& inputs) {
  TORCH_CHECK_VALUE(outputs.size() == inputs.size(), outputs.size(), " outputs were given for ",
                    inputs.size(), " inputs");
}

}  // namespace

void Backend::noting_refusal(const ucc_coll_args_t* match_args,
                             c10::function_ref<void()> checked) const {
  try {
    checked();
  } catch (const c10::Error& error) {
    team()->note_refusal(error.what_without_backtrace(), match_args);
    throw;
  }
}

WorkPointer Backend::submit(LaunchMode mode, const CallSummary& call,
                            c10::function_ref<void(CallBuilder&)> fill,
                            const ucc_coll_args_t* match_args) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  if (batch_) {
    // A batch is dropped if one of its calls is refused, since torch will not end it then.
    auto drop = c10::make_scope_exit([&] { batch_.reset(); });
    noting_refusal(match_args, [&] { fill(*batch_); });
    drop.release();
    record(*batch_, mode, call);
    return nullptr;
  }
  CallBuilder builder(rank_, size_);
  noting_refusal(match_args, [&] { fill(builder); });
  record(builder, mode, call);
  return launch(builder, mode, &call);
}

void Backend::record(CallBuilder& builder, const LaunchMode& mode, const CallSummary& call) {
  std::call_once(describe_once_, [&] {
    std::vector<std::uint64_t> ranks = options_->global_ranks_in_group;
    if (ranks.empty()) {
      ranks.resize(size_);
      std::iota(ranks.begin(), ranks.end(), 0);
    }
    recorded_group_ =
        std::make_shared<RecordedGroup>(RecordedGroup{pg_uid_, pg_desc_, std::move(ranks), rank_});
  });
  ++(call.peer ? messages_ : collectives_);
  builder.records.emplace_back(
      recorded_group_, call, collectives_, messages_,
      mode.timeout == c10d::kUnsetTimeout ? options_->timeout : mode.timeout);
}

WorkPointer Backend::launch(CallBuilder& builder, LaunchMode mode, const CallSummary* call) {
  if (builder.kind != CallBuilder::Kind::collective) {
    const ucc_coll_args_t to_itself = header_args(rank_, rank_);
    noting_refusal(builder.calls.empty() ? &to_itself : builder.calls.data(),
                   [&] { pair_own_messages(builder); });
  }
  if (mode.timeout == c10d::kUnsetTimeout) {
    mode.timeout = options_->timeout;
  }
  return launcher_.launch(team(), builder, mode, call);
}

void Backend::startCoalescing() { batch_.emplace(rank_, size_); }

WorkPointer Backend::endCoalescing() {
  TORCH_CHECK(batch_, "no batch is open: none was started, or one of its calls was refused");
  const at::AutoDispatchBelowADInplaceOrView untracked;
  CallBuilder builder = *std::exchange(batch_, std::nullopt);
  // torch aborts the world inside an empty batch, which must then end without an error.
  if (builder.records.empty()) {
    const auto nothing = std::make_shared<Operation>(team(), builder, options_->timeout);
    nothing->test();
    return c10::make_intrusive<Work>(rank_, OpType::COALESCED, nothing, CallBuilder::Tensors());
  }
  const CallSummary call{"coalesced"};
  return launch(builder, {OpType::COALESCED, true, c10d::kUnsetTimeout}, &call);
}

WorkPointer Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (!tensors.empty() && tensors[0].is_sparse()) {
    return allreduce_sparse(tensors, options);
  }
  return submit(mode_of(OpType::ALLREDUCE, options), {"all_reduce", tensors, tensors},
                [&](CallBuilder& builder) { add_allreduce(builder, tensors, options.reduceOp); });
}

WorkPointer Backend::allreduce_coalesced(Tensors& tensors,
                                         const c10d::AllreduceCoalescedOptions& options) {
  return submit(mode_of(OpType::ALLREDUCE_COALESCED, options), {"all_reduce", tensors, tensors},
                [&](CallBuilder& builder) {
                  for (const at::Tensor& tensor : tensors) {
                    add_allreduce(builder, tensor, options.reduceOp);
                  }
                });
}

WorkPointer Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return submit(mode_of(OpType::REDUCE, options), {"reduce", tensors, tensors},
                [&](CallBuilder& builder) {
                  add_reduce(builder, only(tensors), options.reduceOp, options.rootRank);
                });
}

WorkPointer Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                    const c10d::ReduceScatterOptions& options) {
  return submit(mode_of(OpType::REDUCE_SCATTER, options),
                {"reduce_scatter", first_of(inputs), outputs}, [&](CallBuilder& builder) {
                  add_reduce_scatter(builder, only(outputs), only(inputs), options.reduceOp);
                });
}

WorkPointer Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::ReduceScatterOptions& options) {
  return submit(
      mode_of(OpType::_REDUCE_SCATTER_BASE, options), {"reduce_scatter", input, output},
      [&](CallBuilder& builder) { add_reduce_scatter(builder, output, input, options.reduceOp); });
}

WorkPointer Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                     const c10d::ReduceScatterOptions& options) {
  return submit(mode_of(OpType::COALESCED, options),
                {"reduce_scatter_tensor_coalesced", inputs, outputs}, [&](CallBuilder& builder) {
                  check_paired(outputs, inputs);
                  for (std::size_t index = 0; index < inputs.size(); ++index) {
                    add_reduce_scatter(builder, outputs[index], inputs[index], options.reduceOp);
                  }
                });
}

WorkPointer Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return submit(mode_of(OpType::BROADCAST, options), {"broadcast", tensors, tensors},
                [&](CallBuilder& builder) {
                  add_broadcast(builder, tensors, options.rootRank, options.rootTensor);
                });
}

WorkPointer Backend::allgather(TensorLists& outputs, Tensors& inputs,
                               const c10d::AllgatherOptions& options) {
  return submit(mode_of(OpType::ALLGATHER, options), {"all_gather", inputs, first_of(outputs)},
                [&](CallBuilder& builder) { add_allgather(builder, outputs, inputs); });
}

WorkPointer Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                     const c10d::AllgatherOptions& options) {
  return submit(mode_of(OpType::_ALLGATHER_BASE, options), {"all_gather", input, output},
                [&](CallBuilder& builder) { add_allgather(builder, output, input); });
}

WorkPointer Backend::allgather_coalesced(TensorLists& outputs_by_rank, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) {
  Tensors all_outputs;
  for (const Tensors& of_rank : outputs_by_rank) {
    all_outputs.insert(all_outputs.end(), of_rank.begin(), of_rank.end());
  }
  return submit(mode_of(OpType::ALLGATHER_COALESCED, options), {"all_gather", inputs, all_outputs},
                [&](CallBuilder& builder) {
                  for (std::size_t index = 0; index < inputs.size(); ++index) {
                    Tensors outputs;
                    for (const Tensors& of_rank : outputs_by_rank) {
                      check_paired(of_rank, inputs);
                      outputs.push_back(of_rank[index]);
                    }
                    add_allgather(builder, outputs, inputs[index]);
                  }
                });
}

WorkPointer Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                     const c10d::AllgatherOptions& options) {
  return submit(mode_of(OpType::COALESCED, options),
                {"all_gather_into_tensor_coalesced", inputs, outputs}, [&](CallBuilder& builder) {
                  check_paired(outputs, inputs);
                  for (std::size_t index = 0; index < inputs.size(); ++index) {
                    add_allgather(builder, outputs[index], inputs[index]);
                  }
                });
}

WorkPointer Backend::gather(TensorLists& outputs, Tensors& inputs,
                            const c10d::GatherOptions& options) {
  return submit(mode_of(OpType::GATHER, options), {"gather", inputs, first_of(outputs)},
                [&](CallBuilder& builder) {
                  add_gather(builder, outputs.empty() ? at::TensorList() : only(outputs),
                             only(inputs), options.rootRank);
                });
}

WorkPointer Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                        const c10d::GatherOptions& options) {
  return submit(mode_of(OpType::GATHER, options), {"gather", input}, [&](CallBuilder& builder) {
    add_gather(builder, output, input, options.rootRank);
  });
}

WorkPointer Backend::scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ScatterOptions& options) {
  return submit(mode_of(OpType::SCATTER, options), {"scatter", first_of(inputs), outputs},
                [&](CallBuilder& builder) {
                  add_scatter(builder, only(outputs),
                              inputs.empty() ? at::TensorList() : only(inputs), options.rootRank);
                });
}

WorkPointer Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                   std::vector<std::int64_t>& output_rows,
                                   std::vector<std::int64_t>& input_rows,
                                   const c10d::AllToAllOptions& options) {
  return submit(
      mode_of(OpType::ALLTOALL_BASE, options), {"all_to_all", input, output},
      [&](CallBuilder& builder) { add_alltoall(builder, output, input, output_rows, input_rows); });
}

WorkPointer Backend::alltoall(Tensors& outputs, Tensors& inputs,
                              const c10d::AllToAllOptions& options) {
  return submit(mode_of(OpType::ALLTOALL, options), {"all_to_all", inputs, outputs},
                [&](CallBuilder& builder) { add_alltoall(builder, outputs, inputs); });
}

// Always on the host, since ranks may disagree on whether they have a GPU to wait for.
WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  return submit(mode_of(OpType::BARRIER, options), {"barrier"}, [&](CallBuilder& builder) {
    if (!options.asyncOp) {
      finish_earlier_work(options);
    }
    add_barrier(builder);
  });
}

// After gloo's barrier every rank's earlier collectives have ended, and after NCCL's its stream.
void Backend::finish_earlier_work(const c10d::BarrierOptions& options) {
  const std::optional<c10::Device> gpu = options.device && options.device->is_cuda() && serves_gpu()
                                             ? options.device
                                             : launcher_.gpu();
  std::optional<c10::Event> stream_end;
  if (gpu) {
    stream_end.emplace(c10::kCUDA).record(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(*gpu));
  }
  const std::shared_ptr<Team> ours = team();
  ProgressThread::instance().wait_until([&] {
    return ours->open_operations(CallBuilder::Kind::collective) == 0 &&
           (!stream_end || stream_end->query());
  });
}

}  // namespace stretto::python
