#include "base/sampling_config.h"

#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

void bind(Module& m) {
  ValueClass<SamplingConfig>(m, "SamplingConfig",
                             "How a request picks its tokens. The settings apply in this order: "
                             "logit_bias and min_tokens, the penalties, allowed_token_ids and "
                             "bad_words, temperature, min_p, top_k, top_p.")
      .field("temperature", &SamplingConfig::temperature,
             "Divides the logits. 0 takes the likeliest token, the lowest id among equals.")
      .field("top_k", &SamplingConfig::top_k,
             "Keeps this many of the likeliest tokens. 0, or the size of the vocabulary and "
             "above, keeps all.")
      .field("top_p", &SamplingConfig::top_p,
             "Keeps the likeliest tokens until they hold this probability, in (0, 1].")
      .field("min_p", &SamplingConfig::min_p,
             "Keeps the tokens with at least this share of the largest probability, in [0, 1].")
      .field("seed", &SamplingConfig::seed, "From 0 to 2**64 - 1. None draws a fresh seed.")
      .field("min_tokens", &SamplingConfig::min_tokens,
             "End and stop ids cannot be sampled until the output has this many tokens.")
      .field("repetition_penalty", &SamplingConfig::repetition_penalty,
             "Divides the positive logits of tokens in the prompt or the output, and multiplies "
             "their negative ones.")
      .field("presence_penalty", &SamplingConfig::presence_penalty,
             "Subtracted once from the logit of each token in the output.")
      .field("frequency_penalty", &SamplingConfig::frequency_penalty,
             "Subtracted from a token's logit for each time that it is in the output.")
      .field("num_return_sequences", &SamplingConfig::num_return_sequences,
             "How many independent samples the prompt gets.")
      .field("logit_bias", &SamplingConfig::logit_bias,
             "Maps a token id to the amount added to its logit.")
      .field("allowed_token_ids", &SamplingConfig::allowed_token_ids,
             "The only ids that may be sampled. Empty allows all.")
      .field("bad_words", &SamplingConfig::bad_words,
             "Lists of ids. A token that would make the output end with one is never sampled.");
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
