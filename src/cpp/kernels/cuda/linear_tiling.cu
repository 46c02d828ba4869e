#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/linear_tiling.h"

namespace twinllm::kernels::cuda {

LinearTiling choose_tiling(const LinearArgs& args) {
  const auto& gpu = gpu_facts(args.out.device);
  const auto tokens = static_cast<int>(args.x.shape[0]);
  const auto n = static_cast<int>(args.weight.shape[0]);
  const auto k = static_cast<int>(args.weight.shape[1]);
  const int sms = gpu.num_multiprocessors;
  if (tokens <= 8 || !gpu.has_wgmma || !has_aligned_rows(args.out)) {
    const int rows = n >= 24 * sms ? 16 : 8;
    const int steps = ceil_div(k, kFewRowsStep);
    const int warps = std::clamp(steps / 2, 1, rows == 8 ? 16 : 8);
    return {rows, tokens <= 8 ? 8 : 16, warps, 2};
  }
  int tile_tokens = 256;
  for (const int size : {192, 128, 96, 64, 32, 16}) {
    tile_tokens = tokens <= size ? size : tile_tokens;
  }
  const int rows = tile_tokens > 64 && n >= 64 * sms ? 128 : 64;
  const int tiles = ceil_div(n, rows) * ceil_div(tokens, tile_tokens);
  int splits = 1;
  while (splits < 8 && tiles * splits * 2 <= sms && k >= splits * 2 * 256) {
    splits *= 2;
  }
  const int budget = tile_tokens > 64 ? 200 << 10 : 100 << 10;
  return {rows, tile_tokens, splits, std::max(2, budget / ((rows + tile_tokens) * 128))};
}

}  // namespace twinllm::kernels::cuda
