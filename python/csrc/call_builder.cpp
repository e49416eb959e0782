#include "csrc/call_builder.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <numeric>

namespace stretto::python {
namespace {

ucc_memory_type_t memory_type_of(const at::Tensor& tensor) {
  return tensor.is_cuda() ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST;
}

// A lazily conjugated or negated view holds other values than its memory does.
bool is_flat(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

at::Tensor flat_copy(const at::Tensor& tensor) {
  return tensor.clone(at::MemoryFormat::Contiguous);
}

// For contiguous tensors.
bool overlap(const at::Tensor& one, const at::Tensor& other) {
  const auto first = reinterpret_cast<std::uintptr_t>(one.const_data_ptr());
  const auto second = reinterpret_cast<std::uintptr_t>(other.const_data_ptr());
  return first < second + other.nbytes() && second < first + one.nbytes();
}

}  // namespace

void check_dtypes(const at::Tensor& one, const at::Tensor& other) {
  TORCH_CHECK_TYPE(one.scalar_type() == other.scalar_type(),
                   "the tensors of one call must have one dtype, not ", one.scalar_type(), " and ",
                   other.scalar_type());
}

std::uint64_t CallBuilder::checked_rank(std::int64_t rank, const char* role) const {
  TORCH_CHECK_VALUE(rank >= 0 && rank < size_, role, " is rank ", rank, " in a group of ", size_);
  return rank;
}

void CallBuilder::take_input(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.layout() == c10::kStrided, "this call takes dense tensors, not ",
                    tensor.layout(), " ones");
  TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(),
                    "Stretto takes CPU and CUDA tensors, and this one is on ", tensor.device());
  TORCH_CHECK_VALUE(device_.value_or(tensor.device()) == tensor.device(),
                    "the tensors of one call or batch must be on one device, not on ", device(),
                    " and ", tensor.device());
  device_ = tensor.device();
}

void CallBuilder::take_output(const at::Tensor& tensor) {
  take_input(tensor);
  TORCH_CHECK_VALUE(at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                    "an expanded tensor cannot be written to. Clone it first");
  results.push_back(tensor);
  written_.add(tensor, next_call());
}

bool CallBuilder::can_write(const at::Tensor& output) {
  return is_flat(output) && !read_.has_before(next_call(), output) &&
         !written_.has_before(next_call(), output);
}

ucc_coll_buffer_info_t CallBuilder::whole(const at::Tensor& flat, ucc_datatype_t type,
                                          std::size_t element_bytes) {
  held.push_back(flat);
  return {.buffer = flat.data_ptr(),
          .count = flat.nbytes() / element_bytes,
          .datatype = type,
          .mem_type = memory_type_of(flat)};
}

ucc_coll_buffer_info_v_t CallBuilder::blocks(const at::Tensor& flat,
                                             std::vector<std::uint64_t> counts,
                                             ucc_datatype_t type) {
  std::vector<std::uint64_t> starts(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), std::uint64_t{0});
  return {.buffer = whole(flat).buffer,
          .counts = keep(std::move(counts)),
          .displacements = keep(std::move(starts)),
          .datatype = type,
          .mem_type = memory_type_of(flat)};
}

at::Tensor CallBuilder::source(const at::Tensor& input) {
  take_input(input);
  if (!is_flat(input) || written_.has_before(next_call(), input)) {
    return flat_copy(input);
  }
  read_.add(input, next_call());
  return input;
}

at::Tensor CallBuilder::source_and_result(const at::Tensor& tensor) {
  at::Tensor flat = source(tensor);
  if (written_.has_before(next_call(), tensor)) {
    take_output(tensor);
    copy_at_end(tensor, flat);
  } else {
    results.push_back(tensor);
  }
  return flat;
}

at::Tensor CallBuilder::source_and_destination(const at::Tensor& tensor) {
  take_output(tensor);
  return can_write(tensor) ? tensor : flat_copy(tensor);
}

at::Tensor CallBuilder::source(at::TensorList inputs) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& input : inputs) {
    take_input(input);
    parts.push_back(input.reshape({-1}));
  }
  return at::cat(parts);
}

at::Tensor CallBuilder::destination(const at::Tensor& output, const at::Tensor& sent,
                                    std::optional<at::ScalarType> type) {
  take_output(output);
  const at::ScalarType wanted = type.value_or(output.scalar_type());
  const bool serves = can_write(output) && output.scalar_type() == wanted &&
                      !(sent.defined() && overlap(output, sent));
  at::Tensor written = serves ? output : at::empty(output.sizes(), output.options().dtype(wanted));
  copy_at_end(output, written);
  return written;
}

at::Tensor CallBuilder::destination(at::TensorList outputs) {
  std::int64_t total = 0;
  for (const at::Tensor& output : outputs) {
    take_output(output);
    total += output.numel();
  }
  at::Tensor flat = at::empty({total}, outputs[0].options());
  std::int64_t start = 0;
  for (const at::Tensor& output : outputs) {
    copy_at_end(output, flat.narrow(0, start, output.numel()).view(output.sizes()));
    start += output.numel();
  }
  return flat;
}

void CallBuilder::copy_at_end(const at::Tensor& to, const at::Tensor& from) {
  if (!to.is_same(from)) {
    copies.push_back({to, from});
  }
}

std::uint64_t* CallBuilder::keep(std::vector<std::uint64_t> array) {
  return arrays_.emplace_back(std::move(array)).data();
}

}  // namespace stretto::python
