#include "cuda/trial_runner.h"

namespace stretto::test {

GpuTrialRunner::GpuTrialRunner(const Member& member, cudaStream_t stream, Memory memory,
                               std::size_t bytes)
    : member_(member),
      stream_(stream),
      engine_(member, stream),
      memory_(memory),
      host_(bytes),
      device_(allocate(member, memory, bytes)) {}

std::unique_ptr<CheckedCall> GpuTrialRunner::init(const Case& test, Rank rank) {
  auto checked_call = std::make_unique<CheckedCall>(test, rank, [this](std::size_t bytes) {
    require(used_ + bytes <= host_.size(), "the runner has no room for {} bytes", bytes);
    return &host_[std::exchange(used_, round_up(used_ + bytes, cache_line))];
  });
  move_to_device(checked_call->args(), test);
  checked_call->init(member_.team());
  return checked_call;
}

void GpuTrialRunner::move_to_device(ucc_coll_args_t& args, const Case& test) const {
  // A rank of a v-collective may have no buffer from which its memory type could be told.
  const auto type = test.seed % 2 == 0 && !has_counts_per_rank(test.op) ? UCC_MEMORY_TYPE_UNKNOWN
                    : memory_ == Memory::managed ? UCC_MEMORY_TYPE_CUDA_MANAGED
                                                 : UCC_MEMORY_TYPE_CUDA;
  const auto move = [&](auto& info) {
    const auto offset = reinterpret_cast<std::uintptr_t>(info.buffer) -
                        reinterpret_cast<std::uintptr_t>(host_.data());
    if (offset < host_.size()) {
      info.buffer = static_cast<std::byte*>(device_.get()) + offset;
    }
    info.mem_type = type;
  };
  const Op op = test.op;
  op == Op::alltoallv || op == Op::scatterv ? move(args.src.info_v) : move(args.src.info);
  op == Op::alltoallv || op == Op::allgatherv || op == Op::gatherv || op == Op::reduce_scatterv
      ? move(args.dst.info_v)
      : move(args.dst.info);
}

void GpuTrialRunner::upload() const {
  must(cudaMemcpyAsync(device_.get(), host_.data(), used_, cudaMemcpyDefault, stream_));
}

void GpuTrialRunner::download() {
  must(cudaMemcpyAsync(host_.data(), device_.get(), used_, cudaMemcpyDefault, stream_));
  must(cudaStreamSynchronize(stream_));
}

std::string GpuTrialRunner::check(const Case& test, Posting posting) {
  clear();
  try {
    const std::unique_ptr<CheckedCall> checked_call = init(test, member_.rank());
    std::shared_ptr<CUgraphExec_st> graph;
    if (posting == Posting::replayed) {
      graph = capture(stream_, [&] {
        engine_.post(checked_call->request());
        launch::check(member_.wait(checked_call->request()), "a captured call");
      });
    }
    for (unsigned round = 0; round < (graph ? 2 : test.runs); ++round) {
      run(*checked_call, posting, graph.get());
    }
    return checked_call->choice();
  } catch (const std::exception& error) {
    fail(UCC_ERR_NO_MESSAGE, "{}, memory {}, posting {}: {}", test.describe(),
         static_cast<int>(memory_), static_cast<int>(posting), error.what());
  }
}

void GpuTrialRunner::run(CheckedCall& checked_call, Posting posting, cudaGraphExec_t graph) {
  checked_call.fill();
  upload();
  if (posting == Posting::plain) {
    must(cudaStreamSynchronize(stream_));
    launch::check(ucc_collective_post(checked_call.request()), "post");
    member_.wait(checked_call.request());
  } else if (posting == Posting::triggered) {
    engine_.post(checked_call.request());
  } else {
    must(cudaGraphLaunch(graph, stream_));
  }
  download();
  member_.wait(checked_call.request());
  checked_call.verify();
}

}  // namespace stretto::test
