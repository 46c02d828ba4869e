// The product on Hopper's matrix instructions. The weights are their 64-row operand, since the
// other side can be as narrow as the batch. The blocks of a cluster split the sum and send each
// other their parts, or share their loads, since L2 cannot give every block its own copy as fast as
// it multiplies.

#include "kernels/cuda/linear_hopper_norm.cuh"
#include "kernels/cuda/linear_hopper_ring.cuh"
#include "kernels/cuda/linear_hopper_writer.cuh"

namespace twinllm::kernels::cuda {
namespace {

using namespace hopper;

constexpr int kMaxCluster = 8;
constexpr int kPauseCyclesPerToken = 70;
constexpr int kPacedBytesPerCycle = 1280;

// As many as the registers allow.
constexpr int max_warpgroups(int tokens) {
  return tokens <= 128 ? 4 : tokens <= 192 ? 3 : 2;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A warp that multiplies. It writes only what came of the tokens, which were fetched after the
// previous kernel had ended.
template <typename T, int kTokens, bool kTakesTurns>
struct Worker {
  static constexpr int kGroups = kTokens / 8;
  using Sums = Floats<kTokens / 2>;

  const Place<T, kTokens, kTakesTurns>& at;
  const Linear<T>& p = at.p;
  const Tile& tile = at.tile;
  int first_split = at.first_split();
  int groups = min(kGroups, ceil_div(max(0, p.tokens - at.corner(0).token), 8));
  // The blocks take the groups of all warps in turn.
  int first_owner = tile.by_splits.remainder(at.warp * kGroups);
  int first_own_group = at.split - first_owner + (at.split < first_owner ? tile.splits : 0);

  __device__ void open_inbox() const {
    if (at.is_split() && at.lane == 0) {
      const int own_groups = tile.by_splits.quotient(groups - first_own_group + tile.splits - 1);
      at.barriers.parts_came[at.warp].init(1);
      arrive_expecting(at.barriers.parts_came[at.warp],
                       (tile.splits - 1) * own_groups * kGroupBytes);
    }
    __syncwarp();
  }

  __device__ void multiply(Sums& sums, Reader& reader) const {
    const uint64_t first_tokens = tile_descriptor(shared_address(at.ring));
    const uint32_t to_weights = (kTokens + at.warp / 4 * kWarpgroupRows) * (kRowBytes / 16);
    const auto start = [&] {
      const int stage = reader.take();
      const uint64_t tokens = first_tokens + static_cast<uint32_t>(stage * (tile.stage_bytes >> 4));
      begin_products();
#pragma unroll
      for (int piece = 0; piece < kRowBytes / 16; piece += 2) {
        wgmma<T>(sums, tokens + to_weights + piece, tokens + piece);
      }
      commit_products();
      return stage;
    };
    pin(sums);
    int previous = start();
#pragma unroll 1
    for (int step = 1; step < at.steps; ++step) {
      const int stage = start();
      wait_for_products<1>();
      reader.give_back(previous);
      previous = stage;
    }
    wait_for_products<0>();
    pin(sums);
    if constexpr (kTakesTurns) {
      reader.give_back(previous);
    }
  }

  __device__ static void scale_group(float* sums, const Floats<2>& scales) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] *= scales[i % 2];
    }
  }

  __device__ Floats<2> own_squares(int index, int group) const {
    return load<2>(at.squares(index) + group * 8 + at.lane % 4 * 2);
  }

