#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/stop_words.h"
#include "kv_cache/block_table.h"
#include "kv_cache/kv_cache_config.h"

namespace twinllm {

class CapacityScheduler;
class KVCacheManager;

enum class FinishReason : uint8_t {
  kNotFinished,
  kEndId,
  kStopWords,
  kLength,
  kTimedOut,
  kCancelled,
};

enum class LlmRequestState : uint8_t {
  /// Waiting, paused, or with part of its context still to plan.
  kContextInit,
  kGenerationInProgress,
  /// No further step will be planned, but one is in flight.
  kGenerationToComplete,
  /// Finished, with no step in flight.
  kGenerationComplete,
};

struct LlmRequestOptions {
  std::optional<int32_t> end_id;
  /// The request ends when its output ends with one of these.
  StopWords stop_words;
  /// `end_id` and `stop_words` count only after this many generated tokens.
  int32_t min_tokens = 0;
  /// From 0 to 1. Higher is admitted first.
  double priority = 0.5;
  /// Only requests with the same salt share blocks.
  std::string cache_salt;
  std::optional<KvCacheRetentionConfig> kv_cache_retention_config;
  /// Computes every prompt token, as prompt logprobs need. Others may still reuse the blocks.
  bool skip_block_reuse = false;
  /// The same for all samples of one prompt. They share its blocks, even with reuse turned off.
  std::optional<uint64_t> parent_request_id;
  /// Once it has a token, its blocks outlast its slot, until `release_kept_blocks`.
  bool keeps_blocks = false;

  void validate() const;
};

/// One sequence on its way through the schedulers. An engine may derive from it to add its own
/// fields. Its position advances when a step is planned; its tokens follow when the step commits.
class LlmRequest {
 public:
  LlmRequest(uint64_t request_id, std::vector<int32_t> input_tokens, int32_t max_new_tokens,
             LlmRequestOptions options = {});
  LlmRequest(const LlmRequest&) = delete;
  LlmRequest& operator=(const LlmRequest&) = delete;

  [[nodiscard]] uint64_t request_id() const { return request_id_; }
  [[nodiscard]] const LlmRequestOptions& options() const { return options_; }
  /// The prompt, then the generated tokens that are known.
  [[nodiscard]] std::span<const int32_t> tokens() const { return tokens_; }
  [[nodiscard]] int32_t num_tokens() const { return static_cast<int32_t>(tokens_.size()); }
  [[nodiscard]] int32_t prompt_len() const { return prompt_len_; }
  [[nodiscard]] int32_t num_generated_tokens() const { return num_tokens() - prompt_len_; }
  /// A scheduler lowers it to what the context limit and the pool allow.
  [[nodiscard]] int32_t max_new_tokens() const { return max_new_tokens_; }
  /// The last token is never fed back, so it needs no keys and values.
  [[nodiscard]] int32_t max_kv_len() const { return prompt_len_ + max_new_tokens_ - 1; }

  [[nodiscard]] LlmRequestState state() const;
  [[nodiscard]] FinishReason finish_reason() const { return finish_reason_; }
  [[nodiscard]] bool is_finished() const { return finish_reason_ != FinishReason::kNotFinished; }

  /// The tokens whose keys and values are written, or will be by a step in flight.
  [[nodiscard]] int32_t position() const { return position_; }
  /// What is left to plan before the next token is sampled. After a pause the context includes
  /// the output so far.
  [[nodiscard]] int32_t context_remaining_length() const {
    return position_ < context_len_ && !is_finished() ? context_len_ - position_ : 0;
  }
  /// The prompt tokens found in the cache when the request first started.
  [[nodiscard]] int32_t prepopulated_prompt_len() const { return prepopulated_prompt_len_; }
  /// Of the first start too: prompt blocks found in the cache, and not found.
  [[nodiscard]] int32_t reused_blocks() const { return reused_blocks_; }
  [[nodiscard]] int32_t missed_blocks() const { return missed_blocks_; }
  [[nodiscard]] int32_t num_pauses() const { return num_pauses_; }
  [[nodiscard]] int32_t num_steps_in_flight() const { return num_steps_in_flight_; }

  /// -1 while the request holds no blocks. It may get another slot after a pause.
  [[nodiscard]] int32_t seq_slot() const { return seq_slot_; }
  /// Valid until the next call to a scheduler or to the cache. It may run past `position`.
  [[nodiscard]] std::span<const int32_t> blocks() const { return table_.blocks; }

  [[nodiscard]] bool keeps_blocks() const {
    return options_.keeps_blocks && num_generated_tokens() > 0;
  }
  /// Has the prompt's keys and values brought from elsewhere when the request is admitted. It must
  /// have its first token, and be in no scheduler yet.
  void expect_pull() { pull_ = Pull::kExpected; }
  /// Someone else is writing its blocks, so it is neither run, paused nor released.
  [[nodiscard]] bool is_pulling() const { return pull_ == Pull::kUnderWay; }

  /// Appends a generated token, and finishes the request if that token ends it.
  void add_new_token(int32_t token);
  /// Refuses to go on while a scheduler is in charge of this request.
  void require_unscheduled() const;

 private:
  friend class CapacityScheduler;
  friend class KVCacheManager;
  friend class MicroBatchScheduler;

  enum class Pull : uint8_t { kNone, kExpected, kUnderWay };

  /// Refuses a request that is finished, or that a scheduler or a cache has already.
  void require_unattached() const;
  void leave_slot();
  [[nodiscard]] FinishReason reason_to_finish() const;
  /// Whether a step after the context is still to be planned.
  [[nodiscard]] bool is_generating() const {
    return position_ >= context_len_ && position_ < max_kv_len() && !is_finished();
  }

  std::vector<int32_t> tokens_;
  int32_t prompt_len_;
  int32_t max_new_tokens_;
  int32_t context_len_;
  int32_t position_ = 0;
  int32_t seq_slot_ = -1;
  int32_t num_steps_in_flight_ = 0;
  FinishReason finish_reason_ = FinishReason::kNotFinished;
  bool has_stepped_in_slot_ = false;
  Pull pull_ = Pull::kNone;
  BlockTable table_;
  LlmRequestOptions options_;

  uint64_t request_id_;
  const CapacityScheduler* scheduler_ = nullptr;
  /// The place in the scheduler's order of arrival, which a pause keeps.
  int64_t arrival_ = 0;
  int32_t num_pauses_ = 0;
  int32_t prepopulated_prompt_len_ = 0;
  int32_t reused_blocks_ = 0;
  int32_t missed_blocks_ = 0;
};

using RequestPtr = std::shared_ptr<LlmRequest>;
using RequestList = std::vector<RequestPtr>;

}  // namespace twinllm
