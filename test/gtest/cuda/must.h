#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace stretto::test {

inline void must(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(result));
  }
}

}  // namespace stretto::test
