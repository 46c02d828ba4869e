#include "batch_manager/llm_request.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"

namespace twinllm {
namespace {

constexpr size_t kMaxSaltBytes = 1024;
constexpr int32_t kMaxLength = std::numeric_limits<int32_t>::max();

int32_t checked_length(const std::vector<int32_t>& prompt) {
  require(!prompt.empty(), "the prompt is empty; it needs at least one token");
  require(prompt.size() < kMaxLength, "the prompt is too long: ", prompt.size(), " tokens");
  return static_cast<int32_t>(prompt.size());
}

}  // namespace

void LlmRequestOptions::validate() const {
  require(min_tokens >= 0, "min_tokens must not be negative, got ", min_tokens);
  require(priority >= 0 && priority <= 1, "priority must be from 0 to 1, got ", priority);
  require(cache_salt.size() <= kMaxSaltBytes, "cache_salt may hold ", kMaxSaltBytes, " bytes, got ",
          cache_salt.size());
  if (kv_cache_retention_config) {
    kv_cache_retention_config->validate();
  }
}

LlmRequest::LlmRequest(uint64_t request_id, std::vector<int32_t> input_tokens,
                       int32_t max_new_tokens, LlmRequestOptions options)
    : tokens_(std::move(input_tokens)),
      prompt_len_(checked_length(tokens_)),
      max_new_tokens_(std::min(max_new_tokens, kMaxLength - prompt_len_)),
      context_len_(prompt_len_),
      options_(std::move(options)),
      request_id_(request_id) {
  require(max_new_tokens >= 1, "max_new_tokens must be at least 1, got ", max_new_tokens);
  options_.validate();
}

LlmRequestState LlmRequest::state() const {
  if (is_finished() && num_steps_in_flight_ == 0) {
    return LlmRequestState::kGenerationComplete;
  }
  if (is_generating()) {
    return LlmRequestState::kGenerationInProgress;
  }
  return context_remaining_length() > 0 ? LlmRequestState::kContextInit
                                        : LlmRequestState::kGenerationToComplete;
}

void LlmRequest::add_new_token(int32_t token) {
  require_state(!is_finished(), "request ", request_id_, " is finished and takes no more tokens");
  tokens_.push_back(token);
  finish_reason_ = reason_to_finish();
}

FinishReason LlmRequest::reason_to_finish() const {
  const auto output = tokens().subspan(prompt_len_);
  if (num_generated_tokens() > options_.min_tokens) {
    if (output.back() == options_.end_id) {
      return FinishReason::kEndId;
    }
    if (options_.stop_words.end(output)) {
      return FinishReason::kStopWords;
    }
  }
  return num_generated_tokens() >= max_new_tokens_ ? FinishReason::kLength
                                                   : FinishReason::kNotFinished;
}

void LlmRequest::require_unscheduled() const {
  require_state(scheduler_ == nullptr, "request ", request_id_,
                " is in a scheduler, which manages its tokens and blocks");
}

void LlmRequest::require_unattached() const {
  require_unscheduled();
  require_state(seq_slot_ < 0, "request ", request_id_, " already holds blocks in a cache");
  require_state(!is_finished(), "request ", request_id_, " is finished; make a new one");
}

void LlmRequest::leave_slot() {
  seq_slot_ = -1;
  position_ = 0;
  context_len_ = num_tokens();
  has_stepped_in_slot_ = false;
}

}  // namespace twinllm
