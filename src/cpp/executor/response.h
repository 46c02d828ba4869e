#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "batch_manager/llm_request.h"
#include "executor/context_phase_params.h"
#include "executor/token_log_probs.h"

namespace twinllm {

/// Times count from the request's arrival. What never happened is empty.
struct RequestPerfMetrics {
  std::optional<std::chrono::microseconds> queue_time;
  std::optional<std::chrono::microseconds> time_to_first_token;
  std::chrono::microseconds total_time{0};
  std::optional<int64_t> first_iter;
  std::optional<int64_t> last_iter;
  int32_t num_pauses = 0;
  /// From the admission of a generation-only request to the end of its pull.
  std::optional<std::chrono::microseconds> kv_cache_transfer_time;
  /// The bytes of that pull.
  int64_t kv_cache_size = 0;

  bool operator==(const RequestPerfMetrics&) const = default;
};

/// What a request has produced since its last response. The outer lists have an entry for
/// each of `sample_indices`.
struct Result {
  bool is_final = false;
  /// Ascending: the samples with news, or all of them in a final result.
  std::vector<int32_t> sample_indices;
  std::vector<std::vector<int32_t>> output_token_ids;
  std::vector<FinishReason> finish_reasons;
  std::vector<std::vector<TokenLogProbs>> log_probs;
  std::vector<double> cum_log_probs;
  std::vector<std::optional<TokenLogProbs>> prompt_log_probs;
  int32_t num_cached_tokens = 0;
  std::optional<RequestPerfMetrics> request_perf_metrics;
  std::optional<ContextPhaseParams> context_phase_params;
  /// Why the request failed. Its samples count as cancelled.
  std::optional<std::string> error_msg;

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
