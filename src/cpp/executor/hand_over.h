#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/model_config.h"
#include "batch_manager/cache_transceiver.h"
#include "batch_manager/capacity_scheduler.h"
#include "executor/kv_pool.h"
#include "executor/request.h"
#include "executor/response.h"

namespace twinllm {

class Job;
struct Sample;

/// All that two pools must share for blocks to move between them, in words.
std::string describe_layout(const ModelConfig& model, const KvCacheShape& cache);

/// Refuses a request whose type or ticket this executor cannot serve. Returns the pull of all its
/// blocks if it has a ticket. `transceiver` may be null.
std::optional<CachePull> check_hand_over(const Request& request, int32_t vocab_size,
                                         const KvCacheShape& cache,
                                         const CacheTransceiver* transceiver);

/// The step loop's side of its transceiver: the blocks that are held for other executors, and
/// those that are being pulled from them.
class HandOver {
 public:
  HandOver(std::shared_ptr<CacheTransceiver> transceiver,
           std::shared_ptr<CapacityScheduler> capacity);

  [[nodiscard]] CacheTransceiver& transceiver() const { return *transceiver_; }

  /// Orders the pulls of the requests that were just admitted. False if there are none.
  bool start_pulls(KvPool& pool);
  /// Frees the blocks of the holds that have ended.
  void end_holds(const std::vector<uint64_t>& request_ids);
  /// A sample has left its slot. The last one of a context-only job keeps its blocks for a ticket.
  void release(const Sample& sample);

 private:
  void hand_back(CachePull pull);

  std::shared_ptr<CacheTransceiver> transceiver_;
  std::shared_ptr<CapacityScheduler> capacity_;
  /// By request id. They have outlived their jobs.
  std::unordered_map<uint64_t, RequestPtr> held_;
};

}  // namespace twinllm
