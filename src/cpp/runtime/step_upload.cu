#include "runtime/cuda_device.cuh"
#include "runtime/step_upload.h"

namespace twinllm::runtime::gpu {
namespace {

constexpr int kThreads = kHeadWords / kGroupWords;
/// The same in every launch, and a power of two, so that tickets tell the turn even once they wrap.
constexpr int kBlocks = 32;
constexpr int kHeadBlocks = 2;

__device__ void copy_group(const UploadArgs& args, const int32_t* from, int64_t word) {
  // The host rewrites this memory between launches, so no cached copy may be used.
  int4 group = __ldcv(reinterpret_cast<const int4*>(from + word));
  if (word < args.num_ids) {
    group = {resolve_token(group.x, args.last_tokens), resolve_token(group.y, args.last_tokens),
             resolve_token(group.z, args.last_tokens), resolve_token(group.w, args.last_tokens)};
  }
  *reinterpret_cast<int4*>(args.words + word) = group;
}

/// Two blocks copy the heads of the runs blindly, so a small step costs one trip over the bus.
/// The others fetch the lengths and copy what lies beyond the heads.
__global__ void __launch_bounds__(kThreads) upload_kernel(const UploadArgs args) {
  __shared__ const int32_t* from;
  __shared__ int4 lengths;
  const int block = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  if (thread == 0) {
    from = args.staging + (atomicAdd(args.tickets, 1U) / kBlocks % 2) * args.buffer_words;
    if (block >= kHeadBlocks) {
      lengths = __ldcv(reinterpret_cast<const int4*>(from + args.buffer_words - kGroupWords));
    }
  }
  __syncthreads();
  if (block < kHeadBlocks) {
    copy_group(args, from, block * args.second_run + thread * kGroupWords);
  } else {
    // The two tails are walked as one, so that both are fetched at the same time.
    const int64_t first_tail = max(lengths.x - kHeadWords, int64_t{0});
    const int64_t tails = first_tail + max(lengths.y - kHeadWords, int64_t{0});
    for (int64_t word = (block - kHeadBlocks) * kHeadWords + thread * kGroupWords; word < tails;
         word += (kBlocks - kHeadBlocks) * kHeadWords) {
      const int64_t offset = word < first_tail ? word : args.second_run + word - first_tail;
      copy_group(args, from, kHeadWords + offset);
    }
  }
  // A kernel that is launched early may read the plan before it waits for its predecessor.
  __threadfence();
}

}  // namespace

void upload(Device device, StreamHandle stream, const UploadArgs& args) {
  const DeviceGuard guard(device);
  upload_kernel<<<kBlocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(args);
  check_cuda(cudaGetLastError(), "uploading a step");
}

}  // namespace twinllm::runtime::gpu
