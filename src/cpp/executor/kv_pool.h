#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "base/attention_plan.h"
#include "base/model_config.h"
#include "base/tensor_view.h"
#include "kv_cache/block_copy.h"
#include "runtime/cuda_event.h"
#include "runtime/cuda_stream.h"

namespace twinllm {

/// Reads the sizes of a pool `[blocks, layers, 2, kv_heads, block_size, head_size]`, and refuses
/// one that does not suit the model.
AttentionShape describe_pool(const ModelConfig& model, const TensorView& pool);

/// The memory behind the cache's block ids: the caller's pool, and a pinned one for offloaded
/// blocks. It carries out the cache's copy orders.
class KvPool {
 public:
  /// `pool` has passed `describe_pool`. Its stream is the model's.
  KvPool(SharedTensor pool, int32_t num_host_blocks);

  [[nodiscard]] const runtime::CudaStream& stream() const { return stream_; }
  /// Queues the copies ahead of whatever the model's stream is given next. The early ones run
  /// beside the steps that are on it already.
  void copy_blocks(const BlockCopies& copies);
  /// A function that waits for the copies queued so far, on any thread. Null if they are done.
  [[nodiscard]] std::function<void()> fence() const;

 private:
  void queue(std::span<const BlockCopy> copies, const runtime::CudaStream& stream) const;

  SharedTensor device_;
  runtime::CudaStream stream_;
  runtime::CudaStream transfer_stream_;
  SharedTensor host_;
  runtime::CudaEvent early_done_;
  runtime::CudaEvent late_done_;
};

}  // namespace twinllm
