#pragma once

#include <ATen/core/Tensor.h>
#include <ucc/api/ucc.h>

#include <functional>
#include <optional>
#include <vector>

#include "csrc/address_ranges.h"
#include "csrc/flight_recorder.h"

namespace stretto::python {

// A builder that turns one torch call, or a coalesced batch of them, into UCC arguments. The
// library takes contiguous memory, so any other tensor is replaced by a contiguous temporary. A
// batch's calls run concurrently. Temporaries make each call read what its tensors held before the
// batch, and leave the last call's result where outputs overlap.
class CallBuilder {
 public:
  // A barrier waits for outstanding collectives, and shutdown for outstanding sends too.
  enum class Kind { collective, send, receive };

  struct Copy {
    at::Tensor to;
    at::Tensor from;
  };

  // A receive on the CPU, for the group's mailbox.
  struct HostReceive {
    std::optional<int> sender;
    std::int64_t tag;
    at::Tensor flat;
  };

  // Continues an operation on the CPU each time that its calls have succeeded. It may add calls and
  // copies to the builder, and returns whether only the copies remain. It may run on any thread.
  using NextStep = std::function<bool(CallBuilder&)>;

  // A lone call fits in these without an allocation.
  using Tensors = c10::SmallVector<at::Tensor, 2>;
  using Records = c10::SmallVector<FlightRecord, 1>;

  CallBuilder(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  c10::Device device() const { return device_.value_or(c10::kCPU); }

  std::uint64_t checked_rank(std::int64_t rank, const char* role) const;
  // Validate and record a caller's tensor. `source` and `destination` call these.
  void take_input(const at::Tensor& tensor);
  void take_output(const at::Tensor& tensor);

  // Describes a contiguous tensor, and keeps it alive. UINT8 stands for bytes of any type.
  ucc_coll_buffer_info_t whole(const at::Tensor& flat, ucc_datatype_t type = UCC_DT_UINT8,
                               std::size_t element_bytes = 1);
  // Like `whole`, for a tensor that holds a block for each rank, back to back.
  ucc_coll_buffer_info_v_t blocks(const at::Tensor& flat, std::vector<std::uint64_t> counts,
                                  ucc_datatype_t type = UCC_DT_UINT8);

  // Return the contiguous tensor that the library reads.
  at::Tensor source(const at::Tensor& input);
  at::Tensor source(at::TensorList inputs);
  // Like `source`, for a tensor that is also a result, as a broadcast's is on its root.
  at::Tensor source_and_result(const at::Tensor& tensor);
  // Returns the contiguous tensor, holding the values of `tensor`, that the library may overwrite.
  at::Tensor source_and_destination(const at::Tensor& tensor);
  // Returns the tensor that the library writes for `output`. That is a temporary if `output` is not
  // flat, shares memory with `sent` or an earlier call, or is not of `type`.
  at::Tensor destination(const at::Tensor& output, const at::Tensor& sent = {},
                         std::optional<at::ScalarType> type = {});
  // Returns one flat tensor whose consecutive parts are copied to `outputs` at the end.
  at::Tensor destination(at::TensorList outputs);
  // Schedules a copy of `from` to `to` for when the calls complete, unless they are one tensor.
  void copy_at_end(const at::Tensor& to, const at::Tensor& from);

  Kind kind = Kind::collective;
  c10::SmallVector<ucc_coll_args_t, 2> calls;
  std::vector<HostReceive> receives;
  std::vector<Copy> copies;
  Tensors held;
  Tensors results;
  Records records;
  NextStep next_step;
  // Messages of this rank to itself, which match in order.
  std::vector<at::Tensor> own_sends;
  std::vector<at::Tensor> own_receives;

 private:
  std::size_t next_call() const { return calls.size() + receives.size(); }
  bool can_write(const at::Tensor& output);
  std::uint64_t* keep(std::vector<std::uint64_t> array);

  int rank_;
  int size_;
  std::optional<c10::Device> device_;
  std::vector<std::vector<std::uint64_t>> arrays_;
  AddressRanges read_;
  AddressRanges written_;
};

void check_dtypes(const at::Tensor& one, const at::Tensor& other);

}  // namespace stretto::python
