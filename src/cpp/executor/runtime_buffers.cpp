#include "executor/runtime_buffers.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "executor/executor_config.h"
#include "executor/request.h"

namespace twinllm {
namespace {

StepBuffers make_buffers(const ModelConfig& model, const TensorView& kv_pool,
                         const KvCacheShape& cache, int32_t max_num_tokens) {
  const AttentionShape pool = describe_pool(model, kv_pool);
  require(cache.tokens_per_block == pool.block_size && cache.num_blocks <= pool.num_blocks,
          "the cache has ", cache.num_blocks, " blocks of ", cache.tokens_per_block,
          " tokens but kv_pool has ", pool.num_blocks, " of ", pool.block_size);
  require(cache.max_seq_len <= model.max_seq_len, "the cache's max_seq_len of ", cache.max_seq_len,
          " is above the model's ", model.max_seq_len);
  require(max_num_tokens >= 1 && max_num_tokens <= kMaxNumTokens,
          "max_num_tokens must be from 1 to ", kMaxNumTokens, ", got ", max_num_tokens);
  const int32_t sequences = std::min(cache.max_num_sequences, max_num_tokens);
  return {pool,
          model.vocab_size,
          {max_num_tokens, sequences, sequences, false},
          runtime::CudaStream(kv_pool.device, kv_pool.stream)};
}

}  // namespace

RuntimeBuffers::RuntimeBuffers(const ModelConfig& model, const SharedTensor& kv_pool,
                               std::shared_ptr<KVCacheManager> cache, int32_t max_num_tokens)
    : cache_(std::move(cache)),
      vocab_size_(model.vocab_size),
      max_num_tokens_(max_num_tokens),
      buffers_(make_buffers(model, kv_pool.view, cache_->shape(), max_num_tokens)),
      pool_(kv_pool, cache_->num_host_blocks()) {}

void RuntimeBuffers::prepare(ScheduledBatch& batch) {
  check(batch);
  rows_.clear();
  int32_t end = 0;
  for (const ScheduledSequence& sequence : batch.sequences) {
    end += sequence.num_tokens;
    if (sequence.samples) {
      rows_.add(end - 1, {});
    }
  }
  // A commit need not mean that the device is done, as when the caller made up the tokens.
  pool_.stream().synchronize();
  pool_.copy_blocks(batch.copies);
  batch.prepared = true;
  const StepBucket bucket = buffers_.analyze(batch, rows_);
  buffers_.write(bucket);
  buffers_.upload(bucket, pool_.stream());
  step_ = buffers_.view(bucket);
}

void RuntimeBuffers::check(const ScheduledBatch& batch) const {
  require_state(!batch.committed, "this batch is committed already");
  require(batch.num_tokens <= max_num_tokens_, "the batch has ", batch.num_tokens,
          " tokens but the buffers hold ", max_num_tokens_, "; raise their max_num_tokens");
  for (const ScheduledSequence& sequence : batch.sequences) {
    const LlmRequest& request = *sequence.request;
    cache_->require_sequence(request);
    require_state(sequence.position < request.num_tokens(), "the next token of request ",
                  request.request_id(), " is not known yet; commit the step before this one");
    check_token_ids("a request", request.tokens().subspan(sequence.position, sequence.num_tokens),
                    vocab_size_);
  }
  require_state(!batch.prepared, "this batch is prepared already");
  const auto previous = batch.previous.lock();
  require_state(!previous || previous->prepared || previous->committed,
                "the batch planned before this one is not prepared; prepare them in order");
}

void RuntimeBuffers::copy_blocks() {
  pool_.stream().synchronize();
  pool_.copy_blocks(cache_->take_copies());
}

const Step& RuntimeBuffers::step() const {
  require_state(step_ != nullptr, "no batch has been prepared yet");
  return *step_;
}

}  // namespace twinllm
