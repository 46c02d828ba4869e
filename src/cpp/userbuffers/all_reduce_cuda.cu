#include <algorithm>
#include <cstring>
#include <cuda/atomic>

#include "base/rounding.h"
#include "kernels/cuda/values.cuh"
#include "kernels/cuda_launch.cuh"
#include "userbuffers/all_reduce.h"

namespace twinllm::userbuffers::cuda {
namespace {

/// Few enough that all are resident at once, since each waits for its twin on every other rank.
constexpr int kMaxBlocks = 32;
constexpr int kThreads = 512;
/// Between two looks at the alarm, which are trips over the bus.
constexpr uint32_t kPollsPerLook = 1024;

struct Signals {
  /// For each thread block and rank, the meetings that that block has come to.
  uint32_t arrivals[kMaxBlocks][kMaxRanks];
  /// Set once a wait of this rank has failed. It then comes to no more meetings, so that no other
  /// rank takes its wrong sums for right ones.
  uint32_t has_given_up;
};
static_assert(sizeof(Signals) <= kSignalBytes);

struct Patience {
  Alarm* alarm;
  uint64_t nanoseconds;
};

template <typename T>
using SystemAtomic = ::cuda::atomic_ref<T, ::cuda::thread_scope_system>;

__device__ Signals& signals_of(const AllReduceArgs& args, int rank) {
  return *reinterpret_cast<Signals*>(args.regions[rank]);
}

__device__ SystemAtomic<uint32_t> arrivals(const AllReduceArgs& args, int seen_by, int rank) {
  return SystemAtomic<uint32_t>(signals_of(args, seen_by).arrivals[blockIdx.x][rank]);
}

__device__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// Returns whether the rank came.
__device__ bool wait_for(const AllReduceArgs& args, int rank, uint32_t meeting,
                         const Patience& patience) {
  const SystemAtomic<uint32_t> peer = arrivals(args, args.rank, rank);
  const SystemAtomic<int32_t> raised(patience.alarm->raised);
  const SystemAtomic<int32_t> late_rank(patience.alarm->late_rank);
  const uint64_t start = now_ns();
  for (uint32_t polls = 1;
       static_cast<int32_t>(peer.load(::cuda::memory_order_acquire) - meeting) < 0; ++polls) {
    if (polls % kPollsPerLook != 0) {
      continue;
    }
    if (raised.load(::cuda::memory_order_relaxed) != 0 ||
        late_rank.load(::cuda::memory_order_relaxed) != 0) {
      return false;
    }
    if (now_ns() - start > patience.nanoseconds) {
      late_rank.store(rank + 1, ::cuda::memory_order_release);
      return false;
    }
  }
  return true;
}

/// This block meets the block of the same index on every rank. The count lives on the device, so
/// a graph can replay the kernel. Returns whether all came.
__device__ bool meet(const AllReduceArgs& args, const Patience& patience) {
  const uint32_t meeting =
      arrivals(args, args.rank, args.rank).load(::cuda::memory_order_relaxed) + 1;
  const SystemAtomic<uint32_t> has_given_up(signals_of(args, args.rank).has_given_up);
  if (__syncthreads_or(threadIdx.x == 0 && has_given_up.load(::cuda::memory_order_relaxed) != 0)) {
    return false;
  }
  bool came = true;
  if (const int rank = static_cast<int>(threadIdx.x); rank < args.num_ranks) {
    arrivals(args, rank, args.rank).store(meeting, ::cuda::memory_order_release);
    came = wait_for(args, rank, meeting, patience);
    if (!came) {
      has_given_up.store(1, ::cuda::memory_order_relaxed);
    }
  }
  return __syncthreads_and(came) != 0;
}

template <typename T, int kCount>
__device__ void sum_copies(const AllReduceArgs& args, int64_t index) {
  const auto copy = [&](int rank) {
    return reinterpret_cast<T*>(args.regions[rank] + args.offset) + index;
  };
  kernels::cuda::Floats<kCount> sums{};
#pragma unroll 4
  for (int rank = 0; rank < args.num_ranks; ++rank) {
    const auto values = kernels::cuda::load<kCount>(copy(rank));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums[i] += values[i];
    }
  }
  for (int rank = 0; rank < args.num_ranks; ++rank) {
    kernels::cuda::store(copy(rank), sums);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    all_reduce_kernel(const __grid_constant__ AllReduceArgs args, const Patience patience) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  const int64_t vectors = args.count / kCount;
  const int64_t threads = int64_t{gridDim.x} * kThreads;
  // The threads of all ranks form one grid.
  const int64_t thread = args.rank * threads + blockIdx.x * kThreads + threadIdx.x;
  if (!meet(args, patience)) {
    return;
  }
  for (int64_t vector = thread; vector < vectors; vector += threads * args.num_ranks) {
    sum_copies<T, kCount>(args, vector * kCount);
  }
  if (const int64_t index = vectors * kCount + thread; index < args.count) {
    sum_copies<T, 1>(args, index);
  }
  meet(args, patience);
}

}  // namespace

IpcHandle export_memory(Device device, void* data) {
  const runtime::DeviceGuard guard(device);
  cudaIpcMemHandle_t handle{};
  runtime::check_cuda(cudaIpcGetMemHandle(&handle, data), "sharing GPU memory");
  IpcHandle bytes{};
  static_assert(sizeof(bytes) == sizeof(handle));
  std::memcpy(bytes.data(), &handle, sizeof(handle));
  return bytes;
}

void* open_memory(Device device, const IpcHandle& bytes) {
  const runtime::DeviceGuard guard(device);
  cudaIpcMemHandle_t handle{};
  std::memcpy(&handle, bytes.data(), sizeof(handle));
  void* data = nullptr;
  runtime::check_cuda(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess),
                      "opening the GPU memory of another process");
  return data;
}

void close_memory(Device device, void* data) noexcept {
  runtime::release_quietly(device, [&] {
    cudaDeviceSynchronize();  // Unlike freeing, closing does not wait for queued work.
    cudaIpcCloseMemHandle(data);
  });
}

void all_reduce(const AllReduceArgs& args, Device device, StreamHandle stream, Alarm* alarm,
                std::chrono::nanoseconds timeout) {
  const int64_t bytes_per_block = kVectorBytes * kThreads * args.num_ranks;
  const auto blocks = static_cast<unsigned>(std::clamp<int64_t>(
      ceil_div(args.count * size_of(args.dtype), bytes_per_block), 1, kMaxBlocks));
  const Patience patience{alarm, static_cast<uint64_t>(timeout.count())};
  kernels::cuda::dispatch_floating(args.dtype, [&]<typename T>() {
    kernels::cuda::launch(all_reduce_kernel<T>, {.grid = blocks, .block = kThreads, .early = false},
                          {.device = device, .stream = stream}, args, patience);
  });
}

}  // namespace twinllm::userbuffers::cuda
