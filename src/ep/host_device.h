#pragma once

// Marks a function that both the host code and the kernels call.
#ifdef __CUDACC__
#define STRETTO_HOST_DEVICE __host__ __device__
#else
#define STRETTO_HOST_DEVICE
#endif
