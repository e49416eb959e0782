#pragma once

#include "components/tl/nccl/kernels.h"
#include "components/tl/nccl/mapping.h"

namespace stretto::nccl {

// Enqueues the steps of one call on a stream.
class StreamOperations final : public Operations, NonMovable {
 public:
  StreamOperations(Handle handle, cudaStream_t stream, Rank ranks, gpu::ReduceSpec reduce_spec = {})
      : handle_(handle), stream_(stream), ranks_(ranks), reduce_spec_(reduce_spec) {}
  ~StreamOperations();

  // Adds the sum of all ranks' signatures to the first group.
  void sum_signatures(DeviceState& state) { unsummed_ = &state; }
  // Ends the last group.
  void finish();

  void send(Rank to, ConstBytes data) override;
  void receive(Rank from, Bytes data) override;
  void broadcast(Rank root, ConstBytes from, Bytes to) override;
  void all_gather(ConstBytes from, Bytes to) override;
  void all_reduce(ConstBytes from, Bytes to, const NativeReduction& reduction) override;
  void reduce(Rank root, ConstBytes from, Bytes to, const NativeReduction& reduction) override;
  void reduce_scatter(ConstBytes from, Bytes to, const NativeReduction& reduction) override;
  void end_group() override;

  void copy(Bytes to, ConstBytes from) override;
  void divide(Bytes values, Type type) override;
  void reduce_terms(Bytes to, const std::byte* terms, std::size_t stride) override;

 private:
  void open_group();
  template <class Function, class... Arguments>
  void add(Function function, Arguments... arguments);

  Handle handle_;
  cudaStream_t stream_;
  Rank ranks_;
  gpu::ReduceSpec reduce_spec_;
  DeviceState* unsummed_ = nullptr;
  bool is_in_group_ = false;
};

}  // namespace stretto::nccl
