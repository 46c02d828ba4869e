// Attention for decoding tokens, which is bound by the time it takes to read the cache. A cluster
// takes one row of the plan and one KV head. Its warps take turns through the keys, sixteen at a
// time, each with its own ring in shared memory and its own softmax. Keys are the rows of the
// matrix instruction and up to eight query heads its columns.

#include "base/rounding.h"
#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/mma.cuh"

namespace twinllm::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kKeys = 16;

// A merge is a chain of instructions that the next kernel waits for, so many threads share it.
constexpr int kWidth = 4;
using State = SoftmaxState<kWidth>;

template <typename T, int kHeadSize>
struct Layout {
  static constexpr int kPieces = kHeadSize / 8;  // Of 16 bytes, in one key.
  static constexpr int kTileBytes = kKeys * kHeadSize * 2;
  static constexpr int kStageBytes = 2 * kTileBytes;

  /// A state for each head. The padding spreads a warp's accesses over all banks.
  struct alignas(16) States {
    float totals[kRowHeads][kHeadSize + 4];
    float2 highest_and_sums[kRowHeads];

    __device__ State at(int head, int dimension) const {
      const float2 weights = highest_and_sums[head];
      return {weights.x, weights.y, load<kWidth>(&totals[head][dimension])};
    }
  };

  /// Follows the warps' rings. The new token's queries, then its key and its value.
  struct alignas(16) NewToken {
    T heads[kRowHeads + 2][kHeadSize + 8];
  };

  /// Follows the new token. The blocks of a cluster take the heads in turn, and each gets the
  /// others' states for its own.
  struct Inbox {
    States states;
    Barrier filled;
  };
};

// One warp's softmax over the keys it has seen. A lane holds heads `2t` and `2t + 1`.
template <typename T, int kHeadSize>
struct WarpSoftmax {
  using L = Layout<T, kHeadSize>;
  static constexpr int kSteps = kHeadSize / 16;

  int lane = threadIdx.x % kWarpSize;
  std::array<std::array<uint32_t, 2>, kSteps> queries;
  std::array<Floats<4>, kSteps> totals{};
  Floats<2> highest{kLowestScore, kLowestScore};
  Floats<2> sums{};
  int own_key = swizzled(kKeys, lane % 16, lane / 16);
  int own_value = L::kTileBytes + swizzled(kKeys, lane % 8 + lane / 16 * 8, lane / 8 % 2);

  __device__ WarpSoftmax() { settle(own_key, own_value); }

  __device__ void load_queries(const typename L::NewToken& token) {
    const auto* pairs = reinterpret_cast<const uint32_t*>(token.heads[lane / 4]) + lane % 4;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      queries[step] = {pairs[step * 8], pairs[step * 8 + 4]};
    }
  }

  __device__ void add(uint32_t stage, int num_keys, float scale) {
    std::array<Floats<4>, 2> halves{};  // Two short chains of products end sooner than a long one.
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Fragment keys = load_fragment(swizzled_on(stage + own_key, kKeys, 0, 2 * step));
      mma<T>(halves[step % 2].data(), keys, queries[step][0], queries[step][1]);
    }
    Floats<4> weights;
    Floats<2> kept;
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      const auto score = [&](int i) {
        const bool present = lane / 4 + i / 2 * 8 < num_keys;
        return present ? (halves[0][i] + halves[1][i]) * scale : -INFINITY;
      };
      float top = fmaxf(highest[head], fmaxf(score(head), score(head + 2)));
#pragma unroll
      for (int distance = 4; distance < kWarpSize; distance *= 2) {
        top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
      }
      kept[head] = fast_exp2(highest[head] - top);
      highest[head] = top;
      weights[head] = fast_exp2(score(head) - top);
      weights[head + 2] = fast_exp2(score(head + 2) - top);
      sums[head] = fmaf(sums[head], kept[head], weights[head] + weights[head + 2]);
    }
    const uint32_t first_keys = transpose_block(pack_pair<T>(weights[0], weights[1]));
    const uint32_t last_keys = transpose_block(pack_pair<T>(weights[2], weights[3]));
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Fragment values =
          load_transposed_fragment(swizzled_on(stage + own_value, kKeys, 0, 2 * step));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        totals[step][i] *= kept[i % 2];
      }
      mma<T>(totals[step].data(), values, first_keys, last_keys);
    }
  }

  __device__ void write(typename L::States& states) {
#pragma unroll
    for (int distance = 4; distance < kWarpSize; distance *= 2) {
      sums = {sums[0] + __shfl_xor_sync(kAllLanes, sums[0], distance),
              sums[1] + __shfl_xor_sync(kAllLanes, sums[1], distance)};
    }
    const int head = lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      states.totals[head + i % 2][i / 2 * 8 + lane / 4] = totals[i / 4][i % 4];
    }
    if (lane < 4) {
      store(&states.highest_and_sums[head].x, Floats<4>{highest[0], sums[0], highest[1], sums[1]});
    }
  }
};

