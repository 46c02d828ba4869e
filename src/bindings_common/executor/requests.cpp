#include "bindings_common/api.h"
#include "executor/request.h"

namespace twinllm::bindings {
namespace {

Request with_prompt(const Request& request, std::vector<int32_t> input_token_ids) {
  Request copy = request;
  copy.input_token_ids = std::move(input_token_ids);
  return copy;
}

void bind(Module& m) {
  ValueClass<OutputConfig>(m, "OutputConfig", "What a request's results hold beside its tokens.")
      .field("return_log_probs", &OutputConfig::return_log_probs,
             "The logprob and rank of each output token.")
      .field("top_log_probs", &OutputConfig::top_log_probs,
             "With each of those, this many of the likeliest tokens, up to 20.")
      .field("return_prompt_log_probs", &OutputConfig::return_prompt_log_probs,
             "The same for the prompt, which is then computed even if it is cached.")
      .field("top_prompt_log_probs", &OutputConfig::top_prompt_log_probs,
             "The likeliest tokens at each position of the prompt, up to 20.")
      .field("return_perf_metrics", &OutputConfig::return_perf_metrics,
             "Puts the request's times in its final result.");

  ValueClass<Request>(m, "Request", "What to generate.")
      .required_field("input_token_ids", &Request::input_token_ids, "The prompt.")
      .required_field("max_tokens", &Request::max_tokens,
                      "The most tokens to generate. The context limit or the pool may allow fewer.")
      .field("streaming", &Request::streaming, "Sends tokens as they come, not all at the end.")
      .field("sampling_config", &Request::sampling_config, "How tokens are picked.")
      .field("output_config", &Request::output_config, "What results hold beside the tokens.")
      .field("end_id", &Request::end_id, "The token that ends a sample.")
      .field("stop_words", &Request::stop_words,
             "A sample ends when its output ends with one of these lists of ids.")
      .field("priority", &Request::priority, "From 0 to 1. Higher is admitted first.")
      .field("allotted_time", &Request::allotted_time,
             "The request ends with TIMED_OUT this long after it is enqueued.")
      .field("cache_salt", &Request::cache_salt, "Only requests with the same salt share blocks.")
      .field("kv_cache_retention_config", &Request::kv_cache_retention_config,
             "How hard the cache holds on to the request's blocks afterwards.")
      .field("processes_logits", &Request::processes_logits,
             "Hands each of its steps to the caller, with its rows in `rows_to_process`.")
      .field("client_id", &Request::client_id, "Comes back in each response.")
      .field("request_type", &Request::request_type,
             "CONTEXT_ONLY ends after one token, with a ticket for another executor.")
      .field("context_phase_params", &Request::context_phase_params,
             "What a GENERATION_ONLY request goes on from.")
      .method("with_prompt", with_prompt,
              "A copy with another prompt. It shares the stop words, biases and bans, at no cost "
              "for their size.",
              {"input_token_ids"});
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
