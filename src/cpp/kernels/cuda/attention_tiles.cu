// Attention for prompts and shared prefixes, which is bound by arithmetic. Each block stays on its
// multiprocessor and works through tiles of the plan, one KV head at a time. One warpgroup gathers
// queries, keys and values into shared memory; two take 64 query rows each, and take turns at the
// matrix unit so that one's softmax hides behind the other's products.

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/attention_tile_products.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kWorkers = kTileRows / kWarpgroupRows * kWarpgroupSize;
constexpr int kKeys = kTileSteps.keys;
constexpr int kStages = kTileSteps.stages;
// With the usual block sizes, this many keys from a multiple of it lie side by side.
constexpr int kRun = 8;

struct Channel {
  Barrier full;
  Barrier empty;
};

constexpr size_t shared_bytes(int head_size, TileSteps steps) {
  const size_t rows = kTileRows + 2 * steps.stages * steps.keys;
  return kSwizzleAlignment + rows * head_size * 2 + (1 + 2 * steps.stages) * sizeof(Channel);
}

template <typename T, int kHeadSize>
struct Buffers {
  T queries[kTileRows * kHeadSize];
  T keys[kStages][kKeys * kHeadSize];
  T values[kStages][kKeys * kHeadSize];
  Channel query_channel;
  Channel key_channels[kStages];
  Channel value_channels[kStages];
};

struct TileLaunch {
  const TileWork* tiles;
  const TileMember* members;
  int num_tiles;
};

struct Job {
  TileWork tile;
  int kv_head;
  int kv_begin;  // After the window, to the nearest run.
  int steps;     // At least one, so that every job passes every barrier.
};

// Calls `function` with this block's jobs. Going back and forth evens out their falling lengths.
template <typename T, typename Function>
__device__ __forceinline__ void for_each_job(const Attention<T>& p, const TileLaunch& config,
                                             Function function) {
  const auto index_in = [&](int round) {
    return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  };
  const auto tile_in = [&](int round) {
    const int tile = index_in(round) / p.heads.num_kv_heads;
    return tile < config.num_tiles ? config.tiles[tile] : TileWork{};
  };
  TileWork next = tile_in(0);
  for (int round = 0; next.num_members > 0; ++round) {
    const TileWork tile = next;
    next = tile_in(round + 1);
    const int begin = max(tile.kv_begin, p.window_begin(tile.min_position) & -kRun);
    function(Job{tile, static_cast<int>(index_in(round) % p.heads.num_kv_heads), begin,
                 max(1, (tile.kv_end - begin + kKeys - 1) / kKeys)});
  }
}

template <typename T, int kHeadSize>
struct Gatherer {
  static constexpr int kPieces = kHeadSize / 8;

  const Attention<T>& p;
  const TileLaunch& config;
  Buffers<T, kHeadSize>& buffers;
  RingCursor query_cursor{};
  RingCursor cursor{};

  // The row of a tile whose address this lane finds.
  template <int kRows>
  __device__ static int own_row() {
    return threadIdx.x % kWarpgroupSize / kWarpSize * (kRows / 4) + threadIdx.x % (kRows / 4);
  }

  // Rows from `num_rows` on become zeros.
  template <int kRows>
  __device__ static void gather(T* tile, Channel& channel, int parity, const T* own, int num_rows) {
    const int lane = threadIdx.x % kWarpSize;
    const int first_row = threadIdx.x % kWarpgroupSize / kWarpSize * (kRows / 4);
    channel.empty.wait(parity ^ 1);
#pragma unroll 8
    for (int first = 0; first < kRows / 4; first += kWarpSize / kPieces) {
      const int i = first + lane / kPieces;
      copy_async(shared_address(tile) + swizzled(kRows, first_row + i, lane % kPieces),
                 pointer_of_lane(own, i) + lane % kPieces * 8, first_row + i < num_rows);
    }
    channel.full.arrive_after_copies();
  }

