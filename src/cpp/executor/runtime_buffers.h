#pragma once

#include <cstdint>
#include <memory>

#include "batch_manager/kv_cache_manager.h"
#include "batch_manager/micro_batch_scheduler.h"
#include "executor/kv_pool.h"
#include "executor/step_buffers.h"

namespace twinllm {

/// The device side of a hand-written loop over the schedulers: the executor's pool and buffers,
/// one step at a time, with every argument checked. Sampling is left to the caller.
class RuntimeBuffers {
 public:
  RuntimeBuffers(const ModelConfig& model, const SharedTensor& kv_pool,
                 std::shared_ptr<KVCacheManager> cache, int32_t max_num_tokens);

  /// Carries out the batch's block copies and brings its inputs to the device.
  void prepare(ScheduledBatch& batch);
  /// For a loop with no scheduler: carries out the copies that the cache has ordered.
  void copy_blocks();
  /// The last batch prepared. It has a logits row for each sequence that samples.
  [[nodiscard]] const Step& step() const;

 private:
  void check(const ScheduledBatch& batch) const;

  std::shared_ptr<KVCacheManager> cache_;
  int32_t vocab_size_;
  int32_t max_num_tokens_;
  StepBuffers buffers_;
  KvPool pool_;
  LogitRows rows_;
  std::shared_ptr<Step> step_;
};

}  // namespace twinllm
