#include "base/sampling_state.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "base/entropy.h"
#include "base/error.h"
#include "base/sampling_noise.h"

namespace twinllm {
namespace {

/// Temperatures below this count as 0, as in vLLM.
constexpr double kMinTemperature = 1e-5;
/// Settings are cut to this size, so that float32 arithmetic on them stays finite.
constexpr double kLargest = 1e30;

float narrow(double value) {
  return static_cast<float>(std::clamp(value, -kLargest, kLargest));
}

uint64_t fresh_seed() {
  uint64_t seed = 0;
  fill_with_entropy(std::span(&seed, 1));
  return seed;
}

PlannedRow plan_settings(const SamplingConfig& config, int32_t vocab_size) {
  PlannedRow row{
      .task = RowTask::kGreedy,
      .repetition_penalty = narrow(std::max(config.repetition_penalty, 1 / kLargest)),
      .presence_penalty = narrow(config.presence_penalty),
      .frequency_penalty = narrow(config.frequency_penalty),
  };
  if (config.temperature >= kMinTemperature && config.top_k != 1) {
    const double temperature = narrow(config.temperature);
    row.task = RowTask::kDraw;
    row.scale = static_cast<float>(std::numbers::log2e / temperature);
    row.min_p_gap = static_cast<float>(-temperature * std::log(config.min_p));
    row.top_k = config.top_k < vocab_size ? config.top_k : 0;
    row.top_p = static_cast<float>(config.top_p);
  }
  return row;
}

void check_vocabulary(const LogitBias& logit_bias, const SharedTokens& end_ids,
                      int32_t vocab_size) {
  if (!logit_bias.given().empty()) {
    const int32_t highest = logit_bias.given().rbegin()->first;
    require(highest < vocab_size, "logit_bias holds the token id ", highest,
            ", outside the vocabulary of ", vocab_size);
  }
  if (end_ids) {
    require(std::ssize(*end_ids) <= kMaxBiasedTokens, "min_tokens can hold back at most ",
            kMaxBiasedTokens, " end and stop ids, got ", end_ids->size());
    for (const int32_t token : {end_ids->front(), end_ids->back()}) {
      require(token >= 0 && token < vocab_size, "the end or stop id ", token,
              " is outside the vocabulary of ", vocab_size);
    }
  }
}

/// `held_back` is sorted, and so is the result.
std::vector<TokenBias> list_biases(const LogitBias& logit_bias,
                                   std::span<const int32_t> held_back) {
  std::vector<TokenBias> list;
  list.reserve(held_back.size() + logit_bias.given().size());
  for (const int32_t token : held_back) {
    list.push_back({token, -std::numeric_limits<float>::infinity()});
  }
  for (const auto& [token, bias] : logit_bias.given()) {
    list.push_back({token, narrow(bias)});
  }
  // The merge is stable, so a token that is held back loses its bias.
  std::ranges::inplace_merge(list, list.begin() + std::ssize(held_back), {}, &TokenBias::token);
  list.erase(std::ranges::unique(list, {}, &TokenBias::token).begin(), list.end());
  return list;
}

std::vector<int32_t> prompt_history(std::span<const int32_t> prompt) {
  std::vector<int32_t> words(prompt.size());
  std::ranges::transform(prompt, words.begin(), [](int32_t token) { return token * kUseLimit; });
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  return words;
}

}  // namespace

SamplingState::SamplingState(const SamplingConfig& config, int32_t vocab_size,
                             std::span<const int32_t> prompt, SharedTokens end_ids,
                             int32_t sample_index)
    : prompt_len_(static_cast<int32_t>(prompt.size())),
      min_tokens_(config.min_tokens),
      penalized_(config.repetition_penalty != 1 || config.presence_penalty != 0 ||
                 config.frequency_penalty != 0),
      logit_bias_(config.logit_bias),
      end_ids_(min_tokens_ > 0 ? std::move(end_ids) : nullptr),
      allowed_(config.allowed_token_ids),
      bad_words_(config.bad_words) {
  config.validate();
  check_vocabulary(logit_bias_, end_ids_, vocab_size);
  allowed_.check_vocabulary(vocab_size);
  bad_words_.check_vocabulary(vocab_size);
  settings_ = plan_settings(config, vocab_size);
  if (settings_.task == RowTask::kDraw) {
    stream_ = random_bits(random_bits(config.seed ? *config.seed : fresh_seed(), 0), sample_index);
  }
  if (config.repetition_penalty != 1) {
    history_ = prompt_history(prompt);
  }
}

void SamplingState::append(int32_t token) {
  ++output_len_;
  if (!bad_words_.given().empty()) {
    output_.push_back(token);
    settings_.last_token = token;
    long_words_[0] = std::exchange(long_words_[1], bad_words_.long_words(output_));
  }
  if (!penalized_) {
    return;
  }
  // Of a token's words only the first can have room, since a new one goes in front.
  const int32_t unused = token * kUseLimit;
  const auto word = std::ranges::lower_bound(history_, unused);
  if (word != history_.end() && *word < unused + kMaxUses) {
    ++*word;
  } else {
    history_.insert(word, unused + 1);
  }
}

void SamplingState::finish() {
  biases_ = std::vector<TokenBias>();
  history_ = std::vector<int32_t>();
  output_ = std::vector<int32_t>();
  long_words_ = {};
}

PlannedRow SamplingState::next_row(bool token_in_flight) const {
  PlannedRow row = settings_;
  row.noise_key = random_bits(stream_, prompt_len_ + output_len_ + (token_in_flight ? 1 : 0));
  row.counts_last_token = token_in_flight && (penalized_ || !bad_words_.given().empty()) ? 1 : 0;
  row.num_biases = static_cast<int32_t>(biases(token_in_flight).size());
  row.num_history = static_cast<int32_t>(history_.size());
  return row;
}

std::span<const TokenBias> SamplingState::biases(bool token_in_flight) const {
  const bool holds_back = end_ids_ && output_len_ + (token_in_flight ? 1 : 0) < min_tokens_;
  if (holds_back != biases_hold_back_ || (biases_.empty() && !logit_bias_.given().empty())) {
    biases_ = list_biases(logit_bias_, holds_back ? *end_ids_ : std::span<const int32_t>());
    biases_hold_back_ = holds_back;
  }
  return biases_;
}

std::array<std::span<const TokenGroup>, 3> SamplingState::bans(bool token_in_flight) const {
  return {allowed_.groups(), bad_words_.short_words(), long_words_[token_in_flight ? 1 : 0]};
}

}  // namespace twinllm