  // As `gather` for a whole step's keys and values, with one address for each run.
  __device__ void gather_runs(const T* own) const {
    constexpr int kRuns = kKeys / 4 / kRun;
    constexpr int kAtOnce = kWarpSize / kPieces;
    const int lane = threadIdx.x % kWarpSize;
    const int first_row = threadIdx.x % kWarpgroupSize / kWarpSize * (kKeys / 4) + lane / kPieces;
    std::array<const T*, kRuns> runs;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      runs[run] = pointer_of_lane(own, run * kRun) + lane * 8;
    }
    const auto copy = [&](T* tile, Channel& channel, int64_t offset) {
      channel.empty.wait(cursor.parity ^ 1);
#pragma unroll
      for (int row = 0; row < kRun; row += kAtOnce) {
        const uint32_t target =
            shared_address(tile) + swizzled(kKeys, first_row + row, lane % kPieces);
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          copy_async(target + swizzled(kKeys, run * kRun, 0), runs[run] + offset + row * kHeadSize,
                     true);
        }
      }
      channel.full.arrive_after_copies();
    };
    copy(buffers.keys[cursor.stage], buffers.key_channels[cursor.stage], 0);
    copy(buffers.values[cursor.stage], buffers.value_channels[cursor.stage], p.key_to_value());
  }

  __device__ void run(const Job& job) {
    const TileWork& tile = job.tile;
    const int row = min(own_row<kTileRows>(), tile.num_members * p.group - 1);
    const int token = config.members[tile.first_member + row / p.group].token;
    const auto position_in = [&](int step) {
      return min(job.kv_begin + step * kKeys + own_row<kKeys>(), tile.kv_end - 1);
    };
    const bool has_runs = (p.heads.block_size.value() | job.kv_begin) % kRun == 0;
    int block = p.block_of(tile.first_block, position_in(0));
    for (int step = 0; step < job.steps; ++step, cursor.advance(kStages)) {
      const T* key = p.key(block, job.kv_head, position_in(step));
      block = p.block_of(tile.first_block, position_in(step + 1));
      const int num_keys = tile.kv_end - job.kv_begin - step * kKeys;
      if (has_runs && num_keys >= kKeys) {
        gather_runs(key);
      } else {
        gather<kKeys>(buffers.keys[cursor.stage], buffers.key_channels[cursor.stage], cursor.parity,
                      key, num_keys);
        gather<kKeys>(buffers.values[cursor.stage], buffers.value_channels[cursor.stage],
                      cursor.parity, key + p.key_to_value(), num_keys);
      }
      // The queries' buffer is the last one that the job before gives back.
      if (step == 0) {
        gather<kTileRows>(buffers.queries, buffers.query_channel, query_cursor.parity,
                          p.heads.head(token, job.kv_head * p.group + row % p.group), kTileRows);
        query_cursor.advance(1);
      }
    }
  }
};

// A lane holds two query rows, eight apart.
template <typename T, int kHeadSize>
struct Worker {
  using Products = TileProducts<T, kHeadSize>;

  const Attention<T>& p;
  const TileLaunch& config;
  Buffers<T, kHeadSize>& buffers;
  int warpgroup;
  RingCursor query_cursor{};
  RingCursor key_cursor{};
  RingCursor value_cursor{};

  struct Softmax {
    Floats<2> highest{kLowestScore, kLowestScore};
    Floats<2> sums{};
    Floats<2> kept;  // What is left of the earlier weights after the latest step.
  };

  __device__ static int row_of(int side) {
    return threadIdx.x / kWarpSize * 16 + threadIdx.x % kWarpSize / 4 + side * 8;
  }

  __device__ void take_turn() const { sync_at(1 + warpgroup, kWorkers); }
  __device__ void pass_turn() const { arrive_at(2 - warpgroup, kWorkers); }

  __device__ void start_scores(typename Products::Scores& scores) const {
    buffers.key_channels[key_cursor.stage].full.wait(key_cursor.parity);
    Products::acquire_copies();
    Products::start_scores(
        scores,
        shared_address(buffers.queries) + swizzled(kTileRows, warpgroup * kWarpgroupRows, 0),
        shared_address(buffers.keys[key_cursor.stage]));
  }

