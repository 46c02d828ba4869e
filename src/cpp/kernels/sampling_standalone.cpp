#include "kernels/sampling_standalone.h"

#include <algorithm>
#include <cstddef>

#include "base/error.h"
#include "base/rounding.h"
#include "base/sampling_planner.h"
#include "runtime/buffer_manager.h"

namespace twinllm::kernels {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int64_t kResultWords = sizeof(SampledToken) / kWordBytes;
constexpr int64_t kAlignmentWords = 4;

void check_sizes(const TensorView& logits, const SamplingBatch& batch) {
  const int64_t rows = std::ssize(batch.configs);
  const TensorChecker check("SamplingPlan", logits.device);
  check.floating("logits", logits);
  check.input("logits", logits, logits.dtype, {rows, TensorChecker::kAny});
  const auto check_list = [&](const char* name, int64_t size) {
    require(size == 0 || size == rows, "SamplingPlan: ", name, " has ", size,
            " entries but there are ", rows, " rows");
  };
  check_list("prompts", std::ssize(batch.prompts));
  check_list("outputs", std::ssize(batch.outputs));
  check_list("sample_indices", std::ssize(batch.sample_indices));
  check_list("scored_tokens", std::ssize(batch.scored_tokens));
}

std::span<const int32_t> tokens_of(const char* name, const std::vector<std::vector<int32_t>>& lists,
                                   size_t row, int32_t vocab_size) {
  if (lists.empty()) {
    return {};
  }
  for (const int32_t token : lists[row]) {
    require(token >= 0 && token < vocab_size, "SamplingPlan: ", name, '[', row,
            "] holds the token id ", token, ", outside the vocabulary of ", vocab_size);
  }
  return lists[row];
}

SamplingState make_state(const SamplingConfig& config, const SamplingBatch& batch, size_t row,
                         int32_t vocab_size) {
  const int32_t sample = batch.sample_indices.empty() ? 0 : batch.sample_indices[row];
  require(sample >= 0 && sample < config.num_return_sequences, "SamplingPlan: sample_indices[", row,
          "] is ", sample, " but num_return_sequences is ", config.num_return_sequences);
  SamplingState state(config, vocab_size, tokens_of("prompts", batch.prompts, row, vocab_size),
                      share_tokens(batch.end_ids), sample);
  for (const int32_t token : tokens_of("outputs", batch.outputs, row, vocab_size)) {
    state.append(token);
  }
  return state;
}

std::vector<int32_t> plan_words(const SamplingPlanner& planner, const SamplingBatch& batch,
                                int32_t vocab_size) {
  std::vector<SamplingState> states;
  states.reserve(batch.configs.size());  // The rows point into it.
  std::vector<SamplingRow> rows(batch.configs.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    rows[row].top_logprobs = batch.top_logprobs;
    if (const auto& config = batch.configs[row]) {
      rows[row].state = &states.emplace_back(make_state(*config, batch, row, vocab_size));
    } else if (!batch.scored_tokens.empty()) {
      rows[row].scored_token = batch.scored_tokens[row];
    }
  }
  const auto num_rows = static_cast<int32_t>(rows.size());
  std::vector<int32_t> words(SamplingPlanner::num_words(rows, num_rows));
  planner.write(rows, num_rows, 0, words);
  return words;
}

TensorView result_column(const SamplingPlan& plan, size_t offset, DataType dtype) {
  TensorView view = TensorView::contiguous(reinterpret_cast<std::byte*>(plan.results) + offset,
                                           dtype, plan.device, {plan.num_rows});
  view.strides[0] = kResultWords;
  return view;
}

TensorView top_columns(const SamplingPlan& plan, size_t offset, DataType dtype) {
  TensorView view = result_column(plan, offsetof(SampledToken, top) + offset, dtype);
  view.ndim = 2;
  view.shape[1] = plan.standalone_top_logprobs;
  view.strides[1] = sizeof(TokenLogprob) / kWordBytes;
  return view;
}

TensorView field_view(const SamplingPlan& plan, SampledField field) {
  switch (field) {
    case SampledField::kToken:
      return result_column(plan, offsetof(SampledToken, token), DataType::kInt32);
    case SampledField::kLogprob:
      return result_column(plan, offsetof(SampledToken, logprob), DataType::kFloat);
    case SampledField::kRank:
      return result_column(plan, offsetof(SampledToken, rank), DataType::kInt32);
    case SampledField::kTopTokens:
      return top_columns(plan, offsetof(TokenLogprob, token), DataType::kInt32);
    default:
      return top_columns(plan, offsetof(TokenLogprob, logprob), DataType::kFloat);
  }
}

}  // namespace

SamplingPlan make_sampling_plan(const TensorView& logits, const SamplingBatch& batch) {
  check_sizes(logits, batch);
  const SamplingPlanner planner(logits.shape[1], /*max_seq_len=*/0);
  const auto num_rows = static_cast<int32_t>(logits.shape[0]);
  const auto vocab_size = static_cast<int32_t>(logits.shape[1]);
  const runtime::CudaStream stream(logits.device, logits.stream);
  require_state(!stream.is_capturing(),
                "SamplingPlan: a plan cannot be made while a graph is captured; make it before");

  // One buffer holds the words, the results and the workspace. As a float, -1 is NaN.
  std::vector<int32_t> words = plan_words(planner, batch, vocab_size);
  const int64_t first_result = round_up<int64_t>(std::ssize(words), kAlignmentWords);
  const int64_t used = round_up(first_result + num_rows * kResultWords, kAlignmentWords);
  words.resize(used, -1);
  const int64_t workspace_bytes = logits.device.is_cuda() ? planner.workspace_bytes(num_rows) : 0;
  const SharedTensor buffer = runtime::BufferManager(stream).on_device(
      {used + workspace_bytes / kWordBytes}, DataType::kInt32);
  auto* const memory = buffer.view.as<int32_t>();
  stream.copy(memory, words.data(), used * kWordBytes);
  stream.synchronize();

  SamplingPlan plan = planner.view(
      num_rows, logits.device,
      {.words = memory,
       .workspace = std::as_writable_bytes(std::span(memory + used, workspace_bytes / kWordBytes)),
       .results = reinterpret_cast<SampledToken*>(memory + first_result)});
  plan.standalone = true;
  plan.standalone_top_logprobs = std::clamp(batch.top_logprobs.value_or(0), 0, vocab_size);
  plan.owner = buffer.owner;
  plan.lease = buffer.owner;
  return plan;
}

SharedTensor sampled_field(const SamplingPlan& plan, SampledField field) {
  require_state(plan.standalone,
                "the results of a step's plan go to its executor; read them from the responses");
  return {field_view(plan, field), plan.owner};
}

}  // namespace twinllm::kernels
