#pragma once

#include <ATen/core/Tensor.h>
#include <ucc/api/ucc.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "csrc/call_builder.h"

namespace stretto::python {

// The translation of a torch ReduceOp and dtype into a UCC operator and datatype.
class Reduction {
 public:
  Reduction(const c10d::ReduceOp& op, at::ScalarType dtype);

  ucc_reduction_op_t op() const { return op_; }
  ucc_datatype_t datatype() const { return datatype_; }
  // The dtype of the tensors that the library is given.
  at::ScalarType working_type() const { return working_type_; }
  // A complex number counts as two.
  std::uint64_t count_of(const at::Tensor& tensor) const;

  // The tensor that the library reduces for a contiguous `input`: `input` itself where possible.
  at::Tensor operands(const at::Tensor& input) const;
  // Reduces the rows of a matrix of operands on this rank.
  at::Tensor of_rows(const at::Tensor& rows) const;
  ucc_coll_buffer_info_t whole(CallBuilder& builder, const at::Tensor& flat) const;

 private:
  at::ScalarType working_type_;
  ucc_datatype_t datatype_;
  ucc_reduction_op_t op_;
  const c10d::NCCLPreMulSumSupplement* factor_;
};

}  // namespace stretto::python