  __device__ void release_keys(bool last) {
    buffers.key_channels[key_cursor.stage].empty.arrive_as_warp();
    key_cursor.advance(kStages);
    if (last) {
      buffers.query_channel.empty.arrive_as_warp();
      query_cursor.advance(1);
    }
  }

  __device__ void wait_for_values(RingCursor cursor) const {
    buffers.value_channels[cursor.stage].full.wait(cursor.parity);
  }

  __device__ void finish_totals(typename Products::Totals& totals) {
    Products::template finish<0>(totals);
    buffers.value_channels[value_cursor.stage].empty.arrive_as_warp();
    value_cursor.advance(kStages);
  }

  __device__ void mask(typename Products::Scores& scores, const Job& job, int step,
                       const std::array<TileMember, 2>& members) const {
    const int first_key = job.kv_begin + step * kKeys;
    if (first_key + kKeys <= min(job.tile.kv_end, job.tile.min_position + 1) &&
        first_key >= p.window_begin(job.tile.max_position)) {
      return;
    }
    const int own_key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int begin = max(0, p.window_begin(members[side].position)) - own_key;
      const int end = min(job.tile.kv_end, members[side].position + 1) - own_key;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        float& score = scores[i / 2 * 4 + side * 2 + i % 2];
        score = key >= begin && key < end ? score : -INFINITY;
      }
    }
  }

  // Turns scores into weights, in place.
  __device__ void weigh(typename Products::Scores& scores, Softmax& softmax) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float top = -INFINITY;
#pragma unroll
      for (int i = 2 * side; i < kKeys / 2; i += 4) {
        top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      }
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      top = fmaxf(top * p.scale, softmax.highest[side]);
      softmax.kept[side] = fast_exp2(softmax.highest[side] - top);
      softmax.highest[side] = top;
      float sum = softmax.sums[side] * softmax.kept[side];
#pragma unroll
      for (int i = 2 * side; i < kKeys / 2; i += 4) {
        scores[i] = fast_exp2(fmaf(scores[i], p.scale, -top));
        scores[i + 1] = fast_exp2(fmaf(scores[i + 1], p.scale, -top));
        sum += scores[i] + scores[i + 1];
      }
      softmax.sums[side] = sum;
    }
  }

  __device__ static void narrow(const typename Products::Scores& scores,
                                typename Products::Weights& weights) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      weights[i / 4][i % 4] = pack_pair<T>(scores[2 * i], scores[2 * i + 1]);
    }
  }

  __device__ void run(const Job& job) {
    std::array<TileMember, 2> members;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      members[side] = config.members[job.tile.first_member +
                                     min(row_of(side) / p.group, job.tile.num_members - 1)];
    }
    typename Products::Scores scores;
    typename Products::Weights weights;
    typename Products::Totals totals{};
    Softmax softmax;

    buffers.query_channel.full.wait(query_cursor.parity);
    take_turn();
    start_scores(scores);
    pass_turn();
    Products::template finish<0>(scores);
    release_keys(job.steps == 1);
    mask(scores, job, 0, members);
    weigh(scores, softmax);
    narrow(scores, weights);
    wait_for_values(value_cursor);

    for (int step = 1; step < job.steps; ++step) {
      const RingCursor cursor = key_cursor;
      take_turn();
      start_scores(scores);
      Products::start_totals(totals, weights, shared_address(buffers.values[value_cursor.stage]));
      pass_turn();
      Products::template finish<1>(scores);
      release_keys(step + 1 == job.steps);
      mask(scores, job, step, members);
      weigh(scores, softmax);
      // Here, because its loop keeps the assembler from waiting for the totals before it weighs.
      wait_for_values(cursor);
      finish_totals(totals);
      narrow(scores, weights);
#pragma unroll
      for (int i = 0; i < kHeadSize / 2; ++i) {
        totals[i] *= softmax.kept[i % 4 / 2];
      }
    }

    Products::acquire_copies();
    Products::start_totals(totals, weights, shared_address(buffers.values[value_cursor.stage]));
    finish_totals(totals);
    write(job, members, totals, softmax);
  }

  __device__ void write(const Job& job, const std::array<TileMember, 2>& members,
                        const typename Products::Totals& totals, const Softmax& softmax) const {
    const int column = threadIdx.x % 4 * 2;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float2 closed =
          close_softmax(softmax.highest[side], sum_over_lanes(softmax.sums[side], 4));
      const auto write_mean = [&](auto* target) {
#pragma unroll
        for (int i = 0; i < kHeadSize / 8; ++i) {
          const float* pair = &totals[4 * i + 2 * side];
          store(target + 8 * i + column, Floats<2>{pair[0] * closed.y, pair[1] * closed.y});
        }
      };
      const int head = job.kv_head * p.group + row_of(side) % p.group;
      if (row_of(side) >= job.tile.num_members * p.group) {
        continue;
      }
      if (job.tile.state_offset < 0) {
        write_mean(p.output(members[side].token, head));
      } else {
        const int slot = p.slot(members[side].first_state + job.tile.state_offset, head);
        write_mean(p.state_output(slot));
        if (column == 0) {
          p.state_log_sums[slot] = closed.x;
        }
      }
    }
  }
};

