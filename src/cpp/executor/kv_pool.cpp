#include "executor/kv_pool.h"

#include <limits>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "runtime/buffer_manager.h"
#include "runtime/devices.h"
#include "runtime/scattered_copy.h"

namespace twinllm {
namespace {

/// The leading copies that go the same way and do not depend on one another.
std::vector<runtime::BlockMove> independent_moves(std::span<const BlockCopy> copies) {
  const BlockCopyKind kind = copies.front().kind;
  const bool within_device = kind == BlockCopyKind::kDeviceToDevice;
  std::vector<runtime::BlockMove> moves;
  std::unordered_set<int32_t> touched;
  for (const BlockCopy& copy : copies) {
    if (copy.kind != kind || !touched.insert(copy.destination).second ||
        (within_device && !touched.insert(copy.source).second && !moves.empty())) {
      break;
    }
    moves.push_back({copy.source, copy.destination});
  }
  return moves;
}

}  // namespace

AttentionShape describe_pool(const ModelConfig& model, const TensorView& pool) {
  model.validate();
  runtime::require_device(pool.device);
  constexpr int64_t kAny = TensorChecker::kAny;
  TensorChecker("[blocks, layers, 2, kv_heads, block_size, head_size]", pool.device)
      .output("kv_pool", pool, model.data_type,
              {kAny, model.num_layers, 2, model.num_kv_heads, kAny, model.head_size});
  require(runtime::is_made_of_blocks(pool),
          "kv_pool must be made of contiguous blocks that do not overlap");
  const int64_t num_tokens = pool.shape[0] * pool.shape[4];
  constexpr int32_t kMaxTokens = std::numeric_limits<int32_t>::max();
  require(num_tokens >= 1 && num_tokens <= kMaxTokens, "kv_pool must hold from 1 to ", kMaxTokens,
          " tokens, got ", pool);
  return {.num_heads = model.num_heads,
          .num_kv_heads = model.num_kv_heads,
          .head_size = model.head_size,
          .block_size = static_cast<int32_t>(pool.shape[4]),
          .num_blocks = static_cast<int32_t>(pool.shape[0]),
          .max_seq_len = model.max_seq_len,
          .num_multiprocessors = runtime::num_multiprocessors(pool.device)};
}

KvPool::KvPool(SharedTensor pool, int32_t num_host_blocks)
    : device_(std::move(pool)),
      stream_(device_.view.device, device_.view.stream),
      transfer_stream_(stream_.device()),
      host_(runtime::BufferManager(stream_).pinned(
          {num_host_blocks, device_.view.numel() / device_.view.shape[0]}, device_.view.dtype)),
      early_done_(stream_.device()),
      late_done_(stream_.device()) {}

void KvPool::copy_blocks(const BlockCopies& copies) {
  if (!copies.early.empty()) {
    transfer_stream_.wait(late_done_);
    queue(copies.early, transfer_stream_);
    transfer_stream_.record(early_done_);
    stream_.wait(early_done_);
  }
  if (!copies.late.empty()) {
    queue(copies.late, stream_);
    stream_.record(late_done_);
  }
}

std::function<void()> KvPool::fence() const {
  if (early_done_.query() && late_done_.query()) {
    return nullptr;
  }
  const auto event = std::make_shared<runtime::CudaEvent>(stream_.device());
  stream_.record(*event);
  return [event] { event->synchronize(); };
}

void KvPool::queue(std::span<const BlockCopy> copies, const runtime::CudaStream& stream) const {
  while (!copies.empty()) {
    const BlockCopyKind kind = copies.front().kind;
    const std::vector<runtime::BlockMove> moves = independent_moves(copies);
    const SharedTensor& from = kind == BlockCopyKind::kHostToDevice ? host_ : device_;
    const SharedTensor& to = kind == BlockCopyKind::kDeviceToHost ? host_ : device_;
    runtime::copy_scattered(stream, runtime::between_blocks(from.view, to.view, moves));
    copies = copies.subspan(moves.size());
  }
}

}  // namespace twinllm
