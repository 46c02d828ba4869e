#include "executor/job.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "executor/hand_over.h"

namespace twinllm {
namespace {

/// Each sample has its own copy of the prompt.
constexpr int64_t kMaxRequestIds = int64_t{1} << 27;

void check_request(const Request& request, int32_t vocab_size) {
  request.validate();
  require(!request.input_token_ids.empty(), "the prompt is empty; it needs at least one token");
  check_token_ids("the prompt", request.input_token_ids, vocab_size);
  if (request.end_id) {
    check_token_ids("end_id", {&*request.end_id, 1}, vocab_size);
  }
  check_token_ids("stop_words (stop_token_ids)", request.stop_words.extremes(), vocab_size);
  const int64_t num_ids = std::ssize(request.input_token_ids);
  const int32_t num_samples = request.sampling_config.num_return_sequences;
  require(num_samples * num_ids <= kMaxRequestIds, num_samples, " samples of ", num_ids,
          " token ids each exceed the limit of ", kMaxRequestIds, " in a request; ask for fewer");
}

/// The single tokens that end a request, which `min_tokens` holds back.
SharedTokens list_end_ids(const Request& request) {
  SharedTokens stop_ids = request.stop_words.single_tokens();
  if (!request.end_id || request.sampling_config.min_tokens == 0) {
    return stop_ids;
  }
  std::vector<int32_t> ids = stop_ids ? *stop_ids : std::vector<int32_t>();
  ids.push_back(*request.end_id);
  return share_tokens(std::move(ids));
}

/// Without room to spare, the first output token would copy a long prompt again, between two steps.
std::vector<int32_t> copy_with_room(std::span<const int32_t> prompt, int32_t max_new_tokens) {
  std::vector<int32_t> tokens;
  tokens.reserve(prompt.size() + std::min<size_t>(max_new_tokens, prompt.size()));
  tokens.assign(prompt.begin(), prompt.end());
  return tokens;
}

TokenLogProbs to_log_probs(const SampledToken& token) {
  TokenLogProbs log_probs;
  log_probs.log_prob = token.logprob;
  log_probs.rank = token.rank;
  log_probs.top_token_ids.reserve(token.num_top);
  log_probs.top_log_probs.reserve(token.num_top);
  for (const TokenLogprob& top : std::span(token.top, token.num_top)) {
    log_probs.top_token_ids.push_back(top.token);
    log_probs.top_log_probs.push_back(top.logprob);
  }
  return log_probs;
}

}  // namespace

Sample::Sample(Job& job, int32_t index, const Request& request, int32_t max_new_tokens,
               LlmRequestOptions options, SamplingState sampling)
    : LlmRequest(job.id(), copy_with_room(request.input_token_ids, max_new_tokens), max_new_tokens,
                 std::move(options)),
      job(&job),
      index(index),
      sampling(std::move(sampling)) {}

Job::Job(uint64_t id, const Request& request, int32_t vocab_size, const KVCacheManager& cache,
         const CacheTransceiver* transceiver)
    : id_(id),
      client_id_(request.client_id),
      output_(request.output_config),
      streaming_(request.streaming && request.request_type != RequestType::kContextOnly),
      processes_logits_(request.processes_logits),
      arrival_(Clock::now()) {
  check_request(request, vocab_size);
  const int64_t prompt_len = std::ssize(request.input_token_ids);
  pull_ = check_hand_over(request, vocab_size, cache.shape(), transceiver);
  const int32_t max_tokens =
      request.request_type == RequestType::kContextOnly ? 1 : request.max_tokens;
  create_samples(request, cache.check_request(prompt_len, max_tokens), vocab_size);
  if (pull_ && request.context_phase_params) {
    pull_->request_id = id;
    add_first_tokens(*request.context_phase_params);
  }
  if (request.allotted_time) {
    deadline_ = arrival_ + *request.allotted_time;
  }
  if (output_.return_prompt_log_probs) {
    num_scores_ = static_cast<int32_t>(prompt_len - 1);
    prompt_log_probs_.emplace_back();  // Nothing predicts the first token.
  }
}

void Job::create_samples(const Request& request, int32_t max_new_tokens, int32_t vocab_size) {
  const SamplingConfig& config = request.sampling_config;
  const SharedTokens end_ids = list_end_ids(request);
  LlmRequestOptions options = request.options();
  if (config.num_return_sequences > 1) {
    options.parent_request_id = id_;
  }
  for (int32_t index = 0; index < config.num_return_sequences; ++index) {
    options.skip_block_reuse = output_.return_prompt_log_probs && index == 0;
    samples_.push_back(std::make_shared<Sample>(
        *this, index, request, max_new_tokens, options,
        SamplingState(config, vocab_size, request.input_token_ids, end_ids, index)));
  }
}

void Job::add_first_tokens(const ContextPhaseParams& params) {
  for (const RequestPtr& request : samples_) {
    Sample& sample = Sample::of(request);
    sample.add_new_token(params.first_gen_tokens[sample.index]);
    sample.sampling.append(params.first_gen_tokens[sample.index]);
    note_news(sample);
    if (output_.return_log_probs) {
      sample.log_probs.push_back(params.first_log_probs[sample.index]);
    }
  }
  // One sample pulls, and the others find its blocks in the cache.
  const auto first = std::ranges::find_if_not(samples_, &LlmRequest::is_finished);
  if (first != samples_.end()) {
    (*first)->expect_pull();
  }
}

ContextPhaseParams Job::context_phase_params(const TicketBytes& ticket) const {
  ContextPhaseParams params{.ticket = ticket};
  for (const RequestPtr& sample : samples_) {
    params.first_gen_tokens.push_back(sample->tokens().back());
    if (output_.return_log_probs) {
      params.first_log_probs.push_back(Sample::of(sample).log_probs.front());
    }
  }
  return params;
}

void Job::plan(const ScheduledSequence& sequence, int32_t first_token, int64_t iter,
               LogitRows& rows) {
  if (!metrics_.first_iter) {
    metrics_.first_iter = iter;
    metrics_.queue_time = age();
  }
  metrics_.last_iter = iter;
  const Sample& sample = Sample::of(sequence.request);
  // After a pause the prompt is computed again, but what has been scored is not scored twice.
  const int32_t end = std::min(sequence.position + sequence.num_tokens, num_scores_);
  for (; sample.index == 0 && num_scores_planned_ < end; ++num_scores_planned_) {
    rows.add(first_token + num_scores_planned_ - sequence.position,
             {.scored_token = sample.tokens()[num_scores_planned_ + 1],
              .top_logprobs = output_.top_prompt_log_probs});
  }
  if (sequence.samples) {
    rows.add(first_token + sequence.num_tokens - 1,
             {.state = &sample.sampling,
              .scored_token = std::nullopt,
              .slot = sample.seq_slot(),
              .token_in_flight = sequence.position >= sample.num_tokens(),
              .top_logprobs =
                  output_.return_log_probs ? std::optional(output_.top_log_probs) : std::nullopt});
  }
}

void Job::add_prompt_score(const SampledToken& score) {
  prompt_log_probs_.emplace_back(to_log_probs(score));
  ++num_scores_known_;
}

void Job::add_token(Sample& sample, const SampledToken& token) {
  if (!metrics_.time_to_first_token) {
    metrics_.time_to_first_token = age();
  }
  sample.sampling.append(token.token);
  if (!sample.is_finished()) {  // A last token waits for the release.
    note_news(sample);
  }
  if (output_.return_log_probs) {
    sample.log_probs.push_back(to_log_probs(token));
  }
}

void Job::release_sample(Sample& sample) {
  ++num_released_;
  sample.sampling.finish();
  note_news(sample);
}

void Job::note_news(Sample& sample) {
  if (streaming_ && !std::exchange(sample.has_news, true)) {
    news_.push_back(sample.index);
  }
}

bool Job::is_streaming() const {
  // The first response carries the prompt's logprobs, so it waits for them.
  return streaming_ && (num_scores_known_ == num_scores_ ||
                        samples_.front()->state() == LlmRequestState::kGenerationComplete);
}

Response Job::take_response() {
  changed_ = false;
  Response response{.request_id = id_, .client_id = client_id_, .result = {}};
  Result& result = response.result;
  result.is_final = is_done();
  result.num_cached_tokens = samples_.front()->prepopulated_prompt_len();
  result.prompt_log_probs = std::exchange(prompt_log_probs_, {});
  if (ticket_) {
    result.context_phase_params = context_phase_params(*ticket_);
  }
  result.error_msg = error_;
  if (result.is_final) {
    news_.resize(samples_.size());
    std::iota(news_.begin(), news_.end(), 0);
  }
  std::ranges::sort(news_);
  for (const int32_t index : news_) {
    report_sample(Sample::of(samples_[index]), result);
  }
  result.sample_indices = news_;
  news_.clear();
  if (result.is_final && output_.return_perf_metrics) {
    metrics_.total_time = age();
    for (const RequestPtr& sample : samples_) {
      metrics_.num_pauses += sample->num_pauses();
    }
    result.request_perf_metrics = metrics_;
  }
  return response;
}

void Job::report_sample(Sample& sample, Result& result) const {
  const auto tokens = sample.tokens().subspan(sample.prompt_len() + sample.num_reported);
  sample.num_reported = sample.num_generated_tokens();
  sample.has_news = false;
  result.output_token_ids.emplace_back(tokens.begin(), tokens.end());
  result.finish_reasons.push_back(sample.finish_reason());
  if (output_.return_log_probs) {
    for (const TokenLogProbs& token : sample.log_probs) {
      sample.cum_log_prob += token.log_prob;
    }
    result.log_probs.push_back(std::exchange(sample.log_probs, {}));
    result.cum_log_probs.push_back(sample.cum_log_prob);
  }
}

std::chrono::microseconds Job::age() const {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - arrival_);
}

}  // namespace twinllm