  __device__ void write_all(const Writer<T>& writer, Sums& sums, int turn) const {
    if (p.norm) {
      sync_at(1, tile.readers * kWarpSize);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        scale_group(&sums[4 * group], own_squares(turn % 2, group));
      }
    }
    writer.write(sums, 0, 1);
  }

  // This lane's place in its warp's inbox, which has a part from each block for each own group.
  __device__ float4* inbox() const {
    return reinterpret_cast<float4*>(at.ring + tile.inbox_offset) +
           at.warp * tile.groups_each * tile.splits * kWarpSize + at.lane;
  }

  __device__ void send_parts(const Sums& sums) const {
    int owner = first_owner;
    float4* target = inbox() + at.split * kWarpSize;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float* part = &sums[4 * group];
      if (owner == at.split) {
        *target = {part[0], part[1], part[2], part[3]};
      }
      send(part, target, at.barriers.parts_came[at.warp], first_split + owner,
           owner != at.split && group < groups);
      owner = owner + 1 == tile.splits ? 0 : owner + 1;
      target += owner == first_owner ? tile.splits * kWarpSize : 0;
    }
  }

  // A batch may reach past the own groups. What it finds there is not written.
  __device__ void write_own_groups(const Writer<T>& writer) const {
    constexpr int kBatch = kGroups >= 16 ? 4 : kGroups >= 4 ? 2 : 1;
#pragma unroll 1
    for (int slot = 0, first = first_own_group; first < groups;
         slot += kBatch, first += kBatch * tile.splits) {
      Floats<4 * kBatch> sums{};
      std::array<Floats<2>, kBatch> squares{};
#pragma unroll 1
      for (int other = 0; other < tile.splits; ++other) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int own = min(slot + i, tile.groups_each - 1);
          const float4 part = inbox()[(own * tile.splits + other) * kWarpSize];
          const auto more =
              p.norm ? own_squares(other, min(first + i * tile.splits, kGroups - 1)) : Floats<2>{};
          sums[4 * i] += part.x;
          sums[4 * i + 1] += part.y;
          sums[4 * i + 2] += part.z;
          sums[4 * i + 3] += part.w;
          squares[i] = {squares[i][0] + more[0], squares[i][1] + more[1]};
        }
      }
      if (p.norm) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          scale_group(&sums[4 * i], {p.norm_scale(squares[i][0]), p.norm_scale(squares[i][1])});
        }
      }
      writer.write(sums, first, tile.splits);
    }
  }

  __device__ void run(const Loader<T, kTokens, kTakesTurns>& loader) {
    loader.open();
    open_inbox();
    publish_barriers();
    arrive_at_cluster();
    Reader reader(at);
    settle(first_split, groups, first_owner, first_own_group);
    if (!p.prefetch) {
      wait_for_previous_kernel();  // A writer reads the biases.
    }
    for (int turn = 0; turn < at.turns; ++turn) {
      const Corner corner = at.corner(turn);
      const Writer<T> writer(p, corner.token, kTokens,
                             corner.column + at.warp * p.columns_of(kWarpRows));
      if (turn == 0) {
        wait_for_cluster();
        wait_for_previous_kernel();
        loader.fetch_first_tokens();
      }
      Sums sums{};
      multiply(sums, reader);
      if (!at.is_split()) {
        write_all(writer, sums, turn);
        continue;
      }
      if (tile.has_inbox_in_ring()) {
        arrive_at_cluster();
        wait_for_cluster();
      }
      send_parts(sums);
      __syncwarp();
      if (p.norm) {
        at.barriers.squares_came.wait(0);
      }
      at.barriers.parts_came[at.warp].wait(0);
      write_own_groups(writer);
    }
  }
};

// The warps that do not multiply.
template <typename T, int kTokens, bool kTakesTurns>
__device__ void assist(const Loader<T, kTokens, kTakesTurns>& loader) {
  const auto& at = loader.at;
  const bool loads = at.warp == at.tile.warps;
  // Not `is_elected`: the whole warp would then set the barrier up, which racecheck takes for a
  // race.
  if (loads && at.lane == 0) {
    at.barriers.squares_came.init(1);
    arrive_expecting(at.barriers.squares_came, at.tile.splits * kTokens * sizeof(float));
    prefetch_tensor_map(loader.x);
  }
  __syncwarp();
  publish_barriers();
  arrive_at_cluster();
  wait_for_cluster();
  if (!loads) {
    sum_squares(at);
  } else if (is_elected()) {
    loader.feed();
  }
  __syncwarp();
  if (at.tile.has_inbox_in_ring()) {
    arrive_at_cluster();
    wait_for_cluster();
  }
}

#endif

template <typename T, int kTokens, bool kTakesTurns>
__global__ void __launch_bounds__((max_warpgroups(kTokens) + 1) * kWarpgroupSize)
    linear_hopper_kernel(const __grid_constant__ CUtensorMap weight,
                         const __grid_constant__ CUtensorMap x, const __grid_constant__ Linear<T> p,
                         const __grid_constant__ Tile tile, const __grid_constant__ Extent extent) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char shared[];
  allow_next_kernel();
  prefetch_tensor_map(weight);
  const Place<T, kTokens, kTakesTurns> at{p, tile, extent, swizzle_aligned(shared)};
  const Loader<T, kTokens, kTakesTurns> loader{at, weight, x};
  if (at.warp < tile.warps) {
    Worker<T, kTokens, kTakesTurns>{at}.run(loader);
  } else {
    assist(loader);
  }
