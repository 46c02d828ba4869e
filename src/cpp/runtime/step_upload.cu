#include "runtime/cuda_device.cuh"
#include "runtime/step_upload.h"

namespace twinllm::runtime::gpu {
namespace {

constexpr int kThreads = 256;
/// The same in every launch, and a power of two, so that tickets tell the turn even once they wrap.
constexpr int kBlocks = 64;
constexpr int kFirstRunBlocks = 48;

__global__ void __launch_bounds__(kThreads) upload_kernel(const UploadArgs args) {
  __shared__ const int32_t* buffer;
  if (threadIdx.x == 0) {
    buffer = args.arrived + (atomicAdd(args.tickets, 1U) / kBlocks % 2) * args.buffer_words;
  }
  __syncthreads();
  const bool is_first = blockIdx.x < kFirstRunBlocks;
  const int block = is_first ? blockIdx.x : blockIdx.x - kFirstRunBlocks;
  const int blocks = is_first ? kFirstRunBlocks : kBlocks - kFirstRunBlocks;
  const int64_t start = is_first ? args.starts[0] : args.starts[1];
  const int length = buffer[is_first ? 0 : 1];
  for (int64_t word = (block * kThreads + threadIdx.x) * kGroupWords; word < length;
       word += blocks * kThreads * kGroupWords) {
    int4 group = *reinterpret_cast<const int4*>(buffer + start + word);
    if (is_first && word < args.num_ids) {
      group = {resolve_token(group.x, args.last_tokens), resolve_token(group.y, args.last_tokens),
               resolve_token(group.z, args.last_tokens), resolve_token(group.w, args.last_tokens)};
    }
    *reinterpret_cast<int4*>(args.words + start + word) = group;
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
