#include <algorithm>

#include "batch_manager/capacity_scheduler.h"
#include "batch_manager/micro_batch_scheduler.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

std::vector<int32_t> input_tokens(const ScheduledSequence& sequence) {
  const auto known = sequence.request->tokens();
  const auto end = std::min<size_t>(sequence.position + sequence.num_tokens, known.size());
  const auto tokens = known.first(end).subspan(std::min<size_t>(sequence.position, end));
  return {tokens.begin(), tokens.end()};
}

std::vector<std::shared_ptr<ScheduledSequence>> sequences_of(
    const std::shared_ptr<ScheduledBatch>& batch) {
  std::vector<std::shared_ptr<ScheduledSequence>> sequences;
  sequences.reserve(batch->sequences.size());
  for (ScheduledSequence& sequence : batch->sequences) {
    sequences.emplace_back(batch, &sequence);
  }
  return sequences;
}

void bind_batch(Module& m) {
  HandleClass<ScheduledSequence>(m, "ScheduledSequence", "One request's share of a step.")
      .property("request", &ScheduledSequence::request, "The request.")
      .property("position", &ScheduledSequence::position, "The position of its first token.")
      .property("num_tokens", &ScheduledSequence::num_tokens, "How many tokens it computes.")
      .property("input_tokens", input_tokens,
                "Those tokens. Empty while its token is the sample of a step in flight.")
      .property("samples", &ScheduledSequence::samples,
                "Whether the step samples a token from its last position.")
      .property("starts", &ScheduledSequence::starts,
                "Whether it is the request's first step in its slot, new or after a pause.")
      .property("kept", &ScheduledSequence::kept,
                "Whether the commit appended its token: not if the request had already ended.");
  HandleClass<ScheduledBatch>(m, "ScheduledBatch", "The plan of one step.")
      .property("sequences", sequences_of, "Generating requests first, then chunks of prompts.")
      .property("num_generation_requests", &ScheduledBatch::num_generation_requests,
                "How many of the sequences are generating.")
      .property("num_tokens", &ScheduledBatch::num_tokens, "The tokens of all sequences.")
      .property("num_samples", &ScheduledBatch::num_samples, "How many sequences sample.")
      .property("copies", &ScheduledBatch::copies, "The block copies due before the step.");
}

void bind_capacity_scheduler(Module& m) {
  HandleClass<CapacityScheduler>(m, "CapacityScheduler",
                                 "Keeps the waiting queue, and decides who holds KV blocks.")
      .constructor(
          [](std::shared_ptr<KVCacheManager> cache, CapacitySchedulerPolicy policy) {
            return std::make_shared<CapacityScheduler>(std::move(cache), policy);
          },
          {"kv_cache_manager",
           arg("capacity_scheduler_policy", SchedulerConfig{}.capacity_scheduler_policy)})
      .property(
          "running",
          [](const CapacityScheduler& scheduler) {
            return RequestList(scheduler.running().begin(), scheduler.running().end());
          },
          "The requests that hold blocks, in the order in which they started.")
      .property("num_waiting", &CapacityScheduler::num_waiting, "The new and paused requests.")
      .property("has_requests", &CapacityScheduler::has_requests,
                "Whether any request waits or runs.")
      .method("add_request", &CapacityScheduler::add_request,
              "Queues a request. Raises ValueError if its prompt could never run.", {"request"})
      .method("finish_request", &CapacityScheduler::finish_request,
              "Ends a request, unless it has ended. Returns whether this call released it; with a "
              "step in flight, the commit of that step does.",
              {"request", arg("reason", FinishReason::kCancelled)})
      .method("schedule", &CapacityScheduler::schedule,
              "Gives generating requests room for a token and admits waiting ones. Returns the "
              "requests that it paused.");
}

void bind_micro_batch_scheduler(Module& m) {
  HandleClass<MicroBatchScheduler>(
      m, "MicroBatchScheduler",
      "Shares each step's tokens among a CapacityScheduler's running requests.")
      .constructor(
          [](std::shared_ptr<CapacityScheduler> capacity, int32_t max_num_tokens,
             ContextChunkingPolicy policy) {
            return std::make_shared<MicroBatchScheduler>(std::move(capacity), max_num_tokens,
                                                         policy);
          },
          {"capacity_scheduler", "max_num_tokens",
           arg("context_chunking_policy", SchedulerConfig{}.context_chunking_policy)})
      .property("num_steps_in_flight", &MicroBatchScheduler::num_steps_in_flight,
                "The steps that are planned and not committed.")
      .method(
          "schedule",
          [](MicroBatchScheduler& scheduler) {
            auto batch = scheduler.schedule();
            return batch ? std::optional(std::move(batch)) : std::nullopt;
          },
          "Plans a step, which the caller must run. None if nothing can run before a commit or a "
          "new request.")
      .method(
          "commit",
          [](MicroBatchScheduler& scheduler, const std::vector<int32_t>& tokens) {
            return scheduler.commit(tokens);
          },
          "Ends the oldest step in flight, with a token for each of its sequences that samples. "
          "Returns the requests that are now complete and released.",
          {"tokens"});
}

void bind(Module& m) {
  bind_batch(m);
  bind_capacity_scheduler(m);
  bind_micro_batch_scheduler(m);
}

const Registration kRegistration("batch_manager", bind);

}  // namespace
}  // namespace twinllm::bindings
