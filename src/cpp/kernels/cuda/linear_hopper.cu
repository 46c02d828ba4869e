// A product with up to a few hundred tokens. The weights are the 64-row operand of the matrix
// instruction, since its other side can be as narrow as the batch. One thread feeds a ring with the
// copy engine. The blocks of a cluster split the sum and send each other their parts, or share
// their loads, since L2 cannot give every block its own copy as fast as it multiplies.

#include <algorithm>

#include "base/rounding.h"
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/linear_hopper_writer.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kMaxStages = 16;
constexpr int kMaxSplits = 8;
constexpr int kMaxCluster = 8;
constexpr int kMaxWarps = 16;
constexpr int kRowBytes = kHopperStep * 2;
// A warp's results come in groups of eight tokens, four values for each lane.
constexpr int kGroupBytes = kWarpSize * sizeof(float4);

// As many as the registers allow.
constexpr int max_warpgroups(int tokens) {
  return tokens <= 128 ? 4 : tokens <= 192 ? 3 : 2;
}

struct Notes {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  Barrier parts_came[kMaxWarps];
  Barrier squares_came;
  alignas(8) float squares[kMaxSplits][kHopperNormTokens];
};

// Shared memory holds the ring, an inbox for the cluster's parts, and the `Notes`. A large inbox
// takes the place of the ring, and then nothing is sent until every block has multiplied.
struct Tile {
  static constexpr int kSmallInboxBytes = 24 << 10;

  int rows;
  int splits;
  int stages;
  int row_peers;
  int token_peers;
  int stage_bytes;
  int groups_each;  // The most of one warp's groups that one block adds up.
  int inbox_offset;
  int notes_offset;

  explicit Tile(const LinearTiling& tiling)
      : rows(tiling.weight_rows),
        splits(tiling.splits),
        stages(tiling.stages),
        row_peers(tiling.row_peers),
        token_peers(tiling.token_peers),
        stage_bytes((rows + tiling.tokens) * kRowBytes),
        groups_each(ceil_div(tiling.tokens / 8, splits)) {
    const int inbox_bytes = splits == 1 ? 0 : rows / 16 * groups_each * splits * kGroupBytes;
    inbox_offset = inbox_bytes <= kSmallInboxBytes ? stages * stage_bytes : 0;
    notes_offset = std::max(stages * stage_bytes, inbox_offset + inbox_bytes);
  }

  [[maybe_unused]] __device__ bool has_inbox_in_ring() const { return inbox_offset == 0; }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int kTokens>
struct Block {
  static constexpr int kGroups = kTokens / 8;
  static constexpr bool kCanNorm = kTokens <= kHopperNormTokens;
  using Sums = Floats<kTokens / 2>;

  const Linear<T>& p;
  const Tile& tile;
  char* ring;
  Notes& notes = *reinterpret_cast<Notes*>(ring + tile.notes_offset);
  int lane = threadIdx.x % kWarpSize;
  int warp = threadIdx.x / kWarpSize;
  int rank = blockIdx.x;
  int row_peer = blockIdx.y & (tile.row_peers - 1);
  int token_peer = blockIdx.z & (tile.token_peers - 1);
  int first_split = cluster_rank(row_peer, token_peer) - rank;
  // The blocks that load into this one's ring, which are also those that it loads into.
  int peers = tile.row_peers + tile.token_peers - 1;
  int first_column = blockIdx.y * p.columns_of(tile.rows);
  int first_token = blockIdx.z * kTokens;
  int first_step = ceil_div(p.k, kHopperStep) * rank / tile.splits;
  int steps = ceil_div(p.k, kHopperStep) * (rank + 1) / tile.splits - first_step;
  int workers = tile.rows / kWarpgroupRows * kWarpgroupSize;
  int groups = min(kGroups, ceil_div(max(0, p.tokens - first_token), 8));
  bool norm = kCanNorm && p.norm;
  // The blocks take the groups of all warps in turn.
  int first_owner = warp * kGroups % tile.splits;
  int first_own_group = (rank - first_owner + tile.splits) % tile.splits;

  __device__ int cluster_rank(int of_rows, int of_tokens) const {
    return rank + tile.splits * (of_rows + tile.row_peers * of_tokens);
  }

