#include "executor/step.h"

#include <algorithm>

#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

template <auto Member>
auto current(const Step& self) {
  self.require_current();
  return self.*Member;
}

SharedTensor description(const Step& self) {
  auto words = std::make_shared<std::vector<int32_t>>(self.description);
  return {TensorView::contiguous(words->data(), DataType::kInt32, {}, {std::ssize(*words)}), words};
}

std::vector<int32_t> output_since(const LogitsRow& self, int32_t start) {
  const std::vector<int32_t>& ids = self.output_token_ids;
  const auto size = static_cast<int32_t>(ids.size());
  return {ids.begin() + std::clamp(start < 0 ? size + start : start, 0, size), ids.end()};
}

void bind(Module& m) {
  ValueClass<StepBucket>(m, "StepBucket", "The size of a step, padding included.")
      .field("num_tokens", &StepBucket::num_tokens, "The length of `input_ids`.")
      .field("num_sequences", &StepBucket::num_sequences, "The sequences that they belong to.")
      .field("num_logit_rows", &StepBucket::num_logit_rows, "The length of `logit_rows`.")
      .field("decode_only", &StepBucket::decode_only,
             "Every sequence has one new token and no prefix is attended to jointly.");

  ValueClass<LogitsRow>(m, "LogitsRow", "A row of logits whose request has `processes_logits`.")
      .field("row", &LogitsRow::row, "Its index in the step's logits.")
      .field("request_id", &LogitsRow::request_id, "The request.")
      .field("sample", &LogitsRow::sample, "Which of the request's samples, from 0.")
      .field("output_token_ids", &LogitsRow::output_token_ids, "The sample's output so far.")
      .method("output_since", output_since,
              "`output_token_ids[start:]`, at the cost of those tokens alone.", {"start"});

  HandleClass<Step>(m, "Step", "The inputs of one forward pass. They are valid until finish_step.")
      .property("bucket", &Step::bucket, "The step's size.")
      .property("input_ids", current<&Step::input_ids>,
                "int32: the new tokens of each sequence, one after another.")
      .property("positions", current<&Step::positions>,
                "int32: each token's position in its sequence.")
      .property("logit_rows", current<&Step::logit_rows>,
                "int32: the tokens whose logits are needed. There may be none.")
      .property("attention", current<&Step::attention>, "The plan for the attention kernels.")
      .property("sampling", current<&Step::sampling>, "The plan for kernels.sample.")
      .property("rows_to_process", &Step::rows_to_process,
                "The rows of logits to edit in place before sampling.")
      .property("description", description,
                "int32 on the host: on rank 0 of several, what the others give to replay_step.")
      .property("has_graph", &Step::has_graph,
                "Only under `LLM`: a captured graph takes the place of the model.");
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
