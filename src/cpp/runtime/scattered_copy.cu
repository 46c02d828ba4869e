#include <algorithm>
#include <array>

#include "base/rounding.h"
#include "runtime/cuda_device.cuh"
#include "runtime/scattered_copy.h"

namespace twinllm::runtime::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 4;
constexpr int64_t kTileVectors = kThreads * kVectorsPerThread;
/// The moves travel as a kernel's arguments, which hold 4 KB.
constexpr size_t kMovesPerLaunch = 384;

struct KernelArgs {
  int4* to;
  const int4* from;
  int64_t block_vectors;
  int64_t to_stride;
  int64_t from_stride;
  BlockMove moves[kMovesPerLaunch];
};

__global__ void __launch_bounds__(kThreads) copy_kernel(const __grid_constant__ KernelArgs args) {
  const BlockMove move = args.moves[blockIdx.y];
  const int4* from = args.from + move.source * args.from_stride;
  int4* to = args.to + move.destination * args.to_stride;
  const int64_t first = blockIdx.x * kTileVectors + threadIdx.x;
  int4 values[kVectorsPerThread];
#pragma unroll
  for (int i = 0; i < kVectorsPerThread; ++i) {
    if (first + i * kThreads < args.block_vectors) {
      values[i] = from[first + i * kThreads];
    }
  }
#pragma unroll
  for (int i = 0; i < kVectorsPerThread; ++i) {
    if (first + i * kThreads < args.block_vectors) {
      to[first + i * kThreads] = values[i];
    }
  }
}

/// A kernel reaches the rate of the device's memory, which the copy engines do not.
bool copy_with_kernel(cudaStream_t stream, const ScatteredCopy& copy) {
  const uintptr_t offsets = reinterpret_cast<uintptr_t>(copy.to) |
                            reinterpret_cast<uintptr_t>(copy.from) | copy.block_bytes |
                            copy.to_stride | copy.from_stride;
  if (offsets % sizeof(int4) != 0) {
    return false;
  }
  constexpr int64_t kVectorBytes = sizeof(int4);
  KernelArgs args{reinterpret_cast<int4*>(copy.to), reinterpret_cast<const int4*>(copy.from),
                  copy.block_bytes / kVectorBytes, copy.to_stride / kVectorBytes,
                  copy.from_stride / kVectorBytes};
  for (size_t first = 0; first < copy.moves.size(); first += kMovesPerLaunch) {
    const size_t count = std::min(kMovesPerLaunch, copy.moves.size() - first);
    std::copy_n(copy.moves.data() + first, count, args.moves);
    const dim3 grid(ceil_div(args.block_vectors, kTileVectors), count);
    copy_kernel<<<grid, kThreads, 0, stream>>>(args);
    check_cuda(cudaGetLastError(), "copying blocks");
  }
  return true;
}

#if CUDART_VERSION >= 12080
/// The copy engines leave the multiprocessors to the model, and in a batch they do not pause
/// between blocks.
bool copy_in_batches(cudaStream_t stream, const ScatteredCopy& copy) {
  static const bool driver_has_batches = [] {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess && version >= 12080;
  }();
  // Batches may not go on the legacy default stream.
  if (!driver_has_batches || stream == nullptr || stream == cudaStreamLegacy) {
    return false;
  }
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  attributes.flags = cudaMemcpyFlagPreferOverlapWithCompute;
  size_t attributes_start = 0;
  // The driver prepares a whole batch before it starts one, so the first is kept short.
  constexpr size_t kFirstBatch = 16;
  constexpr size_t kMaxBatch = 256;
  std::array<void*, kMaxBatch> to;
  std::array<void*, kMaxBatch> from;
  std::array<size_t, kMaxBatch> sizes;
  sizes.fill(copy.block_bytes);
  for (size_t first = 0; first < copy.moves.size();) {
    const size_t count =
        std::min({std::max(kFirstBatch, 2 * first), kMaxBatch, copy.moves.size() - first});
    for (size_t i = 0; i < count; ++i) {
      to[i] = copy.to_block(copy.moves[first + i]);
      from[i] = const_cast<std::byte*>(copy.from_block(copy.moves[first + i]));
    }
#if CUDART_VERSION >= 13000
    const cudaError_t status = cudaMemcpyBatchAsync(to.data(), from.data(), sizes.data(), count,
                                                    &attributes, &attributes_start, 1, stream);
#else
    size_t failed = 0;
    const cudaError_t status =
        cudaMemcpyBatchAsync(to.data(), from.data(), sizes.data(), count, &attributes,
                             &attributes_start, 1, &failed, stream);
#endif
    check_cuda(status, "copying blocks");
    first += count;
  }
  return true;
}
#else
bool copy_in_batches(cudaStream_t, const ScatteredCopy&) {
  return false;
}
#endif

}  // namespace

bool try_copy_scattered(Device device, StreamHandle stream, const ScatteredCopy& copy) {
  const DeviceGuard guard(device);
  const auto cuda_stream = static_cast<cudaStream_t>(stream);
  return copy.within_device ? copy_with_kernel(cuda_stream, copy)
                            : copy_in_batches(cuda_stream, copy);
}

}  // namespace twinllm::runtime::gpu
