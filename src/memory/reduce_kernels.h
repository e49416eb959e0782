#pragma once

#include <array>

#include "memory/reduction.h"

namespace stretto {

using KernelsByOperator = std::array<ReduceKernel, reduction_names.size()>;
using KernelsByType = std::array<KernelsByOperator, predefined_types.size()>;

// By instruction set, then type, then operator. Null where the operator is not defined.
extern const std::array<KernelsByType, 3> reduce_kernels;

InstructionSet detect_instruction_set();

}  // namespace stretto
