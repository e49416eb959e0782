#include "csrc/reduction.h"

namespace stretto::python {
namespace {

using c10d::ReduceOp;

ucc_datatype_t datatype_of(at::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case at::kBool:
    case at::kByte:
      return UCC_DT_UINT8;
    case at::kUInt16:
      return UCC_DT_UINT16;
    case at::kUInt32:
      return UCC_DT_UINT32;
    case at::kUInt64:
      return UCC_DT_UINT64;
    case at::kChar:
      return UCC_DT_INT8;
    case at::kShort:
      return UCC_DT_INT16;
    case at::kInt:
      return UCC_DT_INT32;
    case at::kLong:
      return UCC_DT_INT64;
    case at::kHalf:
      return UCC_DT_FLOAT16;
    case at::kBFloat16:
      return UCC_DT_BFLOAT16;
    case at::kFloat:
      return UCC_DT_FLOAT32;
    case at::kDouble:
      return UCC_DT_FLOAT64;
    default:
      TORCH_CHECK_TYPE(false, "tensors of ", type, " cannot be reduced");
  }
}

// Booleans must stay 0 or 1, so their sum is their maximum.
ucc_reduction_op_t op_of(ReduceOp::RedOpType op, at::ScalarType type) {
  const bool is_bool = type == at::kBool;
  const bool is_linear = op == ReduceOp::SUM || op == ReduceOp::AVG || op == ReduceOp::PREMUL_SUM;
  const bool is_bitwise = op == ReduceOp::BAND || op == ReduceOp::BOR || op == ReduceOp::BXOR;
  const bool is_integral = c10::isIntegralType(type, /*includeBool=*/true);
  TORCH_CHECK_TYPE(is_linear || !c10::isComplexType(type),
                   "complex tensors can only be summed or averaged");
  TORCH_CHECK_TYPE(is_integral || !is_bitwise, "bitwise reductions take integers, not ", type);
  switch (op) {
    case ReduceOp::SUM:
      return is_bool ? UCC_OP_MAX : UCC_OP_SUM;
    case ReduceOp::PREMUL_SUM:
      TORCH_CHECK_TYPE(!is_integral, "PREMUL_SUM takes floating-point tensors, not ", type);
      return UCC_OP_SUM;
    case ReduceOp::AVG:
      TORCH_CHECK_TYPE(!is_bool, "tensors of Bool cannot be averaged");
      return UCC_OP_AVG;
    case ReduceOp::PRODUCT:
      return UCC_OP_PROD;
    case ReduceOp::MIN:
      return UCC_OP_MIN;
    case ReduceOp::MAX:
      return UCC_OP_MAX;
    case ReduceOp::BAND:
      return UCC_OP_BAND;
    case ReduceOp::BOR:
      return UCC_OP_BOR;
    case ReduceOp::BXOR:
      return UCC_OP_BXOR;
    default:
      TORCH_CHECK_VALUE(false, static_cast<int>(op), " is not a reduction");
  }
}

}  // namespace

// FP8 is reduced as float32, and so rounded only once.
Reduction::Reduction(const ReduceOp& op, at::ScalarType dtype)
    : working_type_(c10::isFloat8Type(dtype) ? at::kFloat : dtype),
      datatype_(datatype_of(working_type_)),
      op_(op_of(op.op_, dtype)),
      factor_(static_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get())) {
  TORCH_CHECK_VALUE(op.op_ != ReduceOp::PREMUL_SUM || factor_ != nullptr,
                    "PREMUL_SUM was given no factor");
}

std::uint64_t Reduction::count_of(const at::Tensor& tensor) const {
  return tensor.numel() * (tensor.is_complex() ? 2 : 1);
}

at::Tensor Reduction::operands(const at::Tensor& input) const {
  at::Tensor operands = input.scalar_type() == working_type_ ? input : input.to(working_type_);
  if (factor_ != nullptr) {
    const at::Tensor& tensor = factor_->tensor_factor;
    operands = tensor.defined() ? operands.mul(tensor.reshape({})).to(working_type_)
                                : operands.mul(factor_->double_factor);
  }
  return operands;
}

at::Tensor Reduction::of_rows(const at::Tensor& rows) const {
  switch (op_) {
    case UCC_OP_SUM:
      return rows.sum(0, false, working_type_);
    case UCC_OP_PROD:
      return rows.prod(0, false, working_type_);
    case UCC_OP_MIN:
      return rows.amin(0);
    case UCC_OP_MAX:
      return rows.amax(0);
    case UCC_OP_AVG:
      TORCH_CHECK_TYPE(!c10::isIntegralType(working_type_, /*includeBool=*/true),
                       "several integer tensors cannot be averaged in one call");
      return rows.mean(0);
    default:
      break;
  }
  at::Tensor bits = rows[0];
  for (std::int64_t row = 1; row < rows.size(0); ++row) {
    bits = op_ == UCC_OP_BAND  ? bits.bitwise_and(rows[row])
           : op_ == UCC_OP_BOR ? bits.bitwise_or(rows[row])
                               : bits.bitwise_xor(rows[row]);
  }
  return bits;
}

ucc_coll_buffer_info_t Reduction::whole(CallBuilder& builder, const at::Tensor& flat) const {
  return builder.whole(flat, datatype_, c10::elementSize(c10::toRealValueType(working_type_)));
}

}  // namespace stretto::python
