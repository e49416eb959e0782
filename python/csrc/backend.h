#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "csrc/launcher.h"

namespace stretto::python {

// The c10d backend, for CPU and CUDA tensors. backend.cpp has its life cycle, and the other
// backend_*.cpp files its communication.
class Backend : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;
  using WorkPointer = c10::intrusive_ptr<c10d::Work>;

  // A type of our own, since torch deep-copies a backend's options and its base type cannot be.
  struct OwnOptions : Options {
    explicit OwnOptions(std::chrono::milliseconds timeout) : Options("stretto", timeout) {}
    // An override in the torch releases that declare it.
    // NOLINTNEXTLINE(modernize-use-override)
    virtual c10::intrusive_ptr<Options> clone() const {
      return c10::make_intrusive<OwnOptions>(*this);
    }
  };

  // Blocks until all ranks have joined. `global_ranks` is empty for the default group.
  Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
          std::chrono::milliseconds timeout, std::vector<std::uint64_t> global_ranks,
          BackendNames names, const std::string& team_name = "group");

  const std::string getBackendName() const override { return "stretto"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;
  bool supportsShrinking() const override { return true; }
  // Only the ranks that stay call this, and they need nothing of the others.
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;
  // Does the set-up for which the group's first CUDA collective would block.
  void eagerConnectSingleDevice(at::Device device) override;

  // These give peer-visible memory on a GPU.
  bool supportsTensorAlloc(c10::DeviceIndex device) override;
  at::Tensor allocateTensor(long size, at::TensorOptions options) override;
  std::shared_ptr<c10::Allocator> getMemAllocator() override;

  // Throws once the group has been shut down.
  std::shared_ptr<Team> team() const;
  // Another team of the same ranks, for expert calls. `abort` aborts that team too.
  std::shared_ptr<Team> new_team();

  c10d::ErrorType getError() override;
  void abort() override;
  void shutdown() override;

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override;
  WorkPointer endCoalescing() override;

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPointer reduce_scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override;
  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPointer allgather(TensorLists& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(TensorLists& outputs_by_rank, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override;
  WorkPointer gather(TensorLists& outputs, Tensors& inputs,
                     const c10d::GatherOptions& options) override;
  // An override in the torch releases that declare it.
  // NOLINTNEXTLINE(modernize-use-override)
  virtual WorkPointer gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                         const c10d::GatherOptions& options);
  WorkPointer scatter(Tensors& outputs, TensorLists& inputs,
                      const c10d::ScatterOptions& options) override;
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input,
                            std::vector<std::int64_t>& output_rows,
                            std::vector<std::int64_t>& input_rows,
                            const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs,
                       const c10d::AllToAllOptions& options) override;
  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool names_all) override;
  WorkPointer send(Tensors& tensors, int receiver, int tag) override;
  WorkPointer recv(Tensors& tensors, int sender, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override;

 private:
  template <class Item>
  static const Item& only(const std::vector<Item>& items) {
    TORCH_CHECK_VALUE(items.size() == 1, "this call takes one tensor or list, not ", items.size());
    return items[0];
  }

  // The backend for some of this one's ranks.
  c10::intrusive_ptr<Backend> subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                       const std::vector<int>& ranks,
                                       std::chrono::milliseconds timeout,
                                       const std::string& team_name);
  // gloo has nothing to do with a GPU until it is given a CUDA tensor.
  bool serves_gpu() const { return launcher_.names().on_gpu != "gloo"; }

  // Launches the calls that `fill` adds, or defers them to the end of the open batch. `match_args`
  // identifies a send or receive, in case it is refused.
  WorkPointer submit(LaunchMode mode, const CallSummary& call,
                     c10::function_ref<void(CallBuilder&)> fill,
                     const ucc_coll_args_t* match_args = nullptr);
  // Notes a refusal if `checked` throws.
  void noting_refusal(const ucc_coll_args_t* match_args, c10::function_ref<void()> checked) const;
  // Counts the call, and gives it an entry in the flight recorder.
  void record(CallBuilder& builder, const LaunchMode& mode, const CallSummary& call);
  WorkPointer launch(CallBuilder& builder, LaunchMode mode, const CallSummary* call);
  void finish_earlier_work(const c10d::BarrierOptions& options);

  c10::intrusive_ptr<c10d::Store> store_;
  c10::intrusive_ptr<Options> options_;
  Launcher launcher_;
  std::optional<CallBuilder> batch_;
  std::atomic<std::uint64_t> collectives_ = 0;
  std::atomic<std::uint64_t> messages_ = 0;
  std::once_flag describe_once_;  // torch names a group after it has made the backend.
  std::shared_ptr<const RecordedGroup> recorded_group_;

  mutable std::mutex mutex_;  // Any thread may call `abort`.
  std::shared_ptr<Team> team_;
  std::vector<std::weak_ptr<Team>> other_teams_;
  std::weak_ptr<const void> latest_sparse_sum_;  // It expires with that call's last step.
};

}  // namespace stretto::python
