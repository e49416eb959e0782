// Each function checks the tensors of one torch call, and adds its UCC calls to the builder.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "csrc/call_builder.h"

namespace stretto::python {

void add_allreduce(CallBuilder& builder, const at::Tensor& tensor, const c10d::ReduceOp& op);
// Each of the tensors counts as a rank's, and gets the result.
void add_allreduce(CallBuilder& builder, at::TensorList tensors, const c10d::ReduceOp& op);
void add_reduce(CallBuilder& builder, const at::Tensor& tensor, const c10d::ReduceOp& op,
                std::int64_t root);
void add_reduce_scatter(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input,
                        const c10d::ReduceOp& op);
void add_reduce_scatter(CallBuilder& builder, const at::Tensor& output, at::TensorList inputs,
                        const c10d::ReduceOp& op);

void add_broadcast(CallBuilder& builder, const at::Tensor& tensor, std::int64_t root);
void add_broadcast(CallBuilder& builder, at::TensorList tensors, std::int64_t root,
                   std::int64_t root_tensor);
void add_allgather(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input);
void add_allgather(CallBuilder& builder, at::TensorList outputs, const at::Tensor& input);
// Each list of outputs gets all inputs of rank 0, then those of rank 1, and so on.
void add_allgather(CallBuilder& builder, c10::ArrayRef<std::vector<at::Tensor>> outputs,
                   at::TensorList inputs);
// Gather and scatter use `output`, `outputs` or `inputs` only on the root.
void add_gather(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input,
                std::int64_t root);
void add_gather(CallBuilder& builder, at::TensorList outputs, const at::Tensor& input,
                std::int64_t root);
void add_scatter(CallBuilder& builder, const at::Tensor& output, at::TensorList inputs,
                 std::int64_t root);
void add_alltoall(CallBuilder& builder, const at::Tensor& output, const at::Tensor& input,
                  at::IntArrayRef output_rows, at::IntArrayRef input_rows);
void add_alltoall(CallBuilder& builder, at::TensorList outputs, at::TensorList inputs);
void add_barrier(CallBuilder& builder);

}  // namespace stretto::python