  __device__ char* tokens_in(int stage) const { return ring + stage * tile.stage_bytes; }
  __device__ char* weights_in(int stage) const { return tokens_in(stage) + kTokens * kRowBytes; }

  __device__ void open_barriers() const {
    if (threadIdx.x < tile.stages) {
      notes.full[threadIdx.x].init(1);
      notes.empty[threadIdx.x].init(workers / kWarpSize * peers);
    }
    if (tile.splits > 1 && lane == 0) {
      const bool is_worker = threadIdx.x < workers;
      Barrier& barrier = is_worker ? notes.parts_came[warp] : notes.squares_came;
      const int own_groups = ceil_div(groups - first_own_group, tile.splits);
      barrier.init(1);
      arrive_expecting(barrier, is_worker ? (tile.splits - 1) * own_groups * kGroupBytes
                                          : tile.splits * kTokens * 4);
    }
    publish_barriers();
    __syncthreads();
    if (tile.splits > 1 || peers > 1) {
      arrive_at_cluster();
      wait_for_cluster();
    }
  }

  __device__ void feed(const CUtensorMap& weight, const CUtensorMap& x) const {
    const auto receivers = [](int count, int first, int apart) {
      uint16_t bits = 0;
      for (int i = 0; count > 1 && i < count; ++i) {
        bits |= 1 << (first + i * apart);
      }
      return bits;
    };
    const Delivery weights{
        gridDim.z == tile.token_peers ? read_once_policy() : normal_policy(),
        receivers(tile.token_peers, cluster_rank(row_peer, 0), tile.splits * tile.row_peers)};
    const Delivery tokens{normal_policy(),
                          receivers(tile.row_peers, cluster_rank(0, token_peer), tile.splits)};
    const int own_row = token_peer * tile.rows / tile.token_peers;
    const int own_token = row_peer * kTokens / tile.row_peers;
    const auto element = [&](int step) { return (first_step + step) * kHopperStep; };
    const auto fetch_weights = [&](int stage, int step) {
      Barrier& full = notes.full[stage];
      char* target = weights_in(stage) + own_row * kRowBytes;
      arrive_expecting(full, tile.stage_bytes);
      if (p.gated) {
        copy_interleaved_box(target, weight, first_column + own_row / 2, element(step), full,
                             weights);
      } else {
        copy_box(target, weight, first_column + own_row, element(step), full, weights);
      }
    };
    const auto fetch_tokens = [&](int stage, int step) {
      copy_box(tokens_in(stage) + own_token * kRowBytes, x, first_token + own_token, element(step),
               notes.full[stage], tokens);
    };

    // The first lap has a lane for each stage.
    prefetch_tensor_map(x);
    if (!p.prefetch) {
      wait_for_previous_kernel();
    }
    const int first_lap = min(tile.stages, steps);
    if (lane < first_lap) {
      fetch_weights(lane, lane);
    }
    wait_for_previous_kernel();
    if (lane < first_lap) {
      fetch_tokens(lane, lane);
    }
    __syncwarp();
    if (lane == 0) {
      RingCursor cursor;
      for (int step = first_lap; step < steps; ++step, cursor.advance(tile.stages)) {
        notes.empty[cursor.stage].wait(cursor.parity);
        fetch_weights(cursor.stage, step);
        fetch_tokens(cursor.stage, step);
      }
    }
    __syncwarp();
  }

