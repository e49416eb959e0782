#include "components/tl/nccl/warm_up.h"

#include "components/cuda/wrappers.h"
#include "components/tl/nccl/stream_operations.h"

namespace stretto::nccl {
namespace {

// GPU memory for a warm-up. Freeing it in stream order waits for no kernel.
class WarmUpBuffer : NonMovable {
 public:
  WarmUpBuffer(std::size_t bytes, cudaStream_t stream) : stream_(stream) {
    gpu::check(cudaMallocAsync(&data_, bytes, stream), "allocating GPU memory");
  }
  ~WarmUpBuffer() { cudaFreeAsync(data_, stream_); }

  Bytes part(std::size_t offset, std::size_t bytes) const {
    return {static_cast<std::byte*>(data_) + offset, bytes};
  }

 private:
  cudaStream_t stream_;
  void* data_ = nullptr;
};

// NCCL connects the ranks of an algorithm inside the first call that chooses it, and waits for them
// there. These calls choose the ring, the trees and the switch wherever later ones are likely to.
void warm_up_collectives(StreamOperations& operations, const Group& group, cudaStream_t stream) {
  constexpr std::size_t longest = 32 * mib;
  const WarmUpBuffer buffer(longest, stream);
  operations.broadcast(0, buffer.part(0, 1), buffer.part(0, 1));
  operations.end_group();
  operations.all_gather(buffer.part(group.rank, 1), buffer.part(0, group.size));
  operations.end_group();
  for (const std::size_t bytes : {sizeof(Signature), 256 * kib, 4 * mib, longest}) {
    const Bytes vector = buffer.part(0, bytes);
    operations.all_reduce(vector, vector, {Type::float32, Operator::sum, sizeof(float)});
    operations.end_group();
  }
}

}  // namespace

void warm_up(const Group& group, std::optional<Rank> sender, Handle handle, cudaStream_t stream) {
  StreamOperations operations(handle, stream, group.size);
  if (sender) {
    const WarmUpBuffer buffer(1, stream);
    sender == group.rank ? operations.send(1 - group.rank, buffer.part(0, 1))
                         : operations.receive(1 - group.rank, buffer.part(0, 1));
    operations.end_group();
  } else {
    warm_up_collectives(operations, group, stream);
  }
  gpu::check(cudaStreamSynchronize(stream), "trying an NCCL communicator");
}

void exchange_with_all(Rank ranks, Handle handle, cudaStream_t stream) {
  const WarmUpBuffer buffer(2 * std::size_t{ranks}, stream);
  StreamOperations operations(handle, stream, ranks);
  for (Rank peer = 0; peer < ranks; ++peer) {
    operations.send(peer, buffer.part(peer, 1));
    operations.receive(peer, buffer.part(ranks + peer, 1));
  }
  operations.end_group();
}

}  // namespace stretto::nccl
