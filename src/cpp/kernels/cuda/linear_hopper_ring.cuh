#pragma once

// The two ends of the Hopper product's ring, which the copy engine fills.

#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/linear_hopper_layout.cuh"
#include "kernels/cuda/tensor_map.cuh"

namespace twinllm::kernels::cuda::hopper {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int kTokens, bool kTakesTurns>
struct Loader {
  const Place<T, kTokens, kTakesTurns>& at;
  const CUtensorMap& weight;
  const CUtensorMap& x;

  const Tile& tile = at.tile;
  Delivery weights{at.extent.token_clusters == 1 ? read_once_policy() : normal_policy(),
                   static_cast<uint16_t>(tile.weight_receivers << at.rank(at.row_peer, 0))};
  Delivery tokens{normal_policy(),
                  static_cast<uint16_t>(tile.token_receivers << at.rank(0, at.token_peer))};

  /// For the warps that multiply, as is `fetch_first_tokens`.
  __device__ void open() const {
    for_own_stages([&](int stage) {
      at.barriers.full[stage].init(1);
      at.barriers.empty[stage].init(tile.readers * at.peers());
    });
  }

  __device__ void fetch_first_tokens() const {
    const Corner corner = at.corner(0);
    for_own_stages([&](int stage) { fetch_tokens(corner, stage, stage); });
  }

  /// All other loads, for one thread.
  __device__ void feed() const {
    if (!at.p.prefetch) {
      wait_for_previous_kernel();
    }
    const Corner first = at.corner(0);
#pragma unroll 1
    for (int stage = 0; stage < at.first_lap; ++stage) {
      pause(stage == 0 ? at.extent.first_pause : at.extent.pause);
      fetch_weights(first, stage, stage);
    }
    wait_for_previous_kernel();
    RingCursor cursor;
    for (int turn = 0, step = at.first_lap; turn < at.turns; ++turn, step = 0) {
      const Corner corner = at.corner(turn);
#pragma unroll 1
      for (; step < at.steps; ++step, cursor.advance(tile.stages)) {
        at.barriers.empty[cursor.stage].wait(cursor.parity);
        fetch_weights(corner, cursor.stage, step);
        fetch_tokens(corner, cursor.stage, step);
      }
    }
  }

  template <typename Function>
  __device__ void for_own_stages(Function function) const {
    if (is_elected()) {
#pragma unroll 1
      for (int stage = at.warp; stage < at.first_lap; stage += tile.warps) {
        function(stage);
      }
    }
    __syncwarp();
  }

  __device__ void fetch_weights(Corner corner, int stage, int step) const {
    const unsigned row = at.token_peer * tile.loaded_rows;
    const int element = (at.first_step + step) * kHopperStep;
    Barrier& full = at.barriers.full[stage];
    char* target = at.weights_in(stage) + row * kRowBytes;
    arrive_expecting(full, tile.stage_bytes);
    if (at.p.gated) {
      copy_interleaved_box(target, weight, corner.column + row / 2, element, full, weights);
    } else {
      copy_box(target, weight, corner.column + row, element, full, weights);
    }
  }

  __device__ void fetch_tokens(Corner corner, int stage, int step) const {
    const int token = at.row_peer * tile.loaded_tokens;
    copy_box(at.tokens_in(stage) + token * kRowBytes, x, corner.token + token,
             (at.first_step + step) * kHopperStep, at.barriers.full[stage], tokens);
  }
};

/// A warp's way through the ring. A lane for each peer tells it when a stage that will be filled
/// again is free.
class Reader {
 public:
  template <typename Place>
  __device__ explicit Reader(const Place& at)
      : full_(at.barriers.full),
        stages_(at.tile.stages),
        refills_(at.lane < at.peers() ? at.turns * at.steps - stages_ : 0) {
    const Tile& tile = at.tile;
    const int other = (at.token_peer + at.lane - tile.row_peers + 1) & (tile.token_peers - 1);
    const int peer =
        at.lane < tile.row_peers ? at.rank(at.lane, at.token_peer) : at.rank(at.row_peer, other);
    empties_ = at.peers() > 1 ? address_in_block(at.barriers.empty, peer)
                              : shared_address(at.barriers.empty);
    settle(empties_, refills_);
  }

  /// Waits for the next stage.
  __device__ int take() {
    const int stage = cursor_.stage;
    full_[stage].wait(cursor_.parity);
    cursor_.advance(stages_);
    return stage;
  }

  /// Stages are given back in the order that they were taken.
  __device__ void give_back(int stage) {
    if (refills_-- > 0) {
      arrive_in_block(empties_ + stage * sizeof(Barrier));
    }
  }

 private:
  Barrier* full_;
  int stages_;
  int refills_;
  uint32_t empties_;
  RingCursor cursor_;
};

#endif

}  // namespace twinllm::kernels::cuda::hopper
