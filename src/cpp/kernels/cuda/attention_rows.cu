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
constexpr int kMaxStages = 6;

template <typename T, int kHeadSize>
struct Layout {
  static constexpr int kPieces = kHeadSize / 8;  // Of 16 bytes, in one key.
  static constexpr int kTileBytes = kKeys * kHeadSize * 2;
  static constexpr int kStageBytes = 2 * kTileBytes;

  /// A state for each head. The padding spreads a warp's accesses over all banks.
  struct alignas(16) States {
    float means[kRowHeads][kHeadSize + 4];
    float log_sums[kRowHeads];

    __device__ SoftmaxState at(int head, int dimension) const {
      return {log_sums[head], load<SoftmaxState::kWidth>(&means[head][dimension])};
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

  __device__ explicit WarpSoftmax(const typename L::NewToken& token) {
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
      const Fragment keys = load_fragment(stage + swizzled(kKeys, lane % 16, 2 * step + lane / 16));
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
      const Fragment values = load_transposed_fragment(
          stage + L::kTileBytes +
          swizzled(kKeys, lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        totals[step][i] *= kept[i % 2];
      }
      mma<T>(totals[step].data(), values, first_keys, last_keys);
    }
  }

  __device__ void write(typename L::States& states) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int distance = 4; distance < kWarpSize; distance *= 2) {
        sums[side] += __shfl_xor_sync(kAllLanes, sums[side], distance);
      }
      const auto [log_sum, inverse] = close_softmax(highest[side], sums[side]);
      const int head = lane % 4 * 2 + side;
      if (lane < 4) {
        states.log_sums[head] = log_sum;
      }
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        states.means[head][i * 8 + lane / 4] = totals[i / 2][i % 2 * 2 + side] * inverse;
      }
    }
  }
};

struct RowLaunch {
  const RowWork* rows;
  int cluster;  // A power of two.
  int stages;
  int passes;  // Over a group of more than `kRowHeads` heads.
};

// With `kAlone` the kernel also rotates the new token, writes it to the cache and merges states.
// Without, it reads only what was complete before `attend_tiles` let it start, and runs beside it.
template <typename T, int kHeadSize, bool kAlone>
struct RowBlock {
  using L = Layout<T, kHeadSize>;
  using States = typename L::States;

  const Attention<T>& p;
  const RowLaunch& config;
  const RowWork& work;
  char* shared;

  int lane = threadIdx.x % kWarpSize;
  int warp = threadIdx.x / kWarpSize;
  int rank = blockIdx.x % config.cluster;
  int pass = blockIdx.x / config.cluster % config.passes;
  int kv_head = blockIdx.x / config.cluster / config.passes;
  int first_head = kv_head * p.group + pass * kRowHeads;
  int num_heads = min(kRowHeads, p.group - pass * kRowHeads);
  int ring_bytes = config.stages * L::kStageBytes;
  char* ring = shared + warp * ring_bytes;
  typename L::NewToken& token =
      *reinterpret_cast<typename L::NewToken*>(shared + kWarps * ring_bytes);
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
      const uint32_t tile = opaque_address(ring + stage * L::kStageBytes);
#pragma unroll
      for (int first = 0; first < kKeys; first += kWarpSize / L::kPieces) {
        const int row = first + lane / L::kPieces;
        const T* source = pointer_of_lane(mine, row) + lane % L::kPieces * 8;
        const uint32_t target = tile + swizzled(kKeys, row, lane % L::kPieces);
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
    for (int stage = 0; stage < config.stages; ++stage) {
      const int next_block = block_for(first_key + (stage + 1) * key_step);
      // A burst from every block at once would hold up the kernel before this one.
      if (kAlone) {
        wait_for_copies<0>(0);
      }
      fetch(stage, first_key + stage * key_step, block);
      block = next_block;
    }
    load_new_token();
    WarpSoftmax<T, kHeadSize> softmax(token);
    RingCursor cursor;
    for (int key = first_key; key < work.kv_end; key += key_step, cursor.advance(config.stages)) {
      const int ahead = key + config.stages * key_step;
      const int next_block = block_for(ahead + key_step);
      char* stage = ring + cursor.stage * L::kStageBytes;
      wait_for_copies<kMaxStages - 1>(config.stages - 1);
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
      arrive_expecting(inbox.filled, own_heads * config.cluster * (kHeadSize + 1) * 4);
      publish_barriers();
    }
    arrive_at_cluster();
  }