struct RowLaunch {
  const RowWork* rows;
  int cluster;     // A power of two.
  int passes;      // Over a group of more than `kRowHeads` heads.
  int early_rows;  // Those that may start while the kernel before this one runs.
};

// With `kAlone` the kernel also rotates the new token, writes it to the cache and merges states.
// Without, it reads only what was complete before `attend_tiles` let it start, and runs beside it.
template <typename T, int kHeadSize, bool kAlone, int kStages>
struct RowBlock {
  using L = Layout<T, kHeadSize>;
  using States = typename L::States;
  static constexpr int kRingBytes = kStages * L::kStageBytes;

  const Attention<T>& p;
  const RowLaunch& config;
  const RowWork& work;
  char* shared;
  bool is_early;

  int lane = threadIdx.x % kWarpSize;
  int warp = threadIdx.x / kWarpSize;
  int rank = blockIdx.x % config.cluster;
  int pass = blockIdx.x / config.cluster % config.passes;
  int kv_head = blockIdx.x / config.cluster / config.passes;
  int first_head = kv_head * p.group + pass * kRowHeads;
  int num_heads = min(kRowHeads, p.group - pass * kRowHeads);
  int dimension = threadIdx.x * kWidth % kHeadSize;  // In merges.
  char* ring = shared + warp * kRingBytes;
  typename L::NewToken& token =
      *reinterpret_cast<typename L::NewToken*>(shared + kWarps * kRingBytes);
  typename L::Inbox& inbox = *reinterpret_cast<typename L::Inbox*>(&token + 1);

  int first_key = max(work.kv_begin, p.window_begin(work.whole.position)) +
                  (warp * config.cluster + rank) * kKeys;
  int key_step = kWarps * config.cluster * kKeys;
  int cached_end = kAlone ? min(work.kv_end, work.whole.position) : work.kv_end;
  uint64_t policy = read_once_policy();

  __device__ int block_for(int key) const {
    const int position = key + lane % kKeys;
    return position < cached_end ? p.block_of(work.first_block, position) : 0;
  }

  // Positions that are not cached read as zeros.
  __device__ void fetch(int stage, int key, int block) const {
    if (key < work.kv_end) {
      const T* mine = p.key(block, kv_head, key + lane % kKeys);
      const uint32_t own = opaque_address(ring + stage * L::kStageBytes +
                                          swizzled(kKeys, lane / L::kPieces, lane % L::kPieces));
#pragma unroll
      for (int first = 0; first < kKeys; first += kWarpSize / L::kPieces) {
        const int row = first + lane / L::kPieces;
        const T* source = pointer_of_lane(mine, row) + lane % L::kPieces * 8;
        const uint32_t target = swizzled_on(own, kKeys, first, 0);
        copy_async(target, source, key + row < cached_end, policy);
        copy_async(target + L::kTileBytes, source + p.key_to_value(), key + row < cached_end,
                   policy);
      }
    }
    commit_copies();
  }

  __device__ void load_new_token() const {
    constexpr int kLanes = kHeadSize / 16;
    const int slot = threadIdx.x / kLanes;
    const int plane = (slot > kRowHeads ? p.heads.num_kv_heads : 0) + kv_head;
    const int head =
        slot < kRowHeads ? first_head + min(slot, num_heads - 1) : p.heads.num_heads + plane;
    const T* source = p.heads.head(work.whole.token, head);
    if constexpr (kAlone) {
      const HeadRotation<T, true> rotation(p.heads, head, work.whole.position, kLanes);
      const int kv_index = p.kv_indices[work.whole.token];
      T* cached = p.heads.cached_at_index(kv_index, plane);
      settle(source, cached);
      if (p.prefetch) {
        wait_for_previous_kernel();
      }
      const auto rotated = rotation.apply(source);
      if (slot < kRowHeads + 2) {
        rotation.write(token.heads[slot], rotated);
        if (slot >= kRowHeads && rank == 0 && pass == 0 && cached_end < work.kv_end) {
          rotation.write(cached, rotated);
        }
      }
    } else if (slot < kRowHeads) {
      for (int piece = threadIdx.x % kLanes; piece < L::kPieces; piece += kLanes) {
        reinterpret_cast<uint4*>(token.heads[slot])[piece] =
            __ldcg(reinterpret_cast<const uint4*>(source) + piece);
      }
    }
    __syncthreads();
  }

