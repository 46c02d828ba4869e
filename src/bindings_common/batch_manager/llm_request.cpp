#include "batch_manager/llm_request.h"

#include "base/error.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

RequestPtr make_request(uint64_t request_id, std::vector<int32_t> input_tokens,
                        int32_t max_new_tokens, std::optional<int32_t> end_id,
                        std::optional<StopWords> stop_words, int32_t min_tokens, double priority,
                        std::optional<std::string> cache_salt,
                        std::optional<KvCacheRetentionConfig> retention, bool skip_block_reuse,
                        std::optional<uint64_t> parent_request_id) {
  LlmRequestOptions options{
      .end_id = end_id,
      .stop_words = std::move(stop_words).value_or(StopWords()),
      .min_tokens = min_tokens,
      .priority = priority,
      .cache_salt = std::move(cache_salt).value_or(""),
      .kv_cache_retention_config = std::move(retention),
      .skip_block_reuse = skip_block_reuse,
      .parent_request_id = parent_request_id,
  };
  return std::make_shared<LlmRequest>(request_id, std::move(input_tokens), max_new_tokens,
                                      std::move(options));
}

std::vector<int32_t> tokens_from(const LlmRequest& request, int32_t start) {
  return {request.tokens().begin() + start, request.tokens().end()};
}

std::string describe(const LlmRequest& request) {
  return concat("<LlmRequest ", request.request_id(), ": ", repr_of(dump(request.state()).get()),
                ", ", request.prompt_len(), " + ", request.num_generated_tokens(), " tokens>");
}

void bind(Module& m) {
  Enum<LlmRequestState>(m, "LlmRequestState", "How far a request has come.")
      .member("CONTEXT_INIT", LlmRequestState::kContextInit)
      .member("GENERATION_IN_PROGRESS", LlmRequestState::kGenerationInProgress)
      .member("GENERATION_TO_COMPLETE", LlmRequestState::kGenerationToComplete)
      .member("GENERATION_COMPLETE", LlmRequestState::kGenerationComplete);

  const LlmRequestOptions defaults;
  HandleClass<LlmRequest>(
      m, "LlmRequest",
      "One sequence on its way through the schedulers. It ends at `end_id` or a stop word, after "
      "`min_tokens`, or at `max_new_tokens`. A higher `priority`, from 0 to 1, is admitted first. "
      "Only requests with one `cache_salt` share blocks. `skip_block_reuse` computes every prompt "
      "token. The samples of one prompt have the same `parent_request_id`.")
      .constructor(make_request,
                   {"request_id", "input_tokens", "max_new_tokens", arg("end_id", std::nullopt),
                    arg("stop_words", std::nullopt), arg("min_tokens", defaults.min_tokens),
                    arg("priority", defaults.priority), arg("cache_salt", std::nullopt),
                    arg("kv_cache_retention_config", std::nullopt),
                    arg("skip_block_reuse", defaults.skip_block_reuse),
                    arg("parent_request_id", std::nullopt)})
      .property("request_id", &LlmRequest::request_id, "The caller's name for the request.")
      .property(
          "priority", [](const LlmRequest& request) { return request.options().priority; },
          "From 0 to 1.")
      .property("prompt_len", &LlmRequest::prompt_len, "The tokens of the prompt.")
      .property("num_tokens", &LlmRequest::num_tokens, "The prompt and the output so far.")
      .property("max_new_tokens", &LlmRequest::max_new_tokens,
                "Lowered, when the request is added, to what the context and the pool allow.")
      .property("state", &LlmRequest::state, "How far the request has come.")
      .property("is_finished", &LlmRequest::is_finished, "Whether its output is complete.")
      .property("finish_reason", &LlmRequest::finish_reason, "Why it ended.")
      .property("position", &LlmRequest::position,
                "The tokens whose keys and values are written, or will be by a step in flight.")
      .property("context_remaining_length", &LlmRequest::context_remaining_length,
                "What is left to plan of the prompt and, after a pause, of the output so far.")
      .property("prepopulated_prompt_len", &LlmRequest::prepopulated_prompt_len,
                "The prompt tokens found in the cache when the request first started.")
      .property("reused_blocks", &LlmRequest::reused_blocks,
                "The blocks of those tokens, whole or in part.")
      .property("missed_blocks", &LlmRequest::missed_blocks, "The other blocks of the prompt.")
      .property("num_pauses", &LlmRequest::num_pauses, "How often it gave up its blocks.")
      .property(
          "seq_slot",
          [](const LlmRequest& request) {
            return request.seq_slot() < 0 ? std::nullopt : std::optional(request.seq_slot());
          },
          "Its slot, or None while it holds no blocks.")
      .method(
          "get_tokens", [](const LlmRequest& request) { return tokens_from(request, 0); },
          "The prompt and the output so far.")
      .method(
          "get_generated_tokens",
          [](const LlmRequest& request) { return tokens_from(request, request.prompt_len()); },
          "The output so far.")
      .method("__repr__", describe, "Shows the id, the state and the numbers of tokens.")
      .method("add_new_token",
              [](LlmRequest& request, int32_t token) {
                request.require_unscheduled();
                request.add_new_token(token);
              },
              "Appends a generated token, in a loop with no scheduler.", {"token"});
}

const Registration kRegistration("batch_manager", bind);

}  // namespace
}  // namespace twinllm::bindings
