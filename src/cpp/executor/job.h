#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/sampling_state.h"
#include "batch_manager/cache_transceiver.h"
#include "batch_manager/kv_cache_manager.h"
#include "batch_manager/micro_batch_scheduler.h"
#include "executor/request.h"
#include "executor/response.h"
#include "executor/step_buffers.h"

namespace twinllm {

using Clock = std::chrono::steady_clock;

class Job;

/// One of a request's sequences. Every `LlmRequest` inside an executor is one.
struct Sample : LlmRequest {
  Sample(Job& job, int32_t index, const Request& request, int32_t max_new_tokens,
         LlmRequestOptions options, SamplingState sampling);

  static Sample& of(const RequestPtr& request) { return static_cast<Sample&>(*request); }

  /// It is kept until all its samples are released.
  Job* job;
  int32_t index;
  SamplingState sampling;
  /// The generated tokens that responses have carried, and the logprobs of the others.
  int32_t num_reported = 0;
  std::vector<TokenLogProbs> log_probs;
  double cum_log_prob = 0;
  bool has_news = false;
};

/// A request inside the executor: its samples, and what it has yet to report.
class Job {
 public:
  /// Refuses a request that the model or the cache cannot serve. Safe from any thread.
  Job(uint64_t id, const Request& request, int32_t vocab_size, const KVCacheManager& cache,
      const CacheTransceiver* transceiver);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] const RequestList& samples() const { return samples_; }
  [[nodiscard]] std::optional<Clock::time_point> deadline() const { return deadline_; }
  [[nodiscard]] bool processes_logits() const { return processes_logits_; }
  [[nodiscard]] bool has_prompt_to_plan() const { return num_scores_planned_ < num_scores_; }

  /// Adds the rows that a sequence of this job needs, whose tokens start at `first_token` of the
  /// step: those that score its prompt, then the one that samples.
  void plan(const ScheduledSequence& sequence, int32_t first_token, int64_t iter, LogitRows& rows);
  void add_prompt_score(const SampledToken& score);
  void add_token(Sample& sample, const SampledToken& token);
  void release_sample(Sample& sample);

  /// The pull of all its ticket's blocks, if it has a ticket. Only the first call returns it.
  std::optional<CachePull> take_pull() { return std::exchange(pull_, std::nullopt); }
  /// The final response will carry these.
  void set_ticket(TicketBytes ticket) { ticket_ = std::move(ticket); }
  void set_error(std::string error) { error_ = std::move(error); }
  RequestPerfMetrics& metrics() { return metrics_; }

  [[nodiscard]] bool is_done() const { return num_released_ == samples_.size(); }
  /// Whether new tokens should be sent before the job is done.
  [[nodiscard]] bool is_streaming() const;
  /// Notes that there is something to report. False if that was already known.
  bool mark_changed() { return !std::exchange(changed_, true); }
  /// Takes what is new since the last response.
  Response take_response();

 private:
  void create_samples(const Request& request, int32_t max_new_tokens, int32_t vocab_size);
  void add_first_tokens(const ContextPhaseParams& params);
  [[nodiscard]] ContextPhaseParams context_phase_params(const TicketBytes& ticket) const;
  void note_news(Sample& sample);
  void report_sample(Sample& sample, Result& result) const;
  [[nodiscard]] std::chrono::microseconds age() const;

  uint64_t id_;
  std::optional<uint64_t> client_id_;
  OutputConfig output_;
  bool streaming_;
  bool processes_logits_;
  Clock::time_point arrival_;
  std::optional<Clock::time_point> deadline_;
  RequestList samples_;

  size_t num_released_ = 0;
  bool changed_ = false;
  /// The samples that the next streamed response lists. A step may run few of thousands.
  std::vector<int32_t> news_;
  /// Prompt positions whose logits score the token after them. The first sample does the scoring.
  int32_t num_scores_ = 0;
  int32_t num_scores_planned_ = 0;
  int32_t num_scores_known_ = 0;
  std::vector<std::optional<TokenLogProbs>> prompt_log_probs_;
  RequestPerfMetrics metrics_;
  std::optional<CachePull> pull_;
  std::optional<TicketBytes> ticket_;
  std::optional<std::string> error_;
};

}  // namespace twinllm