  __device__ void insert_new_token(char* stage, int row) const {
    if (lane < 2 * L::kPieces) {
      const int side = lane / L::kPieces;
      const int piece = lane % L::kPieces;
      *reinterpret_cast<uint4*>(stage + side * L::kTileBytes + swizzled(kKeys, row, piece)) =
          reinterpret_cast<const uint4*>(token.heads[kRowHeads + side])[piece];
    }
    __syncwarp();
  }

  // Leaves each warp's states at the start of its ring.
  __device__ void attend() const {
    int block = block_for(first_key);
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      const int next_block = block_for(first_key + (stage + 1) * key_step);
      // A burst from every block at once would hold up the kernel before this one.
      if (kAlone && is_early) {
        wait_for_copies<0>(0);
      }
      fetch(stage, first_key + stage * key_step, block);
      block = next_block;
    }
#if __CUDA_ARCH__ >= 900
    if (config.cluster > 1) {
      wait_for_cluster();
    }
#endif
    WarpSoftmax<T, kHeadSize> softmax;
    load_new_token();
    softmax.load_queries(token);
    RingCursor cursor;
    for (int key = first_key; key < work.kv_end; key += key_step, cursor.advance(kStages)) {
      const int ahead = key + kStages * key_step;
      const int next_block = block_for(ahead + key_step);
      char* stage = ring + cursor.stage * L::kStageBytes;
      wait_for_copies<kStages - 1>(kStages - 1);
      __syncwarp();
      if (kAlone && cached_end < work.kv_end && cached_end < key + kKeys) {
        insert_new_token(stage, cached_end - key);
      }
      softmax.add(shared_address(stage), work.kv_end - key, p.scale);
      __syncwarp();
      fetch(cursor.stage, ahead, block);
      block = next_block;
    }
    softmax.write(*reinterpret_cast<States*>(ring));
    __syncthreads();
  }

#if __CUDA_ARCH__ >= 900
  __device__ void open_inbox() const {
    if (threadIdx.x == 0) {
      const int own_heads = ceil_div(num_heads - rank, config.cluster);
      inbox.filled.init(1);
      arrive_expecting(inbox.filled, own_heads * config.cluster * (kHeadSize + 2) * 4);
      publish_barriers();
    }
    arrive_at_cluster();
  }

  __device__ void send_state(const State& state, int head) const {
    const int owner = head & (config.cluster - 1);
    const int slot = head - owner + rank;
    send(state.total.data(), reinterpret_cast<float4*>(&inbox.states.totals[slot][dimension]),
         inbox.filled, owner);
    if (dimension < 2 * kWidth) {
      send(dimension == 0 ? state.highest : state.sum,
           &inbox.states.highest_and_sums[slot].x + dimension / kWidth, inbox.filled, owner);
    }
  }

  __device__ State merge_cluster(int head) const {
    inbox.filled.wait(0);
    return merge_states<kMaxRowCluster>([&](int other) {
      State state = inbox.states.at(head - rank + (other & (config.cluster - 1)), dimension);
      state.highest = other < config.cluster ? state.highest : -INFINITY;
      return state;
    });
  }
