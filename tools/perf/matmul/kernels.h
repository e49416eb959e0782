// Inputs of a fused matmul and its float64 reference, made on the GPU. Each input follows from a
// seed, so a rank can make its peers' too. The functions enqueue a kernel on a cudaStream_t.
#pragma once

#include <stretto/matmul.h>

namespace stretto::perf::matmul {

// Fills `count` vectors with nearly normal elements,
// and scales that are uniform in [0, 1). What lies between the vectors is NaN.
void fill_operand(const stretto_matmul_operand_t& operand, stretto_matmul_input_t input,
                  uint64_t seed, uint64_t count, uint64_t k, void* stream);

// sums[m, n] += the scaled product of `args.a` and `args.b`.
void add_product(double* sums, const stretto_matmul_reduce_scatter_args_t& args, void* stream);

}  // namespace stretto::perf::matmul