template <typename T, int kHeadSize>
__global__ void __launch_bounds__(kWorkers + kWarpgroupSize, 1)
    attend_tiles_kernel(const __grid_constant__ Attention<T> p,
                        const __grid_constant__ TileLaunch config) {
  using Products = TileProducts<T, kHeadSize>;
  static_assert(kSwizzleAlignment + sizeof(Buffers<T, kHeadSize>) ==
                shared_bytes(kHeadSize, kTileSteps));
  extern __shared__ __align__(16) char shared[];
  auto& buffers = *reinterpret_cast<Buffers<T, kHeadSize>*>(swizzle_aligned(shared));
  // A block without work makes room for rows at once. One must stay, for the wait below.
  const int first_tile = blockIdx.x / p.heads.num_kv_heads;
  if (p.prefetch && blockIdx.x > 0 &&
      (first_tile >= config.num_tiles || config.tiles[first_tile].num_members == 0)) {
    return;
  }
  const auto open = [](Channel& channel) {
    channel.full.init(kWarpgroupSize);
    channel.empty.init(kWorkers / kWarpSize);
  };
  if (threadIdx.x < kStages) {
    open(buffers.key_channels[threadIdx.x]);
    open(buffers.value_channels[threadIdx.x]);
  } else if (threadIdx.x == kStages) {
    open(buffers.query_channel);
  }
  __syncthreads();
  // In this order, because the rows that follow do not wait for the cache to be written.
  wait_for_previous_kernel();
  allow_next_kernel();

  const int warpgroup = warpgroup_index();
  if (warpgroup == kWorkers / kWarpgroupSize) {
    Products::give_up_registers();
    Gatherer<T, kHeadSize> gatherer{p, config, buffers};
    for_each_job(p, config, [&](const Job& job) { gatherer.run(job); });
    commit_copies();
    wait_for_copies(0);
  } else {
    Products::take_registers();
    Worker<T, kHeadSize> worker{p, config, buffers, warpgroup};
    if (warpgroup == 1) {
      worker.pass_turn();
    }
    for_each_job(p, config, [&](const Job& job) { worker.run(job); });
    if (warpgroup == 0) {
      worker.take_turn();
    }
  }
}

}  // namespace

void attend_tiles(const AttentionArgs& args, const AttentionPlan& plan) {
  const auto& gpu = gpu_facts(args.out.device);
  dispatch_heads(args, plan, [&]<typename T, int kHeadSize>() {
    launch(attend_tiles_kernel<T, kHeadSize>,
           {static_cast<unsigned>(gpu.num_multiprocessors), kWorkers + kWarpgroupSize,
            shared_bytes(kHeadSize, tile_steps(gpu.has_wgmma))},
           args.out, Attention<T>(args, plan),
           TileLaunch{plan.tiles, plan.tile_members, plan.num_tiles});
  });
}

}  // namespace twinllm::kernels::cuda
