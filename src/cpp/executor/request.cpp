#include "executor/request.h"

#include <algorithm>

#include "base/error.h"
#include "base/sampling_plan.h"

namespace twinllm {
namespace {

void check_top(const char* name, int32_t top, const char* switch_name, bool switched_on) {
  require(top >= 0 && top <= kMaxTopLogprobs, name, " must be from 0 to ", kMaxTopLogprobs,
          " logprobs, got ", top);
  require(top == 0 || switched_on, name, " needs ", switch_name, "=True");
}

}  // namespace

void check_token_ids(const char* where, std::span<const int32_t> ids, int32_t vocab_size) {
  const auto is_bad = [&](int32_t id) { return id < 0 || id >= vocab_size; };
  // Unlike a search, a loop that cannot end early is vectorized.
  uint32_t any_bad = 0;
  for (const int32_t id : ids) {
    any_bad |= static_cast<uint32_t>(is_bad(id));
  }
  if (any_bad != 0) {
    fail<std::invalid_argument>(where, " holds the token id ", *std::ranges::find_if(ids, is_bad),
                                ", outside the vocabulary of ", vocab_size);
  }
}

void OutputConfig::validate() const {
  check_top("top_log_probs", top_log_probs, "return_log_probs", return_log_probs);
  check_top("top_prompt_log_probs", top_prompt_log_probs, "return_prompt_log_probs",
            return_prompt_log_probs);
}

void Request::validate() const {
  require(max_tokens >= 1, "max_tokens must be 1 or more, got ", max_tokens);
  require(!allotted_time || allotted_time->count() >= 0, "allotted_time must not be negative");
  sampling_config.validate();
  output_config.validate();
  options().validate();
}

LlmRequestOptions Request::options() const {
  LlmRequestOptions options;
  options.end_id = end_id;
  options.stop_words = stop_words;
  options.min_tokens = sampling_config.min_tokens;
  options.priority = priority;
  options.cache_salt = cache_salt.value_or("");
  options.kv_cache_retention_config = kv_cache_retention_config;
  options.keeps_blocks = request_type == RequestType::kContextOnly;
  return options;
}

}  // namespace twinllm
