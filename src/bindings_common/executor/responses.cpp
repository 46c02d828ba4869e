#include "bindings_common/api.h"
#include "executor/iteration_stats.h"
#include "executor/response.h"

namespace twinllm::bindings {
namespace {

void bind_responses(Module& m) {
  ValueClass<TokenLogProbs>(m, "TokenLogProbs",
                            "One position's logprobs, before any sampling setting is applied.")
      .field("log_prob", &TokenLogProbs::log_prob, "That of the token at this position.")
      .field("rank", &TokenLogProbs::rank, "1 if it was the likeliest.")
      .field("top_token_ids", &TokenLogProbs::top_token_ids, "The likeliest tokens, best first.")
      .field("top_log_probs", &TokenLogProbs::top_log_probs, "Their logprobs.");

  ValueClass<Result>(m, "Result",
                     "What a request has produced since its last response. The outer lists have "
                     "an entry for each of `sample_indices`.")
      .field("is_final", &Result::is_final, "All samples have ended and released their blocks.")
      .field("sample_indices", &Result::sample_indices,
             "Ascending: the samples with news, or all of them in a final result.")
      .field("output_token_ids", &Result::output_token_ids,
             "New tokens only, with the end id or stop word if there is one.")
      .field("finish_reasons", &Result::finish_reasons, "NOT_FINISHED until a sample has ended.")
      .field("log_probs", &Result::log_probs, "One for each new token, if asked for.")
      .field("cum_log_probs", &Result::cum_log_probs, "The sums of the logprobs so far.")
      .field("prompt_log_probs", &Result::prompt_log_probs,
             "In the first result: None, then one for each further token of the prompt.")
      .field("num_cached_tokens", &Result::num_cached_tokens, "Prompt tokens found in the cache.")
      .field("request_perf_metrics", &Result::request_perf_metrics,
             "In the final result, if asked for.")
      .field("context_phase_params", &Result::context_phase_params,
             "That of a CONTEXT_ONLY request, unless it was cancelled or timed out.")
      .field("error_msg", &Result::error_msg,
             "Why the request failed. Its samples then count as cancelled.");

  ValueClass<Response>(m, "Response", "A result and the request that it belongs to.")
      .field("request_id", &Response::request_id, "As `enqueue_request` returned it.")
      .field("client_id", &Response::client_id, "As the request gave it.")
      .field("result", &Response::result, "What is new.");
}

void bind_statistics(Module& m) {
  using Metrics = RequestPerfMetrics;
  ValueClass<Metrics>(m, "RequestPerfMetrics",
                      "Times from a request's arrival. What never happened is None.")
      .field("queue_time", &Metrics::queue_time, "Until its first step was planned.")
      .field("time_to_first_token", &Metrics::time_to_first_token, "Until its first token.")
      .field("total_time", &Metrics::total_time, "Until its final response.")
      .field("first_iter", &Metrics::first_iter, "The number of its first step.")
      .field("last_iter", &Metrics::last_iter, "The number of its last step.")
      .field("num_pauses", &Metrics::num_pauses, "How often a sample gave up its blocks.")
      .field("kv_cache_transfer_time", &Metrics::kv_cache_transfer_time,
             "From the admission of a request with a ticket to the end of its pull.")
      .field("kv_cache_size", &Metrics::kv_cache_size, "The bytes that it had to pull.");

  using Stats = IterationStats;
  ValueClass<Stats>(m, "IterationStats",
                    "One step, and the occupancy after it. Each sample counts as a request.")
      .field("iter", &Stats::iter, "The step's number, from 0.")
      .field("iter_latency_ms", &Stats::iter_latency_ms,
             "To its commit, from its planning or the commit before, whichever is later.")
      .field("num_active_requests", &Stats::num_active_requests, "Requests that hold a slot.")
      .field("num_queued_requests", &Stats::num_queued_requests, "Requests that wait for one.")
      .field("num_context_requests", &Stats::num_context_requests, "Prompts in the step.")
      .field("num_gen_requests", &Stats::num_gen_requests, "Generating requests in the step.")
      .field("num_paused_requests", &Stats::num_paused_requests, "Paused to make room for it.")
      .field("num_completed_requests", &Stats::num_completed_requests, "Released by its commit.")
      .field("num_ctx_tokens", &Stats::num_ctx_tokens, "Prompt tokens that it computed.")
      .field("used_graph", &Stats::used_graph, "The model ran as a CUDA graph.")
      .field("kv_cache_stats", &Stats::kv_cache_stats, "The state of the cache.");
}

void bind(Module& m) {
  bind_responses(m);
  bind_statistics(m);
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