  __device__ void send_state(const SoftmaxState& state, int head, int dimension) const {
    const int owner = head & (config.cluster - 1);
    const int slot = head - owner + rank;
    auto* mean = reinterpret_cast<float4*>(&inbox.states.means[slot][dimension]);
    send(&state.mean[0], mean, inbox.filled, owner);
    send(&state.mean[4], mean + 1, inbox.filled, owner);
    if (dimension == 0) {
      send(state.log_sum, &inbox.states.log_sums[slot], inbox.filled, owner);
    }
  }
#endif

  // From warps to the block, to the cluster, to the token.
  __device__ void run() const {
    const int head = threadIdx.x / L::kPieces;
    const int dimension = threadIdx.x % L::kPieces * SoftmaxState::kWidth;
    const bool is_owner = head < num_heads && (head & (config.cluster - 1)) == rank;
#if __CUDA_ARCH__ >= 900
    if (config.cluster > 1) {
      open_inbox();
    }
#endif
    attend();
    SoftmaxState state;
    if (head < num_heads) {
      state = merge_states<kWarps>(kWarps, [&](int other) {
        return reinterpret_cast<const States*>(shared + other * ring_bytes)->at(head, dimension);
      });
    }
#if __CUDA_ARCH__ >= 900
    if (config.cluster > 1) {
      wait_for_cluster();
      if (head < num_heads) {
        send_state(state, head, dimension);
      }
      if (is_owner) {
        inbox.filled.wait(0);
        state = merge_states<8>(config.cluster, [&](int other) {
          return inbox.states.at(head - rank + other, dimension);
        });
      }
    }
#endif
    if (rank < num_heads) {
      deliver(state, is_owner, first_head + head, dimension);
    }
  }

  __device__ void deliver(const SoftmaxState& state, bool active, int head, int dimension) const {
    if (work.whole.num_states == 1) {
      if (active) {
        store(p.output(work.whole.token, head) + dimension, state.mean);
      }
      return;
    }
    if (active) {
      const int slot = p.slot(work.state, head);
      store(p.state_output(slot) + dimension, state.mean);
      if (dimension == 0) {
        p.state_log_sums[slot] = state.log_sum;
      }
    }
    if constexpr (kAlone) {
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
      if (__syncthreads_or(last) != 0 && active) {
        finish_token(p, work.whole, head, dimension);
      }
    }
  }
};

template <typename T, int kHeadSize, bool kAlone>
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
    const RowBlock<T, kHeadSize, kAlone> block{p, config, work, shared};
    block.run();
  }
  if (row == 0 && blockIdx.x == 0) {
    wait_for_previous_kernel();
  }
}

}  // namespace

void attend_rows(const AttentionArgs& args, const AttentionPlan& plan) {
  constexpr int kMaxGridRows = 65535;
  dispatch_heads(args, plan, [&]<typename T, int kHeadSize>() {
    using L = Layout<T, kHeadSize>;
    const Attention<T> p(args, plan);
    const bool has_clusters = gpu_facts(args.out.device).code_arch >= 90;
    // A ring so deep that two blocks fill a multiprocessor spreads them evenly. The rows beside
    // tiles are short, and gain more from a third block.
    const bool is_deep =
        plan.bucket.decode_only && gpu_facts(args.out.device).shared_bytes > 200 << 10;
    const int stages = (is_deep ? 3 : 2) * 128 / kHeadSize;
    const RowLaunch config{plan.rows, has_clusters ? plan.row_cluster : 1, stages,
                           ceil_div(p.group, kRowHeads)};
    static_assert(sizeof(typename L::States) <= L::kStageBytes);
    const dim3 grid(config.cluster * config.passes * plan.shape.num_kv_heads,
                    std::min(plan.num_rows, kMaxGridRows), ceil_div(plan.num_rows, kMaxGridRows));
    const size_t shared_bytes = kWarps * config.stages * L::kStageBytes +
                                sizeof(typename L::NewToken) +
                                (config.cluster > 1 ? sizeof(typename L::Inbox) : 0);
    launch(plan.bucket.decode_only ? attend_rows_kernel<T, kHeadSize, true>
                                   : attend_rows_kernel<T, kHeadSize, false>,
           {grid, kWarps * kWarpSize, shared_bytes, static_cast<unsigned>(config.cluster)},
           args.out, p, config, plan.num_rows);
  });
}

}  // namespace twinllm::kernels::cuda
