#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "batch_manager/llm_request.h"

namespace twinllm {

/// One position's logprobs, of the logits as the sampler was given them.
struct TokenLogProbs {
  float log_prob = 0;
  int32_t rank = 1;
  std::vector<int32_t> top_token_ids;
  std::vector<float> top_log_probs;

  bool operator==(const TokenLogProbs&) const = default;
};

/// Times count from the request's arrival. What never happened is empty.
struct RequestPerfMetrics {
  std::optional<std::chrono::microseconds> queue_time;
  std::optional<std::chrono::microseconds> time_to_first_token;
  std::chrono::microseconds total_time{0};
  std::optional<int64_t> first_iter;
  std::optional<int64_t> last_iter;
  int32_t num_pauses = 0;

  bool operator==(const RequestPerfMetrics&) const = default;
};

/// What a request has produced since its last response. The outer lists go by sample.
struct Result {
  bool is_final = false;
  std::vector<std::vector<int32_t>> output_token_ids;
  std::vector<FinishReason> finish_reasons;
  std::vector<std::vector<TokenLogProbs>> log_probs;
  std::vector<double> cum_log_probs;
  std::vector<std::optional<TokenLogProbs>> prompt_log_probs;
  int32_t num_cached_tokens = 0;
  std::optional<RequestPerfMetrics> request_perf_metrics;

  bool operator==(const Result&) const = default;

  /// Adds the next result of the same request.
  void merge(Result later);
};

struct Response {
  uint64_t request_id = 0;
  std::optional<uint64_t> client_id;
  Result result;

  bool operator==(const Response&) const = default;
};

}  // namespace twinllm
