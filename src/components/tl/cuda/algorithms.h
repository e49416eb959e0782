// The algorithms of tl/cuda, as TUNE rules name them.
#pragma once

#include <span>
#include <string>

#include "select/algorithm.h"

namespace stretto::gpu {

enum class Method : std::uint8_t { standard, low_latency, one_shot, two_shot, copy_engine };

// An algorithm, and the method that implements it.
struct CudaAlgorithm : Algorithm {
  Method method = Method::standard;
};

std::span<const CudaAlgorithm> cuda_algorithms();

std::string default_cuda_tuning(const TeamShape& shape);

}  // namespace stretto::gpu
