// Each of these checks the tensors of one call of torch's, and adds its calls to a job.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "csrc/job.h"

namespace stretto::python {

void add_allreduce(Job& job, const at::Tensor& tensor, const c10d::ReduceOp& op);
void add_reduce(Job& job, const at::Tensor& tensor, const c10d::ReduceOp& op, std::int64_t root);
void add_reduce_scatter(Job& job, const at::Tensor& output, const at::Tensor& input,
                        const c10d::ReduceOp& op);
void add_reduce_scatter(Job& job, const at::Tensor& output, at::TensorList inputs,
                        const c10d::ReduceOp& op);

void add_broadcast(Job& job, const at::Tensor& tensor, std::int64_t root);
void add_allgather(Job& job, const at::Tensor& output, const at::Tensor& input);
void add_allgather(Job& job, at::TensorList outputs, const at::Tensor& input);
// In these three only the root's `output`, `outputs` or `inputs` is read.
void add_gather(Job& job, const at::Tensor& output, const at::Tensor& input, std::int64_t root);
void add_gather(Job& job, at::TensorList outputs, const at::Tensor& input, std::int64_t root);
void add_scatter(Job& job, const at::Tensor& output, at::TensorList inputs, std::int64_t root);
void add_alltoall(Job& job, const at::Tensor& output, const at::Tensor& input,
                  at::IntArrayRef output_rows, at::IntArrayRef input_rows);
void add_alltoall(Job& job, at::TensorList outputs, at::TensorList inputs);
void add_barrier(Job& job);

}  // namespace stretto::python