  // With `kSquares` the tokens are also multiplied by themselves, which leaves their sums of
  // squares on a diagonal. The rows of that product that lie past the tokens are not used.
  template <bool kSquares>
  __device__ Floats<2> multiply(Sums& sums) const {
    Sums grams{};
    const uint64_t first_tokens = tile_descriptor(shared_address(ring));
    const int to_weights = (kTokens + warpgroup_index() * kWarpgroupRows) * kRowBytes / 16;
    // A lane for each peer tells it when a stage that will be filled again is free.
    const int peer = lane < tile.row_peers
                         ? cluster_rank(lane, token_peer)
                         : cluster_rank(row_peer, (token_peer + lane - tile.row_peers + 1) &
                                                      (tile.token_peers - 1));
    const uint32_t empties =
        peers > 1 ? address_in_block(notes.empty, peer) : shared_address(notes.empty);
    const int refills = lane < peers ? steps - tile.stages : 0;
    RingCursor cursor;
    int previous_stage = 0;
    pin(sums);
    if constexpr (kSquares) {
      pin(grams);
    }
    for (int step = 0; step < steps; ++step, cursor.advance(tile.stages)) {
      const uint64_t tokens = first_tokens + cursor.stage * (tile.stage_bytes / 16);
      notes.full[cursor.stage].wait(cursor.parity);
      begin_products();
#pragma unroll
      for (int piece = 0; piece < kRowBytes / 16; piece += 2) {
        wgmma<T>(sums, tokens + to_weights + piece, tokens + piece);
        if constexpr (kSquares) {
          wgmma<T>(grams, tokens + piece, tokens + piece);
        }
      }
      commit_products();
      wait_for_products<1>();
      if (step > 0 && step <= refills) {
        arrive_in_block(empties + previous_stage * sizeof(Barrier));
      }
      previous_stage = cursor.stage;
    }
    wait_for_products<0>();
    pin(sums);
    Floats<2> squares{};
    if constexpr (kSquares) {
      pin(grams);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const float* pair = &grams[4 * group + group % 2 * 2];
        const float square = lane / 4 % 2 == 0 ? pair[0] : pair[1];
        squares[group % 2] = warp == group / 2 ? square : squares[group % 2];
      }
    }
    return squares;
  }

  // Gives every block of the cluster this one's part of the sums of squares.
  __device__ void share(const Floats<2>& squares) const {
    if (warp < kTokens / 16 && lane % 4 == lane / 8) {
      float* target = &notes.squares[rank][warp * 16 + lane / 4];
      if (tile.splits == 1) {
        target[0] = squares[0];
        target[8] = squares[1];
      } else {
        for (int other = 0; other < tile.splits; ++other) {
          send(squares[0], target, notes.squares_came, first_split + other);
          send(squares[1], target + 8, notes.squares_came, first_split + other);
        }
      }
    }
    __syncwarp();
  }

  __device__ float2 scales(int group, int splits) const {
    if (!norm) {
      return {1, 1};
    }
    float2 squares{};
    for (int other = 0; other < splits; ++other) {
      const auto part = load<2>(&notes.squares[other][group * 8 + lane % 4 * 2]);
      squares = {squares.x + part[0], squares.y + part[1]};
    }
    return {p.scale(squares.x), p.scale(squares.y)};
  }

  template <bool kGated>
  __device__ void write_all(const Writer<T>& writer, const Sums& sums) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      writer.template write<kGated>(group, &sums[4 * group], scales(group, 1));
    }
  }

  // This lane's place in its warp's inbox, which has a part from each block for each own group.
  __device__ float4* inbox() const {
    return reinterpret_cast<float4*>(ring + tile.inbox_offset) +
           warp * tile.groups_each * tile.splits * kWarpSize + lane;
  }

  __device__ void send_parts(const Sums& sums) const {
    int owner = first_owner;
    float4* target = inbox() + rank * kWarpSize;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float* part = &sums[4 * group];
      if (owner == rank) {
        *target = {part[0], part[1], part[2], part[3]};
      } else if (group < groups) {
        send(part, target, notes.parts_came[warp], first_split + owner);
      }
      owner = owner + 1 == tile.splits ? 0 : owner + 1;
      target += owner == first_owner ? tile.splits * kWarpSize : 0;
    }
  }

  __device__ void write_own_groups(const Writer<T>& writer) const {
    const float4* parts = inbox();
    for (int group = first_own_group; group < groups; group += tile.splits) {
      Floats<4> sums{};
#pragma unroll
      for (int other = 0; other < kMaxSplits; ++other) {
        const float4 part = other < tile.splits ? parts[other * kWarpSize] : float4{};
        sums = {sums[0] + part.x, sums[1] + part.y, sums[2] + part.z, sums[3] + part.w};
      }
      parts += tile.splits * kWarpSize;
      const float2 scale = scales(group, tile.splits);
      p.gated ? writer.template write<true>(group, sums.data(), scale)
              : writer.template write<false>(group, sums.data(), scale);
    }
  }

  // Writes only what came of the tokens, which `feed` fetched after the previous kernel had ended.
  __device__ void work() const {
    const Writer<T> writer(p, first_token, first_column + warp * p.columns_of(16));
    const bool is_split = tile.splits > 1;
    Sums sums{};
    const Floats<2> squares =
        norm && warpgroup_index() == 0 ? multiply<kCanNorm>(sums) : multiply<false>(sums);
    if (tile.has_inbox_in_ring()) {
      arrive_at_cluster();
      wait_for_cluster();
    }
    if (norm) {
      share(squares);
    }
    if (is_split) {
      send_parts(sums);
      if (norm) {
        notes.squares_came.wait(0);
      }
      notes.parts_came[warp].wait(0);
      write_own_groups(writer);
    } else {
      if (norm) {
        sync_at(1, workers);
      }
      p.gated ? write_all<true>(writer, sums) : write_all<false>(writer, sums);
    }
  }
};