#endif
}

template <typename T, int kTokens>
void launch_tiles(const LinearArgs& args, const LinearTiling& tiling) {
  const Linear<T> p(args);
  const Tile tile(tiling, p.k, p.norm);
  Extent extent{ceil_div(p.n, p.columns_of(tile.rows) * tile.row_peers),
                ceil_div(p.tokens, kTokens * tile.token_peers),
                Extent::kBandTokens / (kTokens * tile.token_peers)};
  LaunchShape shape{
      .grid = dim3(tile.splits, extent.row_clusters * tile.row_peers,
                   extent.token_clusters * tile.token_peers),
      .block = dim3((tile.readers + 1) * kWarpSize),
      .shared_bytes = static_cast<size_t>(tile.bytes),
      .cluster = dim3(tile.splits, tile.row_peers, tile.token_peers),
  };
  // A small product starts just as the one before it asks for its tokens, which a burst of weights
  // would hold up. So it waits a little, and then asks at about the speed of memory.
  const auto& gpu = gpu_facts(args.out.device);
  const int blocks = shape.grid.x * shape.grid.y * shape.grid.z;
  if (p.prefetch && kTokens <= 32 && 2 * tile.bytes < gpu.shared_bytes &&
      blocks <= 2 * gpu.num_multiprocessors && tile.fewest_steps <= 3 * tile.stages) {
    extent.first_pause = kPauseCyclesPerToken * kTokens;
    extent.pause = blocks * tile.loaded_rows * kRowBytes / kPacedBytesPerCycle;
  }
  auto* kernel = linear_hopper_kernel<T, kTokens, false>;
  if constexpr (can_take_turns({.tokens = kTokens, .splits = 1})) {
    auto* const taking_turns = linear_hopper_kernel<T, kTokens, true>;
    if (can_take_turns(tiling) && tile.stages <= tile.fewest_steps) {
      const int clusters = extent.row_clusters * extent.token_clusters;
      const int at_once =
          resident_clusters(reinterpret_cast<const void*>(taking_turns), shape, args.out.device);
      if (const int turns = ceil_div(clusters, at_once); turns > 1) {
        kernel = taking_turns;
        shape.grid = dim3(1, ceil_div(clusters, turns) * tile.row_peers, tile.token_peers);
      }
    }
  }
  const auto map_weight = args.gated ? make_interleaved_map : make_tensor_map;
  launch(kernel, shape, args.out, map_weight(args.weight, tile.loaded_rows),
         make_tensor_map(args.x, tile.loaded_tokens), p, tile, extent);
}

}  // namespace

int64_t hopper_shared_bytes(const LinearShape& shape, const LinearTiling& tiling) {
  const auto [rows, tokens, splits, stages, row_peers, token_peers] = tiling;
  const auto is_peer_count = [](int count) { return count == 1 || count == 2 || count == 4; };
  if (std::ranges::count(kHopperTileTokens, tokens) == 0 || rows < kWarpgroupRows ||
      rows % kWarpgroupRows != 0 || rows > max_warpgroups(tokens) * kWarpgroupRows || splits < 1 ||
      splits > ceil_div<int64_t>(shape.weight.shape[1], kHopperStep) || splits > kMaxCluster ||
      stages < 2 || stages > kMaxStages || !is_peer_count(row_peers) ||
      !is_peer_count(token_peers) || splits * row_peers * token_peers > kMaxCluster ||
      tokens % (8 * row_peers) != 0) {
    return 0;
  }
  return Tile(tiling, static_cast<int>(shape.weight.shape[1]), shape.normed).bytes;
}

int hopper_slots(int cluster, int per_multiprocessor, Device device) {
  const size_t bytes = gpu_facts(device).shared_bytes * 3 / 4 / per_multiprocessor;
  const auto* kernel =
      reinterpret_cast<const void*>(linear_hopper_kernel<__nv_bfloat16, 16, false>);
  const dim3 blocks(cluster);
  return cluster * resident_clusters(kernel, {blocks, kWarpgroupSize, bytes, blocks}, device);
}

void linear_hopper(const LinearArgs& args, const LinearTiling& tiling) {
  dispatch_16_bit(args.out.dtype, [&]<typename T>() {
    dispatch_listed<kHopperTileTokens>(
        tiling.tokens, [&]<int kTokens>() { launch_tiles<T, kTokens>(args, tiling); });
  });
}

}  // namespace twinllm::kernels::cuda
