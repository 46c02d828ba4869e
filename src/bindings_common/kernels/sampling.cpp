#include "kernels/sampling.h"

#include "bindings_common/api.h"
#include "kernels/sampling_standalone.h"

namespace twinllm::bindings {
namespace {

using kernels::SampledField;
using Tokens = std::vector<int32_t>;
using TokenLists = std::vector<Tokens>;

std::shared_ptr<SamplingPlan> make_plan(const TensorView& logits,
                                        std::vector<std::optional<SamplingConfig>> configs,
                                        TokenLists prompts, TokenLists outputs, Tokens end_ids,
                                        Tokens sample_indices, Tokens scored_tokens,
                                        std::optional<int32_t> logprobs) {
  return std::make_shared<SamplingPlan>(
      kernels::make_sampling_plan(logits, {.configs = std::move(configs),
                                           .prompts = std::move(prompts),
                                           .outputs = std::move(outputs),
                                           .end_ids = std::move(end_ids),
                                           .sample_indices = std::move(sample_indices),
                                           .scored_tokens = std::move(scored_tokens),
                                           .top_logprobs = logprobs}));
}

auto reader(SampledField field) {
  return [field](const SamplingPlan& plan) { return kernels::sampled_field(plan, field); };
}

void sample(const TensorView& logits, const SamplingPlan& plan) {
  if (plan.device.is_cuda()) {
    kernels::sample(logits, plan);
    return;
  }
  const GilRelease unlocked;
  kernels::sample(logits, plan);
}

void bind(Module& m) {
  HandleClass<SamplingPlan>(
      m, "SamplingPlan",
      "How each row of a batch of logits becomes a token. An executor's step has one. To make "
      "one, give logits of the right shape and device, and a config for each row; a row whose "
      "config is None reports on its entry of scored_tokens, or is passed over if there are none. "
      "The results are views on the device, which hold -1 or NaN until sample writes them.")
      .constructor(make_plan,
                   {"logits", "configs", arg("prompts", TokenLists{}), arg("outputs", TokenLists{}),
                    arg("end_ids", Tokens{}), arg("sample_indices", Tokens{}),
                    arg("scored_tokens", Tokens{}), arg("logprobs", std::nullopt)})
      .property("tokens", reader(SampledField::kToken), "int32 [rows]: each row's token.")
      .property("logprobs", reader(SampledField::kLogprob),
                "float32 [rows]: the token's logprob under the raw logits.")
      .property("ranks", reader(SampledField::kRank),
                "int32 [rows]: the token's rank among the raw logits, from 1.")
      .property("top_tokens", reader(SampledField::kTopTokens),
                "int32 [rows, logprobs]: the likeliest tokens, in order.")
      .property("top_logprobs", reader(SampledField::kTopLogprobs),
                "float32 [rows, logprobs]: the logprobs of top_tokens.");

  m.function("sample", sample,
             "Carries out the plan on logits, [rows, vocabulary], which stay unchanged.",
             {"logits", "plan"});
}

const Registration kRegistration("kernels", bind);

}  // namespace
}  // namespace twinllm::bindings
