// Attention for prompts and shared prefixes, which is bound by arithmetic. Each block stays on its
// multiprocessor and works through tiles of the plan, one KV head at a time. One warpgroup gathers
// queries, keys and values into shared memory; two take 64 query rows each, and take turns at the
// matrix unit so that one's softmax hides behind the other's products.

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/attention_tile_products.cuh"
#include "kernels/cuda/attention_tile_rings.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kWorkers = kTileRows / kWarpgroupRows * kWarpgroupSize;
constexpr int kKeys = kTileSteps.keys;
// A single buffer for queries is the last one that the job before gives back.
constexpr bool kQueriesFirst = kTileSteps.query_stages > 1;
// With the usual block sizes, this many keys from a multiple of it lie side by side.
constexpr int kRun = 8;

struct TileLaunch {
  const TileWork* tiles;
  const int32_t* next_jobs;
  const TileMember* members;
  int num_tiles;
};

struct Job {
  TileWork tile;
  int kv_head;
  int kv_begin;  // After the window, to the nearest run.
  int steps;     // At least one, so that every job passes every barrier.
};

// This block's jobs. `take` gives the same one until `read_next` has been called.
template <typename T>
class Jobs {
 public:
  __device__ Jobs(const Attention<T>& p, const TileLaunch& config) : p_(p), config_(config) {
    read_next();
  }

  __device__ bool has_more() const { return tile_.num_members > 0; }

  __device__ Job take() const {
    const int begin = max(tile_.kv_begin, p_.window_begin(tile_.min_position) & -kRun);
    return {tile_, kv_head_, begin, max(1, (tile_.kv_end - begin + kKeys - 1) / kKeys)};
  }

  __device__ void read_next() {
    const int tile = next_ / p_.heads.num_kv_heads;
    kv_head_ = next_ % p_.heads.num_kv_heads;
    tile_ = {};
    if (next_ >= 0 && tile < config_.num_tiles) {
      tile_ = config_.tiles[tile];
      next_ = config_.next_jobs[next_];
    }
  }

 private:
  const Attention<T>& p_;
  const TileLaunch& config_;
  TileWork tile_;
  int kv_head_;
  int next_ = blockIdx.x;
};

template <typename T, int kHeadSize>
struct Gatherer {
  static constexpr int kPieces = kHeadSize / 8;

  const Attention<T>& p;
  const TileLaunch& config;
  Rings<kHeadSize> rings;

  // The row of a tile whose address this lane finds.
  template <int kRows>
  __device__ static int own_row() {
    return threadIdx.x % kWarpgroupSize / kWarpSize * (kRows / 4) + threadIdx.x % (kRows / 4);
  }

  // Rows from `num_rows` on become zeros.
  template <int kRows>
  __device__ static void gather(auto& ring, const T* own, int num_rows) {
    const int lane = threadIdx.x % kWarpSize;
    const int first_row = threadIdx.x % kWarpgroupSize / kWarpSize * (kRows / 4);
    ring.wait_until_empty();
#pragma unroll 8
    for (int first = 0; first < kRows / 4; first += kWarpSize / kPieces) {
      const int i = first + lane / kPieces;
      copy_async(ring.buffer() + swizzled(kRows, first_row + i, lane % kPieces),
                 pointer_of_lane(own, i) + lane % kPieces * 8, first_row + i < num_rows);
    }
    ring.hand_on_after_copies();
  }

