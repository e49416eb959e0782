#pragma once

#include <ucc/api/ucc.h>

namespace stretto::gpu {

// A reduction's element type and operator.
struct ReduceSpec {
  ucc_datatype_t type;
  ucc_reduction_op_t op;
};

constexpr bool kernels_can_reduce(ucc_datatype_t type) {
  return type <= UCC_DT_BFLOAT16 && type != UCC_DT_INT128 && type != UCC_DT_UINT128;
}

}  // namespace stretto::gpu
