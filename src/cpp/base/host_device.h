#pragma once

/// Marks a function that both CPU code and CUDA kernels call.
#ifdef __CUDACC__
#define TWINLLM_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TWINLLM_HOST_DEVICE inline
#endif
