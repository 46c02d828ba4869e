#include "executor/step_loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/spin.h"
#include "executor/step_limits.h"

namespace twinllm {
namespace {

/// A pull within one GPU ends in about this time, so an idle loop stays awake for it.
constexpr std::chrono::milliseconds kQuickPull{2};

}  // namespace

StepLoop::StepLoop(const ModelConfig& model, const ExecutorConfig& config,
                   const SharedTensor& kv_pool, const std::shared_ptr<KVCacheManager>& cache,
                   std::shared_ptr<CacheTransceiver> transceiver, Channels& channels)
    : channels_(channels),
      vocab_size_(model.vocab_size),
      depth_(config.overlap_depth.value_or(kv_pool.view.device.is_cuda() ? 2 : 1)),
      has_other_ranks_(config.world_config.is_tensor_parallel()),
      pool_shape_(describe_pool(model, kv_pool.view)),
      largest_(largest_step(config, cache->shape())),
      capacity_(std::make_shared<CapacityScheduler>(
          cache, config.scheduler_config.capacity_scheduler_policy)),
      micro_batch_(capacity_, largest_.num_tokens, config.scheduler_config.context_chunking_policy),
      jobs_(capacity_, std::move(transceiver)),
      pool_(kv_pool, cache->num_host_blocks()),
      buffers_(pool_shape_, vocab_size_, largest_, pool_.stream()),
      graphs_(largest_, config.pad_steps),
      flights_{Flight(kv_pool.view.device), Flight(kv_pool.view.device)} {
  publish_occupancy();
}

LoopExit StepLoop::run(Clock::time_point idle_deadline, Clock::time_point slice_end) {
  do {
    Orders orders = channels_.inbox.take();
    if (orders.stop) {
      return {};
    }
    if (jobs_.apply(std::move(orders))) {
      publish_occupancy();
      jobs_.report(channels_.outbox);
    }
    if (has_room_in_flight() && launch_next()) {
      if (open_step_) {
        return {.step = open_step_};
      }
    } else if (num_committed_ < num_planned_) {
      commit();
    } else if (!wait_for_work(std::min(idle_deadline, slice_end))) {
      return {.step = nullptr, .interrupted = slice_end < idle_deadline};
    }
  } while (Clock::now() < slice_end);
  return {.step = nullptr, .interrupted = true};
}

bool StepLoop::wait_for_work(Clock::time_point deadline) {
  const Clock::time_point due = jobs_.next_deadline();
  spin_until(std::min({deadline, due, pulls_started_at_ + kQuickPull}),
             [&] { return channels_.inbox.has_changed(); });
  return channels_.inbox.wait_until(std::min(deadline, due)) || due <= deadline;
}

bool StepLoop::has_room_in_flight() {
  const int64_t in_flight = num_planned_ - num_committed_;
  // A logits processor is shown all tokens so far, so its last one must be committed first.
  return in_flight == 0 || (in_flight < depth_ && !flight(num_planned_ - 1).rows.are_processed);
}

bool StepLoop::launch_next() {
  Flight& step = flight(num_planned_);
  step.batch = schedule();
  if (!step.batch) {
    return false;
  }
  const ScheduledBatch& batch = *step.batch;
  step.planned_at = Clock::now();
  pool_.copy_blocks(batch.copies);
  plan_rows(step);
  const StepBucket size = buffers_.analyze(batch, step.rows);
  const Graph graph = graphs_.choose(size);
  step.results = buffers_.write(graph.bucket);
  if (graph.handle != nullptr && buffers_.graph_can_sample() && !has_other_ranks_) {
    pool_.stream().launch_graph(graph.handle);
    pool_.stream().record(step.done);
  } else {
    open_step(graph);
    open_step_->rows_to_process = std::exchange(step.rows_to_process, {});
  }
  if (has_other_ranks_) {
    open_step_->description =
        StepDescription{graph.bucket, batch.copies, step.rows.tokens, buffers_.sequences()}
            .to_words();
  }
  step.stats.iter = num_planned_++;
  step.stats.num_gen_requests = batch.num_generation_requests;
  step.stats.num_context_requests =
      static_cast<int32_t>(batch.sequences.size()) - batch.num_generation_requests;
  step.stats.num_ctx_tokens = batch.num_tokens - batch.num_generation_requests;
  step.stats.num_paused_requests = std::exchange(num_paused_, 0);
  step.stats.used_graph = graph.handle != nullptr;
  return true;
}

void StepLoop::open_step(const Graph& graph) {
  if (graph.handle == nullptr) {
    buffers_.upload(graph.bucket, pool_.stream());
  }
  open_step_ = buffers_.view(graph.bucket);
  open_step_->has_graph = graph.handle != nullptr;
}

StepDescription StepLoop::read_description(std::span<const int32_t> words) const {
  StepDescription description = StepDescription::from_words(words);
  description.check(pool_shape_, capacity_->cache()->num_host_blocks(), largest_);
  return description;
}

std::shared_ptr<Step> StepLoop::replay(const StepDescription& description) {
  if (num_planned_ - num_committed_ == std::ssize(flights_)) {
    flight(num_committed_++).done.synchronize();
  }
  LogitRows& rows = flight(num_planned_++).rows;
  rows.tokens = description.logit_rows;
  pool_.copy_blocks(description.copies);
  const StepBucket size = buffers_.analyze(description.sequences, rows);
  StepBucket bucket = description.bucket;
  // With more KV heads than rank 0, this rank may find a prefix worth attending to jointly. Only
  // the number of tokens must be the same on all ranks.
  bucket.decode_only = bucket.decode_only && size.decode_only;
  buffers_.write(bucket);
  open_step(graphs_.find(bucket));
  return open_step_;
}

std::shared_ptr<ScheduledBatch> StepLoop::schedule() {
  num_paused_ += static_cast<int32_t>(capacity_->schedule().size());
  if (jobs_.start_pulls(pool_)) {
    if (pool_.stream().device().is_cuda()) {
      pulls_started_at_ = Clock::now();
    }
    publish_occupancy();
  }
  const auto scores_prompt = [](const RequestPtr& request) {
    const Sample& sample = Sample::of(request);
    return sample.context_remaining_length() > 0 && sample.index == 0 &&
           sample.job->has_prompt_to_plan();
  };
  if (can_chunk(capacity_->cache()->shape()) &&
      std::ranges::any_of(capacity_->running(), scores_prompt)) {
    return micro_batch_.schedule(kMaxScoredTokens);
  }
  return micro_batch_.schedule();
}

void StepLoop::plan_rows(Flight& step) const {
  step.rows.clear();
  step.row_sequences.clear();
  int32_t first_token = 0;
  int32_t index = 0;
  for (const ScheduledSequence& sequence : step.batch->sequences) {
    const Sample& sample = Sample::of(sequence.request);
    sample.job->plan(sequence, first_token, num_planned_, step.rows);
    step.row_sequences.resize(step.rows.tokens.size(), index++);
    first_token += sequence.num_tokens;
    if (sequence.samples && sample.job->processes_logits()) {
      const auto output = sample.tokens().subspan(sample.prompt_len());
      step.rows_to_process.push_back({.row = static_cast<int32_t>(step.rows.tokens.size()) - 1,
                                      .request_id = sample.request_id(),
                                      .sample = sample.index,
                                      .output_token_ids = {output.begin(), output.end()}});
    }
  }
  step.rows.are_processed = !step.rows_to_process.empty();
}

void StepLoop::require_open(const Step& step) const {
  require_state(&step == open_step_.get(),
                "this step is finished already, or did not come from this executor's next_step");
}

void StepLoop::require_no_open_step() const {
  require_state(!open_step_, "the last step is still open; call finish_step or fail first");
}

std::optional<TensorView> StepLoop::launch_graph() {
  require_state(open_step_->has_graph, "this step has no graph; run the model");
  const Graph graph = graphs_.find(open_step_->bucket);
  pool_.stream().launch_graph(graph.handle);
  return buffers_.graph_can_sample() ? std::nullopt : std::optional(graph.logits);
}

void StepLoop::finish_step() {
  pool_.stream().record(flight(num_planned_ - 1).done);
  open_step_.reset();
  buffers_.end_lease();
}

void StepLoop::drain() noexcept {
  try {
    for (int64_t iter = num_committed_; iter < num_planned_; ++iter) {
      flight(iter).done.synchronize();
    }
    if (open_step_) {
      pool_.stream().synchronize();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a faulted GPU runs nothing.
  }
}

void StepLoop::commit() {
  Flight& step = flight(num_committed_);
  step.done.synchronize();
  read_tokens(step);
  const RequestList released = micro_batch_.commit(tokens_);
  for (size_t row = 0; row < step.results.size(); ++row) {
    const ScheduledSequence& sequence = step.batch->sequences[step.row_sequences[row]];
    Sample& sample = Sample::of(sequence.request);
    if (step.rows.sampling[row].scored_token) {
      sample.job->add_prompt_score(step.results[row]);
    } else if (sequence.kept) {
      jobs_.add_token(sample, step.results[row]);
    }
  }
  for (const RequestPtr& sample : released) {
    jobs_.release(Sample::of(sample));
  }
  step.batch.reset();
  ++num_committed_;

  const Clock::time_point start = std::max(step.planned_at, committed_at_);
  committed_at_ = Clock::now();
  stats_ = step.stats;
  stats_.iter_latency_ms = std::chrono::duration<double, std::milli>(committed_at_ - start).count();
  stats_.num_completed_requests = static_cast<int32_t>(released.size());
  update_occupancy();
  // The statistics go first, so that whoever reads a response finds its step among them.
  channels_.stats.push(stats_);
  jobs_.report(channels_.outbox);
}

void StepLoop::read_tokens(const Flight& step) {
  tokens_.clear();
  for (size_t row = 0; row < step.results.size(); ++row) {
    const int32_t token = step.results[row].token;
    require_state(token >= 0 && token < vocab_size_, "no token was sampled in step ",
                  step.stats.iter,
                  "; call kernels.sample before finish_step, on the executor's stream");
    if (!step.rows.sampling[row].scored_token) {
      tokens_.push_back(token);
    }
  }
}

void StepLoop::update_occupancy() {
  stats_.num_active_requests = static_cast<int32_t>(capacity_->running().size());
  stats_.num_queued_requests = capacity_->num_waiting();
  stats_.kv_cache_stats = capacity_->cache()->stats();
}

void StepLoop::publish_occupancy() {
  update_occupancy();
  channels_.stats.set_current(stats_);
}

std::vector<StepBucket> StepLoop::graph_buckets() const {
  return pool_.stream().device().is_cuda() ? graphs_.largest_first() : std::vector<StepBucket>{};
}

Graph& StepLoop::graph_of(const StepBucket& bucket) {
  require_state(pool_.stream().device().is_cuda(), "graphs need a GPU");
  require_state(num_planned_ == 0, "graphs are captured before the first step");
  return graphs_.at(bucket);
}

std::shared_ptr<Step> StepLoop::capture_step(const StepBucket& bucket, StreamHandle stream) {
  graph_of(bucket);
  const runtime::CudaStream target(pool_.stream().device(), stream);
  if (target.is_capturing()) {
    // Nothing runs now, so the staging buffers keep their turn.
    buffers_.upload(bucket, target);
    return buffers_.view(bucket);
  }
  const ScheduledBatch no_sequences;
  const LogitRows no_rows;
  buffers_.analyze(no_sequences, no_rows);
  buffers_.write(bucket);
  buffers_.upload(bucket, target);
  target.synchronize();
  return buffers_.view(bucket);
}

void StepLoop::add_graph(const StepBucket& bucket, runtime::gpu::GraphHandle graph,
                         const TensorView& logits) {
  Graph& entry = graph_of(bucket);
  require(graph != nullptr, "the graph's handle is null");
  pool_.stream().upload_graph(graph);
  entry.handle = graph;
  entry.logits = logits;
  entry.logits.stream = pool_.stream().handle();
}

}  // namespace twinllm
