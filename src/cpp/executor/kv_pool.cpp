#include "executor/kv_pool.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "runtime/buffer_manager.h"
#include "runtime/devices.h"

namespace twinllm {
namespace {

/// Blocks that are neighbours on both sides, and so move in one copy.
struct Run {
  BlockCopy first;
  int32_t length = 1;

  /// Takes in a copy that adjoins either end. Copies within the device stay apart, since one may
  /// read what the one before it wrote.
  bool extend(const BlockCopy& copy) {
    const int32_t shift = copy.source - first.source;
    if (copy.kind != first.kind || copy.kind == BlockCopyKind::kDeviceToDevice ||
        copy.destination - first.destination != shift || (shift != length && shift != -1)) {
      return false;
    }
    if (shift == -1) {
      first = copy;
    }
    ++length;
    return true;
  }
};

}  // namespace

AttentionShape describe_pool(const ModelConfig& model, const TensorView& pool) {
  model.validate();
  runtime::require_device(pool.device);
  constexpr int64_t kAny = TensorChecker::kAny;
  TensorChecker("[blocks, layers, 2, kv_heads, block_size, head_size]", pool.device)
      .output("kv_pool", pool, model.data_type,
              {kAny, model.num_layers, 2, model.num_kv_heads, kAny, model.head_size});
  require(pool.is_contiguous(), "kv_pool must be contiguous");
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
      block_bytes_(device_.view.numel() / device_.view.shape[0] * size_of(device_.view.dtype)),
      stream_(device_.view.device, device_.view.stream),
      transfer_stream_(stream_.device()),
      host_(runtime::BufferManager(stream_).pinned({num_host_blocks, block_bytes_},
                                                   DataType::kUint8)),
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

void KvPool::queue(std::span<const BlockCopy> copies, const runtime::CudaStream& stream) const {
  const auto address = [&](int32_t block, bool on_host) {
    return (on_host ? host_ : device_).view.as<std::byte>() + block * block_bytes_;
  };
  for (auto next = copies.begin(); next != copies.end();) {
    Run run{*next++};
    while (next != copies.end() && run.extend(*next)) {
      ++next;
    }
    const auto [kind, source, destination] = run.first;
    stream.copy(address(destination, kind == BlockCopyKind::kDeviceToHost),
                address(source, kind == BlockCopyKind::kHostToDevice), run.length * block_bytes_);
  }
}

}  // namespace twinllm