  // As `gather` for a whole step's keys and values, with one address for each run.
  __device__ void gather_runs(const T* own) {
    constexpr int kRuns = kKeys / 4 / kRun;
    constexpr int kAtOnce = kWarpSize / kPieces;
    const int lane = threadIdx.x % kWarpSize;
    const int first_row = threadIdx.x % kWarpgroupSize / kWarpSize * (kKeys / 4) + lane / kPieces;
    std::array<const T*, kRuns> runs;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      runs[run] = pointer_of_lane(own, run * kRun) + lane * 8;
    }
    const auto copy = [&](auto& ring, int64_t offset) {
      ring.wait_until_empty();
#pragma unroll
      for (int row = 0; row < kRun; row += kAtOnce) {
        const uint32_t target = ring.buffer() + swizzled(kKeys, first_row + row, lane % kPieces);
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          copy_async(target + swizzled(kKeys, run * kRun, 0), runs[run] + offset + row * kHeadSize,
                     true);
        }
      }
      ring.hand_on_after_copies();
    };
    copy(rings.keys, 0);
    copy(rings.values, p.key_to_value());
  }

  __device__ void run_next(Jobs<T>& jobs) {
    const Job job = jobs.take();
    jobs.read_next();
    const TileWork& tile = job.tile;
    const int row = min(own_row<kTileRows>(), tile.num_members * p.group - 1);
    const int token = config.members[tile.first_member + row / p.group].token;
    const auto position_in = [&](int step) {
      return min(job.kv_begin + step * kKeys + own_row<kKeys>(), tile.kv_end - 1);
    };
    const bool has_runs = (p.heads.block_size.value() | job.kv_begin) % kRun == 0;
    int block = p.block_of(tile.first_block, position_in(0));
    const auto gather_queries = [&] {
      gather<kTileRows>(rings.queries, p.heads.head(token, job.kv_head * p.group + row % p.group),
                        kTileRows);
    };
    if (kQueriesFirst) {
      gather_queries();
    }
    for (int step = 0; step < job.steps; ++step) {
      const T* key = p.key(block, job.kv_head, position_in(step));
      block = p.block_of(tile.first_block, position_in(step + 1));
      const int num_keys = tile.kv_end - job.kv_begin - step * kKeys;
      if (has_runs && num_keys >= kKeys) {
        gather_runs(key);
      } else {
        gather<kKeys>(rings.keys, key, num_keys);
        gather<kKeys>(rings.values, key + p.key_to_value(), num_keys);
      }
      if (!kQueriesFirst && step == 0) {
        gather_queries();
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
  Rings<kHeadSize> rings;
  int warpgroup;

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
    rings.keys.wait_until_full();
    Products::acquire_copies();
    take_turn();
    Products::start_scores(
        scores, rings.queries.buffer() + swizzled(kTileRows, warpgroup * kWarpgroupRows, 0),
        rings.keys.buffer());
  }

  __device__ void release_keys(bool last) {
    rings.keys.give_back();
    if (last) {
      rings.queries.give_back();
    }
  }

  __device__ void wait_for_next_values() const {
    auto next = rings.values;
    next.cursor.advance(kTileSteps.value_stages);
    next.wait_until_full();
  }

  __device__ void finish_totals(typename Products::Totals& totals) {
    Products::template finish<0>(totals);
    rings.values.give_back();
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

  __device__ TileMember member_of(const Job& job, int side) const {
    return config
        .members[job.tile.first_member + min(row_of(side) / p.group, job.tile.num_members - 1)];
  }

  __device__ void run_next(Jobs<T>& jobs) {
    const Job job = jobs.take();
    typename Products::Scores scores;
    typename Products::Weights weights;
    typename Products::Totals totals{};
    Softmax softmax;

    rings.queries.wait_until_full();
    start_scores(scores);
    pass_turn();
    // No earlier, since `acquire_copies` waits for every load before it.
    const std::array members{member_of(job, 0), member_of(job, 1)};
    jobs.read_next();
    Products::template finish<0>(scores);
    release_keys(job.steps == 1);
    mask(scores, job, 0, members);
    weigh(scores, softmax);
    narrow(scores, weights);
    rings.values.wait_until_full();

    for (int step = 1; step < job.steps; ++step) {
      start_scores(scores);
      Products::start_totals(totals, weights, rings.values.buffer());
      pass_turn();
      Products::template finish<1>(scores);
      release_keys(step + 1 == job.steps);
      mask(scores, job, step, members);
      weigh(scores, softmax);
      // Here, because its loop keeps the assembler from waiting for the totals before it weighs.
      wait_for_next_values();
      finish_totals(totals);
      narrow(scores, weights);
#pragma unroll
      for (int i = 0; i < kHeadSize / 2; ++i) {
        totals[i] *= softmax.kept[i % 4 / 2];
      }
    }

    Products::acquire_copies();
    Products::start_totals(totals, weights, rings.values.buffer());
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
      const auto mean = [&](int block) {
        const float* pair = &totals[4 * block + 2 * side];
        return Floats<2>{pair[0] * closed.y, pair[1] * closed.y};
      };
      const int head = job.kv_head * p.group + row_of(side) % p.group;
      const bool is_member = row_of(side) < job.tile.num_members * p.group;
      if (job.tile.state_offset < 0) {
        auto* target =
            reinterpret_cast<uint4*>(p.output(members[side].token, head)) + threadIdx.x % 4;
#pragma unroll
        for (int first = 0; first < kHeadSize / 8; first += 4) {
          Fragment blocks;
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            blocks[i] = pack_pair<T>(mean(first + i)[0], mean(first + i)[1]);
          }
          if (const uint4 piece = trade_in_four(blocks); is_member) {
            target[first] = piece;
          }
        }
      } else if (is_member) {
        const int slot = p.slot(members[side].first_state + job.tile.state_offset, head);
#pragma unroll
        for (int block = 0; block < kHeadSize / 8; ++block) {
          store(p.state_output(slot) + 8 * block + column, mean(block));
        }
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
  extern __shared__ __align__(16) char shared[];
  const Rings<kHeadSize> rings{swizzle_aligned(shared)};
  static_assert(kSwizzleAlignment + rings.kBufferBytes + rings.kChannels * sizeof(Channel) ==
                ring_bytes(kHeadSize, kTileSteps));
  // A block without work makes room for rows at once. One must stay, for the wait below.
  const int first_tile = blockIdx.x / p.heads.num_kv_heads;
  if (p.prefetch && blockIdx.x > 0 &&
      (first_tile >= config.num_tiles || config.tiles[first_tile].num_members == 0)) {
    return;
  }
  if (threadIdx.x < rings.kChannels) {
    rings.channels[threadIdx.x].full.init(kWarpgroupSize);
    rings.channels[threadIdx.x].empty.init(kWorkers / kWarpSize);
  }
  __syncthreads();
  // In this order, because the rows that follow do not wait for the cache to be written.
  wait_for_previous_kernel();
  allow_next_kernel();

  const int warpgroup = warpgroup_index();
  if (warpgroup == kWorkers / kWarpgroupSize) {
    Products::give_up_registers();
    Gatherer<T, kHeadSize> gatherer{p, config, rings};
    for (Jobs<T> jobs(p, config); jobs.has_more();) {
      gatherer.run_next(jobs);
    }
    commit_copies();
    wait_for_copies(0);
  } else {
    Products::take_registers();
    Worker<T, kHeadSize> worker{p, config, rings, warpgroup};
    if (warpgroup == 1) {
      worker.pass_turn();
    }
    for (Jobs<T> jobs(p, config); jobs.has_more();) {
      worker.run_next(jobs);
    }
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
            ring_bytes(kHeadSize, tile_steps(gpu.has_wgmma))},
           args.out, Attention<T>(args, plan),
           TileLaunch{plan.tiles, plan.next_jobs, plan.tile_members, plan.num_tiles});
  });
}

}  // namespace twinllm::kernels::cuda
