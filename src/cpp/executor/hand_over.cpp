#include "executor/hand_over.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "executor/job.h"

namespace twinllm {
namespace {

void check_first_tokens(const Request& request, const ContextPhaseParams& params,
                        int32_t vocab_size) {
  const int32_t num_samples = request.sampling_config.num_return_sequences;
  require(std::ssize(params.first_gen_tokens) == num_samples, "the prompt was prefilled for ",
          params.first_gen_tokens.size(), " samples, but this request asks for ", num_samples);
  check_token_ids("first_gen_tokens", params.first_gen_tokens, vocab_size);
  const OutputConfig& output = request.output_config;
  require(!output.return_prompt_log_probs,
          "a request with a ticket does not compute its prompt; ask the prefill for its logprobs");
  if (!output.return_log_probs) {
    return;
  }
  const int32_t num_top = std::min(output.top_log_probs, vocab_size);
  const auto fits = [&](const TokenLogProbs& entry) {
    return std::ssize(entry.top_token_ids) == num_top && std::ssize(entry.top_log_probs) == num_top;
  };
  require(std::ssize(params.first_log_probs) == num_samples &&
              std::ranges::all_of(params.first_log_probs, fits),
          "the first token came without these logprobs; ask the prefill for the same");
  for (const TokenLogProbs& entry : params.first_log_probs) {
    check_token_ids("first_log_probs", entry.top_token_ids, vocab_size);
  }
}

}  // namespace

std::string describe_layout(const ModelConfig& model, const KvCacheShape& cache) {
  return concat(model.num_layers, " layers of ", model.num_kv_heads, " x ", model.head_size, ' ',
                model.data_type, " in blocks of ", cache.tokens_per_block, " tokens");
}

std::optional<CachePull> check_hand_over(const Request& request, int32_t vocab_size,
                                         const KvCacheShape& cache,
                                         const CacheTransceiver* transceiver) {
  const std::optional<ContextPhaseParams>& params = request.context_phase_params;
  require(params.has_value() == (request.request_type == RequestType::kGenerationOnly),
          "a GENERATION_ONLY request, and no other, takes context_phase_params");
  if (request.request_type == RequestType::kContextAndGeneration) {
    return std::nullopt;
  }
  require(transceiver != nullptr,
          "a hand-over needs an executor with a cache_transceiver (an LLM with kv_transfer)");
  if (!params) {
    require(transceiver->can_send(),
            "this engine only receives: its transceiver has no address (its role is decode)");
    return std::nullopt;
  }
  Ticket ticket = transceiver->read_ticket(params->ticket);
  require(ticket.prompt == request.input_token_ids, "the ticket is for another prompt");
  require(ticket.cache_salt.empty() || !request.cache_salt.value_or("").empty(),
          "the prompt was prefilled under a cache_salt, and would be shared with all without one");
  require(std::ssize(ticket.blocks) ==
              ceil_div<int64_t>(std::ssize(ticket.prompt), cache.tokens_per_block),
          "the ticket is damaged: it names ", ticket.blocks.size(), " blocks for ",
          ticket.prompt.size(), " tokens");
  check_first_tokens(request, *params, vocab_size);
  return CachePull{.address = std::move(ticket.address),
                   .ticket = params->ticket,
                   .source_blocks = std::move(ticket.blocks)};
}

HandOver::HandOver(std::shared_ptr<CacheTransceiver> transceiver,
                   std::shared_ptr<CapacityScheduler> capacity)
    : transceiver_(std::move(transceiver)), capacity_(std::move(capacity)) {}

bool HandOver::start_pulls(KvPool& pool) {
  const RequestList admitted = capacity_->take_new_pulls();
  if (admitted.empty()) {
    return false;
  }
  KVCacheManager& cache = *capacity_->cache();
  // The new blocks may have been evicted for this, with their contents still to be copied out.
  pool.copy_blocks(cache.take_copies());
  const CacheTransceiver::Fence fence = pool.fence();
  for (const RequestPtr& request : admitted) {
    Job& job = *Sample::of(request).job;
    CachePull pull = *job.take_pull();
    std::vector<int32_t>& sources = pull.source_blocks;
    const int32_t num_found = request->position() / cache.shape().tokens_per_block;
    const auto missing = request->blocks().first(sources.size()).subspan(num_found);
    sources.erase(sources.begin(), sources.begin() + num_found);
    pull.destination_blocks.assign(missing.begin(), missing.end());
    job.metrics().kv_cache_size = std::ssize(missing) * cache.shape().bytes_per_block;
    transceiver_->add_pull(std::move(pull), fence);
    if (missing.empty()) {
      capacity_->end_pull(request, true);
    }
  }
  return true;
}

void HandOver::end_holds(const std::vector<uint64_t>& request_ids) {
  for (const uint64_t id : request_ids) {
    capacity_->cache()->release_kept_blocks(*held_.extract(id).mapped());
  }
}

void HandOver::release(const Sample& sample) {
  Job& job = *sample.job;
  if (job.is_done()) {
    if (std::optional<CachePull> unused = job.take_pull()) {
      hand_back(std::move(*unused));
    }
  }
  if (!sample.keeps_blocks()) {
    return;
  }
  // An earlier sample's blocks are not kept, since the later ones may need the room.
  const RequestPtr& request = job.samples()[sample.index];
  const auto has_token = [](const RequestPtr& other) { return other->num_generated_tokens() > 0; };
  if (job.is_done() && std::ranges::all_of(job.samples(), has_token)) {
    held_.emplace(job.id(), request);
    job.set_ticket(transceiver_->issue_ticket(sample));
  } else {
    capacity_->cache()->release_kept_blocks(*request);
  }
}

void HandOver::hand_back(CachePull pull) {
  pull.source_blocks.clear();
  transceiver_->add_pull(std::move(pull), nullptr);
}

}  // namespace twinllm