#endif

template <typename T, int kTokens>
__global__ void __launch_bounds__(max_warpgroups(kTokens) * kWarpgroupSize + kWarpSize)
    linear_hopper_kernel(const __grid_constant__ CUtensorMap weight,
                         const __grid_constant__ CUtensorMap x, const __grid_constant__ Linear<T> p,
                         const __grid_constant__ Tile tile) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char shared[];
  allow_next_kernel();
  prefetch_tensor_map(weight);
  const Block<T, kTokens> block{p, tile, swizzle_aligned(shared)};
  block.open_barriers();
  if (warpgroup_index() < tile.rows / kWarpgroupRows) {
    block.work();
    return;
  }
  if (tile.has_inbox_in_ring()) {
    arrive_at_cluster();
  }
  block.feed(weight, x);
  if (tile.has_inbox_in_ring()) {
    wait_for_cluster();
  }
#endif
}

template <typename Function>
bool dispatch_tokens(int tokens, Function&& function) {
  return dispatch_value<16, 32, 64, 96, 128, 160, 192, 256>(tokens, function);
}

}  // namespace

int64_t hopper_shared_bytes(const LinearShape& shape, const LinearTiling& tiling) {
  const auto [rows, tokens, splits, stages, row_peers, token_peers] = tiling;
  const auto is_peer_count = [](int count) { return count == 1 || count == 2 || count == 4; };
  if (!dispatch_tokens(tokens, [&]<int>() {}) || (shape.normed && tokens > kHopperNormTokens) ||
      rows < kWarpgroupRows || rows % kWarpgroupRows != 0 ||
      rows > max_warpgroups(tokens) * kWarpgroupRows || splits < 1 || splits > kMaxSplits ||
      stages < 2 || stages > kMaxStages || !is_peer_count(row_peers) ||
      !is_peer_count(token_peers) || splits * row_peers * token_peers > kMaxCluster ||
      tokens % (8 * row_peers) != 0) {
    return 0;
  }
  return kSwizzleAlignment + Tile(tiling).notes_offset + sizeof(Notes);
}

void linear_hopper(const LinearArgs& args, const LinearTiling& tiling, size_t shared_bytes) {
  const Tile tile(tiling);
  const auto map_weight = args.gated ? make_interleaved_map : make_tensor_map;
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_tokens(tiling.tokens, [&]<int kTokens>() {
      const Linear<T> p(args);
      const dim3 cluster(tile.splits, tile.row_peers, tile.token_peers);
      const dim3 grid(tile.splits, round_up(ceil_div(p.n, p.columns_of(tile.rows)), tile.row_peers),
                      round_up(ceil_div(p.tokens, kTokens), tile.token_peers));
      const dim3 block(tile.rows / kWarpgroupRows * kWarpgroupSize + kWarpSize);
      launch(linear_hopper_kernel<T, kTokens>, {grid, block, shared_bytes, cluster}, args.out,
             map_weight(args.weight, tile.rows / tile.token_peers),
             make_tensor_map(args.x, kTokens / tile.row_peers), p, tile);
    });
  });
}

}  // namespace twinllm::kernels::cuda
