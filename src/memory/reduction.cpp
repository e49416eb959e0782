#include "memory/reduction.h"

#include <algorithm>

#include "base/pool.h"
#include "memory/copy.h"
#include "memory/reduce_kernels.h"

namespace stretto {
namespace {

void check_generic(const Datatype& type) {
  const ucc_generic_dt_ops_t& ops = type.generic()->ops;
  if ((ops.flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE) == 0 || ops.reduce.cb == nullptr) {
    fail(UCC_ERR_NOT_SUPPORTED, "this generic datatype has no reduction callback");
  }
  if (!type.contiguous()) {
    fail(UCC_ERR_NOT_SUPPORTED, "a generic datatype must be contiguous in order to be reduced");
  }
}

void apply_callback(const Datatype& type, Bytes total, Bytes operand) {
  const auto& reduce = type.generic()->ops.reduce;
  const ucc_reduce_cb_params_t params{.src1 = total.data(),
                                      .src2 = operand.data(),
                                      .dst = total.data(),
                                      .n_vectors = 1,
                                      .count = total.size() / type.bytes(),
                                      .stride = operand.size(),
                                      .dt = type.generic(),
                                      .cb_ctx = reduce.cb_ctx};
  if (const ucc_status_t status = reduce.cb(&params); status != UCC_OK) {
    fail(status < 0 ? status : UCC_ERR_NO_MESSAGE,
         "the reduction callback of a generic datatype returned {}", static_cast<int>(status));
  }
}

// The callback is shown only copies, so that it may count on aligned elements, and so that `out`
// may be any of the operands. They are short enough to stay in the first-level cache.
void reduce_generic(const Datatype& type, Bytes out, std::span<const std::byte* const> operands) {
  const std::size_t step = std::min(out.size(), round_up(8 * kib, type.bytes()));
  const PooledArray<std::byte> total(step);
  const PooledArray<std::byte> aligned_copy(step);
  for (std::size_t at = 0; at < out.size(); at += step) {
    const std::size_t bytes = std::min(step, out.size() - at);
    copy(total.span(), {operands[0] + at, bytes});
    for (const std::byte* operand : operands.subspan(1)) {
      copy(aligned_copy.span(), {operand + at, bytes});
      apply_callback(type, total.span().first(bytes), aligned_copy.span().first(bytes));
    }
    copy(out.subspan(at), total.span().first(bytes));
  }
}

bool changes_a_lone_operand(ucc_reduction_op_t op) {
  return op == UCC_OP_AVG || op == UCC_OP_LAND || op == UCC_OP_LOR || op == UCC_OP_LXOR;
}

}  // namespace

InstructionSet best_instruction_set() {
  static const InstructionSet best = detect_instruction_set();
  return best;
}

Reduction::Reduction(Datatype type, ucc_reduction_op_t op)
    : Reduction(type, op, best_instruction_set()) {}

Reduction::Reduction(Datatype type, ucc_reduction_op_t op, InstructionSet instructions)
    : type_(type) {
  if (type.generic() != nullptr) {
    check_generic(type);
    return;
  }
  const auto number = static_cast<std::size_t>(op);
  require(number < reduction_names.size(), "{} is not a reduction", number);
  op_ = op;
  kernel_ = reduce_kernels[static_cast<std::size_t>(instructions)][type.index()][number];
  if (kernel_ == nullptr) {
    fail(UCC_ERR_NOT_SUPPORTED, "{} is not defined for {}", reduction_names[number], type.name());
  }
}

void Reduction::reduce(Bytes out, std::span<const std::byte* const> operands) const {
  if (operands.size() == 1) {
    copy(out, {operands[0], out.size()});
  } else if (kernel_ != nullptr) {
    kernel_(out.data(), operands, out.size(), 1);
  } else if (!out.empty()) {
    reduce_generic(type_, out, operands);
  }
}

void Reduction::reduce_last(Bytes out, std::span<const std::byte* const> operands,
                            Rank ranks) const {
  if (changes_a_lone_operand(op_)) {
    kernel_(out.data(), operands, out.size(), ranks);
  } else {
    reduce(out, operands);
  }
}

}  // namespace stretto