#endif

  __device__ State merge_warps(int head) const {
    return merge_states<kWarps>([&](int other) {
      return reinterpret_cast<const States*>(shared + other * kRingBytes)->at(head, dimension);
    });
  }

  // Calls `function` with this thread's among every `apart`-th head from `first` on.
  template <typename Function>
  __device__ void for_heads(int first, int apart, Function function) const {
    constexpr int kLanes = kHeadSize / kWidth;
#pragma unroll 1
    for (int head = first + threadIdx.x / kLanes * apart; head < num_heads;
         head += kWarps * kWarpSize / kLanes * apart) {
      function(head);
    }
  }

  // From warps to the block, to the cluster, to the token.
  __device__ void run() const {
#if __CUDA_ARCH__ >= 900
    if (config.cluster > 1) {
      open_inbox();
    }
#endif
    attend();
    if (config.cluster == 1) {
      for_heads(0, 1, [&](int head) { deliver(merge_warps(head), head); });
    } else {
#if __CUDA_ARCH__ >= 900
      for_heads(0, 1, [&](int head) { send_state(merge_warps(head), head); });
      for_heads(rank, config.cluster, [&](int head) { deliver(merge_cluster(head), head); });
#endif
    }
    if (kAlone && work.whole.num_states > 1 && rank < num_heads && is_last_piece()) {
      for_heads(rank, config.cluster,
                [&](int head) { finish_token<1>(p, work.whole, first_head + head, dimension); });
    }
  }

  __device__ void deliver(const State& state, int head) const {
    if (work.whole.num_states == 1) {
      store(p.output(work.whole.token, first_head + head) + dimension, state.mean());
      return;
    }
    const int slot = p.slot(work.state, first_head + head);
    store(p.state_output(slot) + dimension, state.mean());
    if (dimension == 0) {
      p.state_log_sums[slot] = close_softmax(state.highest, state.sum).x;
    }
  }

  __device__ bool is_last_piece() const {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
      // Wraps to zero for the next layer.
      const unsigned others = work.whole.num_states - 1;
      auto* counter = p.counters + p.slot(work.whole.first_state, first_head + rank);
      __threadfence();
      last = atomicInc(reinterpret_cast<unsigned*>(counter), others) == others;
      __threadfence();
    }
    return __syncthreads_or(last) != 0;
  }
};

template <typename T, int kHeadSize, bool kAlone, int kStages>
__global__ void __launch_bounds__(kWarps* kWarpSize, 4)
    attend_rows_kernel(const __grid_constant__ Attention<T> p,
                       const __grid_constant__ RowLaunch config, int num_rows) {
  extern __shared__ __align__(128) char shared[];
  allow_next_kernel();
  const int row = blockIdx.z * gridDim.y + blockIdx.y;
  if (kAlone && !p.prefetch) {
    wait_for_previous_kernel();
  }
  const RowWork work = config.rows[min(row, num_rows - 1)];
  if (row < num_rows && work.whole.token >= 0) {
    const RowBlock<T, kHeadSize, kAlone, kStages> block{p, config, work, shared,
                                                        row < config.early_rows};
    block.run();
  }
  if (row == 0 && blockIdx.x == 0) {
    wait_for_previous_kernel();
  }
}

// `kDepth` is the number of stages with heads of 128.
template <bool kAlone, int kDepth>
void launch_rows(const AttentionArgs& args, const AttentionPlan& plan) {
  constexpr int kMaxGridRows = 65535;
  dispatch_heads(args, plan, [&]<typename T, int kHeadSize>() {
    using L = Layout<T, kHeadSize>;
    constexpr int kStages = kDepth * 128 / kHeadSize;
    const Attention<T> p(args, plan);
    const bool has_clusters = gpu_facts(args.out.device).code_arch >= 90;
    RowLaunch config{plan.rows, has_clusters ? plan.row_cluster : 1, ceil_div(p.group, kRowHeads)};
    static_assert(sizeof(typename L::States) <= L::kStageBytes);
    const dim3 grid(config.cluster * config.passes * plan.shape.num_kv_heads,
                    std::min(plan.num_rows, kMaxGridRows), ceil_div(plan.num_rows, kMaxGridRows));
    config.early_rows = plan.row_blocks * plan.shape.num_multiprocessors / grid.x;
    const size_t shared_bytes = kWarps * kStages * L::kStageBytes + sizeof(typename L::NewToken) +
                                (config.cluster > 1 ? sizeof(typename L::Inbox) : 0);
    launch(attend_rows_kernel<T, kHeadSize, kAlone, kStages>,
           {grid, kWarps * kWarpSize, shared_bytes, static_cast<unsigned>(config.cluster)},
           args.out, p, config, plan.num_rows);
  });
}

}  // namespace

// Rings so deep that the planned number of blocks fills a multiprocessor spread them evenly.
void attend_rows(const AttentionArgs& args, const AttentionPlan& plan) {
  if (!plan.bucket.decode_only) {
    launch_rows<false, 2>(args, plan);
  } else if (plan.row_blocks == 4) {
    launch_rows<true, 1>(args, plan);
  } else if (plan.row_blocks == 2 && gpu_facts(args.out.device).shared_bytes > 200 << 10) {
    launch_rows<true, 3>(args, plan);
  } else {
    launch_rows<true, 2>(args, plan);
  }
}

}  // namespace twinllm::kernels::cuda
