#pragma once

// The buffers through which a tile's queries, keys and values reach the warps that multiply.

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/attention_tile_products.cuh"

namespace twinllm::kernels::cuda {

struct Channel {
  Barrier full;
  Barrier empty;
};

constexpr size_t ring_bytes(int head_size, TileSteps steps) {
  const size_t stages = steps.key_stages + steps.value_stages;
  const size_t rows = steps.query_stages * kTileRows + stages * steps.keys;
  return kSwizzleAlignment + rows * head_size * 2 + (steps.query_stages + stages) * sizeof(Channel);
}

/// One side's way round a ring of buffers.
template <int kStages, int kBytes>
struct Ring {
  static constexpr int kAllStages = kStages;
  static constexpr int kAllBytes = kStages * kBytes;

  char* buffers;
  Channel* channels;
  RingCursor cursor{};

  __device__ uint32_t buffer() const { return shared_address(buffers) + cursor.stage * kBytes; }
  __device__ void wait_until_empty() const { channels[cursor.stage].empty.wait(cursor.parity ^ 1); }
  __device__ void wait_until_full() const { channels[cursor.stage].full.wait(cursor.parity); }

  __device__ void hand_on_after_copies() {
    channels[cursor.stage].full.arrive_after_copies();
    cursor.advance(kStages);
  }

  __device__ void give_back() {
    channels[cursor.stage].empty.arrive_as_warp();
    cursor.advance(kStages);
  }
};

/// Shared memory holds all buffers, and then their channels.
template <int kHeadSize>
struct Rings {
  using Queries = Ring<kTileSteps.query_stages, kTileRows * kHeadSize * 2>;
  using Keys = Ring<kTileSteps.key_stages, kTileSteps.keys * kHeadSize * 2>;
  using Values = Ring<kTileSteps.value_stages, kTileSteps.keys * kHeadSize * 2>;
  static constexpr int kChannels = Queries::kAllStages + Keys::kAllStages + Values::kAllStages;
  static constexpr int kBufferBytes = Queries::kAllBytes + Keys::kAllBytes + Values::kAllBytes;

  char* shared;
  Channel* channels = reinterpret_cast<Channel*>(shared + kBufferBytes);
  Queries queries{shared, channels};
  Keys keys{queries.buffers + Queries::kAllBytes, queries.channels + Queries::kAllStages};
  Values values{keys.buffers + Keys::kAllBytes, keys.channels + Keys::kAllStages};
};

}  // namespace twinllm::kernels::cuda
