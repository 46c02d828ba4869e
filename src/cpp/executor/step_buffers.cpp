#include "executor/step_buffers.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "base/rounding.h"
#include "runtime/buffer_manager.h"
#include "runtime/step_upload.h"

namespace twinllm {
namespace {

/// The room in the staging buffers for a step's penalty and bias lists. The worst case is a
/// hundred times this, too much to pin for good.
constexpr int64_t kMaxListWords = 1 << 20;
constexpr int kInputRun = 0;
constexpr int kSamplingRun = 1;

/// Where the parts of the input run start, in words. The input ids come first. The positions are
/// not the plan's own, since a model may write to its inputs.
struct InputLayout {
  explicit InputLayout(const StepBucket& bucket)
      : positions(round_up<int64_t>(bucket.num_tokens, runtime::kGroupWords)),
        logit_rows(2 * positions),
        attention(logit_rows + round_up<int64_t>(bucket.num_logit_rows, runtime::kGroupWords)) {}

  int64_t positions;
  int64_t logit_rows;
  int64_t attention;
};

std::span<std::byte> bytes_of(const SharedTensor& buffer) {
  return {buffer.view.as<std::byte>(), static_cast<size_t>(buffer.view.numel())};
}

}  // namespace

/// All that a step's tensors and plans point into. They keep it alive.
struct StepBuffers::Memory {
  runtime::StepUpload upload;
  /// A copy of the ids, positions and rows for a step with no graph. A model may keep its tensors
  /// and write to them later, when the plan of a smaller step lies where they were uploaded.
  SharedTensor model_inputs;
  SharedTensor attention_workspace;
  SharedTensor sampling_workspace;
  /// Pinned, with a half for each turn. The sampler writes to it directly.
  SharedTensor results;
  /// On the device: the sampling words of a step that a graph cannot sample.
  SharedTensor eager_sampling_words;
  /// Here and not in the buffers, so that a step that is running outlives a shutdown.
  std::shared_ptr<void> lease;
};

StepBuffers::StepBuffers(const AttentionShape& shape, int32_t vocab_size, const StepBucket& largest,
                         const runtime::CudaStream& stream)
    : stream_(stream),
      largest_(largest),
      attention_(shape),
      sampling_(vocab_size, shape.max_seq_len) {
  const int32_t num_rows = largest.num_logit_rows;
  const int64_t row_words = SamplingPlanner::num_words({}, num_rows);
  max_list_words_ =
      std::min(kMaxListWords, sampling_.max_words(num_rows, largest.num_sequences) - row_words);
  const int64_t input_words =
      InputLayout(largest).attention + attention_.max_words(largest.attention());
  const int64_t attention_bytes = attention_.workspace_bytes(largest.attention());
  const runtime::BufferManager manager(stream);
  memory_ = std::make_shared<Memory>(
      Memory{.upload = {manager, {input_words, row_words + max_list_words_}, largest.num_sequences},
             .model_inputs = manager.on_device({InputLayout(largest).attention}, DataType::kInt32),
             .attention_workspace = manager.on_device({attention_bytes}, DataType::kUint8),
             .sampling_workspace =
                 manager.on_device({sampling_.workspace_bytes(num_rows)}, DataType::kUint8),
             .results = manager.pinned({2, num_rows, sizeof(SampledToken)}, DataType::kUint8),
             .eager_sampling_words = {},
             .lease = {}});
}

StepBucket StepBuffers::analyze(const ScheduledBatch& batch, const LogitRows& rows) {
  batch_ = &batch;
  sequences_.clear();
  for (const ScheduledSequence& sequence : batch.sequences) {
    sequences_.push_back({.query_len = sequence.num_tokens,
                          .kv_len = sequence.position + sequence.num_tokens,
                          .blocks = sequence.request->blocks()});
  }
  return measure(rows);
}

StepBucket StepBuffers::analyze(std::span<const SequenceBlocks> sequences, const LogitRows& rows) {
  batch_ = nullptr;
  sequences_.assign(sequences.begin(), sequences.end());
  return measure(rows);
}

StepBucket StepBuffers::measure(const LogitRows& rows) {
  rows_ = &rows;
  graph_can_sample_ =
      !rows.are_processed && SamplingPlanner::num_words(rows.sampling, 0) <= max_list_words_;
  const Bucket size = attention_.analyze(sequences_);
  return {size.num_tokens, size.num_sequences, static_cast<int32_t>(rows.tokens.size()),
          size.decode_only};
}

std::span<const SampledToken> StepBuffers::write(const StepBucket& bucket) {
  end_lease();
  inputs_are_copied_ = false;
  runtime::StepUpload& upload = memory_->upload;
  const int32_t first_result = upload.turn() * largest_.num_logit_rows;
  upload.seal(
      {write_inputs(bucket, upload.staging(kInputRun)), write_sampling(bucket, first_result)});
  const std::span results(memory_->results.view.as<SampledToken>() + first_result,
                          rows_->tokens.size());
  for (SampledToken& result : results) {
    result.token = -1;
  }
  return results;
}

void StepBuffers::write_ids(int32_t* ids) const {
  for (const ScheduledSequence& sequence : batch_->sequences) {
    const LlmRequest& request = *sequence.request;
    if (sequence.position < request.num_tokens()) {
      std::ranges::copy(request.tokens().subspan(sequence.position, sequence.num_tokens), ids);
    } else {
      *ids = runtime::token_in_flight(request.seq_slot());
    }
    ids += sequence.num_tokens;
  }
}

int64_t StepBuffers::write_inputs(const StepBucket& bucket, std::span<int32_t> words) {
  const InputLayout layout(bucket);
  std::ranges::fill(words.first(layout.attention), 0);
  if (batch_ != nullptr) {
    write_ids(words.data());
  }
  int32_t* positions = words.data() + layout.positions;
  for (const SequenceBlocks& sequence : sequences_) {
    std::iota(positions, positions + sequence.query_len, sequence.kv_len - sequence.query_len);
    positions += sequence.query_len;
  }
  std::ranges::copy(rows_->tokens, words.data() + layout.logit_rows);
  return layout.attention + attention_.write(bucket.attention(), words.subspan(layout.attention));
}

int64_t StepBuffers::write_sampling(const StepBucket& bucket, int32_t first_result) {
  const int32_t num_rows = bucket.num_logit_rows;
  const std::span<int32_t> staging = memory_->upload.staging(kSamplingRun);
  if (graph_can_sample_) {
    return sampling_.write(rows_->sampling, num_rows, first_result, staging);
  }
  std::vector<int32_t> words(SamplingPlanner::num_words(rows_->sampling, num_rows));
  sampling_.write(rows_->sampling, num_rows, first_result, words);
  SharedTensor& buffer = memory_->eager_sampling_words;
  if (buffer.view.shape[0] < std::ssize(words)) {
    stream_.synchronize();
    buffer = runtime::BufferManager(stream_).on_device({2 * std::ssize(words)}, DataType::kInt32);
  }
  // A copy from pageable memory has read its source by the time it returns.
  stream_.copy(buffer.view.data, words.data(), words.size() * sizeof(int32_t));
  return sampling_.write({}, num_rows, first_result, staging);
}

void StepBuffers::upload(const StepBucket& bucket, const runtime::CudaStream& stream) {
  const InputLayout layout(bucket);
  memory_->upload.launch(stream, layout.positions);
  inputs_are_copied_ = !stream.is_capturing();
  if (inputs_are_copied_) {
    stream.copy(memory_->model_inputs.view.data, memory_->upload.words(kInputRun),
                layout.attention * sizeof(int32_t));
  }
}

std::shared_ptr<Step> StepBuffers::view(const StepBucket& bucket) {
  end_lease();
  Memory& memory = *memory_;
  const Device device = stream_.device();
  const InputLayout layout(bucket);
  int32_t* const words = memory.upload.words(kInputRun);
  int32_t* const inputs = inputs_are_copied_ ? memory.model_inputs.view.as<int32_t>() : words;
  const auto tensor = [&](int64_t offset, int32_t size) {
    TensorView view = TensorView::contiguous(inputs + offset, DataType::kInt32, device, {size});
    view.stream = stream_.handle();
    return SharedTensor{view, memory_};
  };
  const SamplingMemory sampling{.words = graph_can_sample_
                                             ? memory.upload.words(kSamplingRun)
                                             : memory.eager_sampling_words.view.as<int32_t>(),
                                .workspace = bytes_of(memory.sampling_workspace),
                                .last_tokens = memory.upload.last_tokens(),
                                .results = memory.results.view.as<SampledToken>()};
  auto step = std::make_shared<Step>(
      Step{.bucket = bucket,
           .input_ids = tensor(0, bucket.num_tokens),
           .positions = tensor(layout.positions, bucket.num_tokens),
           .logit_rows = tensor(layout.logit_rows, bucket.num_logit_rows),
           .attention = attention_.view(bucket.attention(), device, words + layout.attention,
                                        bytes_of(memory.attention_workspace)),
           .sampling = sampling_.view(bucket.num_logit_rows, device, sampling),
           .rows_to_process = {},
           .description = {}});
  memory.lease = std::make_shared<char>();
  step->attention.owner = step->sampling.owner = memory_;
  step->attention.lease = step->sampling.lease = memory.lease;
  return step;
}

void StepBuffers::end_lease() {
  const std::weak_ptr<void> lease = std::exchange(memory_->lease, nullptr);
  while (!lease.expired()) {
    std::this_thread::yield();
  }
}

}  // namespace twinllm
