#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/sampling_config.h"
#include "batch_manager/llm_request.h"
#include "executor/context_phase_params.h"

namespace twinllm {

/// Refuses the first id outside the vocabulary, naming it and `where` it is.
void check_token_ids(const char* where, std::span<const int32_t> ids, int32_t vocab_size);

/// What a request's results hold beside its tokens.
struct OutputConfig {
  bool return_log_probs = false;
  /// With each output token's logprob, this many of the likeliest tokens.
  int32_t top_log_probs = 0;
  bool return_prompt_log_probs = false;
  int32_t top_prompt_log_probs = 0;
  bool return_perf_metrics = false;

  bool operator==(const OutputConfig&) const = default;
  void validate() const;
};

/// What to generate. The checks that need the model are made when it is enqueued.
struct Request {
  std::vector<int32_t> input_token_ids;
  int32_t max_tokens = 1;
  bool streaming = false;
  SamplingConfig sampling_config;
  OutputConfig output_config;
  std::optional<int32_t> end_id;
  StopWords stop_words;
  double priority = 0.5;
  /// Counted from the moment the request is enqueued.
  std::optional<std::chrono::microseconds> allotted_time;
  std::optional<std::string> cache_salt;
  std::optional<KvCacheRetentionConfig> kv_cache_retention_config;
  /// Its steps go to the caller, who may edit its logits, and its tokens are never in flight.
  bool processes_logits = false;
  std::optional<uint64_t> client_id;
  RequestType request_type = RequestType::kContextAndGeneration;
  /// For a generation-only request.
  std::optional<ContextPhaseParams> context_phase_params;

  bool operator==(const Request&) const = default;
  void validate() const;

  /// The part that the schedulers and the cache need.
  [[nodiscard]] LlmRequestOptions options() const;
};

}  // namespace twinllm
