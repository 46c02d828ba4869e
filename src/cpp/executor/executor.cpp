#include "executor/executor.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "executor/step_limits.h"
#include "executor/step_loop.h"
#include "kv_cache/events.h"

namespace twinllm {

struct Executor::State {
  State(const ModelConfig& model, const ExecutorConfig& config, const SharedTensor& kv_pool,
        std::shared_ptr<CacheTransceiver> given_transceiver)
      : vocab_size(model.vocab_size),
        rank(config.world_config.rank),
        is_on_gpu(kv_pool.view.device.is_cuda()),
        cache(std::make_shared<KVCacheManager>(cache_shape(model, config, kv_pool.view),
                                               config.kv_cache_config)),
        transceiver(std::move(given_transceiver)),
        channels(config.iter_stats_max_iterations),
        loop(std::make_unique<StepLoop>(model, config, kv_pool, cache, transceiver, channels)) {
    if (transceiver) {
      require(!config.world_config.is_tensor_parallel(),
              "a hand-over moves one rank's cache, so it cannot be used with tensor parallelism");
      require(model.kv_cache_type != KVCacheType::kDisabled,
              "the KV cache is disabled, so there is nothing to hand over");
      transceiver->attach(describe_layout(model, cache->shape()),
                          [this] { channels.inbox.wake(); });
    }
  }

  /// Takes the loop for this thread. The result holds no lock if the executor has stopped.
  std::unique_lock<std::mutex> borrow_loop() {
    std::unique_lock lock(loop_mutex, std::try_to_lock);
    if (channels.outbox.is_closed()) {
      return {};
    }
    require_state(lock.owns_lock(), "another thread is running this executor's steps");
    return lock;
  }

  /// As `borrow_loop`, but throws the cause if the executor has stopped.
  std::unique_lock<std::mutex> require_loop() {
    std::unique_lock lock = borrow_loop();
    channels.outbox.require_running();
    return lock;
  }

  void require_scheduling_rank() const {
    require_state(rank == 0, "rank ", rank, " only replays steps; requests go to rank 0");
  }

  /// A request may end at any moment, so only an id that was never given out is a mistake.
  void require_issued(uint64_t id) const {
    channels.outbox.require_running();
    require(id >= 1 && id < next_id, "request ", id,
            " is unknown: this executor has not given out that id");
  }

  int32_t vocab_size;
  int32_t rank;
  bool is_on_gpu;
  /// Outside the loop, only its thread-safe methods are called.
  std::shared_ptr<KVCacheManager> cache;
  /// May be null.
  std::shared_ptr<CacheTransceiver> transceiver;
  Channels channels;
  std::atomic<uint64_t> next_id = 1;
  std::mutex loop_mutex;
  /// Null once the executor has stopped.
  std::unique_ptr<StepLoop> loop;
};

Executor::Executor(const ModelConfig& model, const ExecutorConfig& config,
                   const SharedTensor& kv_pool, std::shared_ptr<CacheTransceiver> transceiver)
    : process_(getpid()),
      state_(std::make_unique<State>(model, config, kv_pool, std::move(transceiver))) {}

Executor::~Executor() {
  shutdown();
  if (is_forked()) {
    // The parent's threads may have held its locks or waited on its conditions, and destroying
    // those would hang the child.
    [[maybe_unused]] const State* const abandoned = state_.release();
  }
}

bool Executor::is_forked() const {
  return getpid() != process_;
}

Executor::State& Executor::state() const {
  require_state(!is_forked(), "this executor belongs to process ", process_,
                " and cannot be used after a fork; create one in this process");
  return *state_;
}

std::vector<uint64_t> Executor::enqueue_requests(std::span<const Request* const> requests) {
  State& self = state();
  self.require_scheduling_rank();
  self.channels.outbox.require_running();
  const auto has_ticket = [](const Request* one) { return one->context_phase_params.has_value(); };
  if (self.transceiver && self.is_on_gpu && std::ranges::any_of(requests, has_ticket)) {
    self.transceiver->expect_pull();
  }
  std::vector<uint64_t> ids;
  std::vector<std::unique_ptr<Job>> jobs;
  for (const Request* request : requests) {
    ids.push_back(self.next_id++);
    try {
      jobs.push_back(std::make_unique<Job>(ids.back(), *request, self.vocab_size, *self.cache,
                                           self.transceiver.get()));
    } catch (const std::invalid_argument& error) {
      twinllm::fail<std::invalid_argument>("prompt ", jobs.size(), ": ", error.what());
    }
  }
  for (const std::unique_ptr<Job>& job : jobs) {
    self.channels.outbox.open(job->id(), static_cast<int32_t>(job->samples().size()));
  }
  self.channels.inbox.add(std::move(jobs));
  return ids;
}

bool Executor::can_enqueue_requests() const {
  return !is_forked() && state_->rank == 0 && !state_->channels.outbox.is_closed();
}

void Executor::cancel_request(uint64_t id, std::optional<int32_t> sample, bool discard) {
  state().require_issued(id);
  Channels& channels = state_->channels;
  require(!sample || !discard, "discard drops a whole request, so it takes no sample");
  const std::optional<int32_t> num_samples = channels.outbox.num_samples(id);
  if (!num_samples) {
    return;
  }
  const int32_t index = sample.value_or(0);
  require(index >= 0 && index < *num_samples, "request ", id, " has ", *num_samples,
          " samples, so there is no sample ", index);
  if (discard) {
    channels.outbox.discard(id);
  }
  channels.inbox.cancel({id, sample});
}

std::vector<Response> Executor::await_responses(WantedIds ids, std::chrono::nanoseconds timeout) {
  return state().channels.outbox.take(ids, timeout);
}

int64_t Executor::get_num_responses_ready(std::optional<uint64_t> id) const {
  if (id) {
    state().require_issued(*id);
  }
  return state().channels.outbox.num_ready(id);
}

std::vector<IterationStats> Executor::get_latest_iteration_stats() {
  state().channels.outbox.require_running();
  return state_->channels.stats.take();
}

IterationStats Executor::get_current_stats() const {
  state().channels.outbox.require_running();
  return state_->channels.stats.current();
}

std::shared_ptr<KVCacheEventManager> Executor::get_kv_cache_event_manager() const {
  state().channels.outbox.require_running();
  return state_->cache->event_manager();
}

std::shared_ptr<CacheTransceiver> Executor::get_cache_transceiver() const {
  state().channels.outbox.require_running();
  return state_->transceiver;
}

/// An error in the middle of a step leaves the loop in no known state, so it ends the executor.
template <typename Action>
void Executor::fail_on_error(std::unique_lock<std::mutex>& lock, const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    state_->channels.outbox.close(concat("the executor failed: ", error.what()));
    lock.unlock();
    shutdown();
    throw;
  }
}

LoopExit Executor::next_step(Clock::time_point idle_deadline, std::chrono::nanoseconds slice) {
  State& self = state();
  self.require_scheduling_rank();
  LoopExit exit;
  if (std::unique_lock lock = self.borrow_loop()) {
    self.loop->require_no_open_step();
    fail_on_error(lock, [&] { exit = self.loop->run(idle_deadline, Clock::now() + slice); });
  }
  if (self.channels.outbox.is_closed()) {
    shutdown();  // The caller may free its graphs next, so the device must be done with them.
    return {};
  }
  return exit;
}

std::shared_ptr<Step> Executor::replay_step(std::span<const int32_t> description) {
  State& self = state();
  require_state(self.rank != 0, "rank 0 schedules its own steps; call next_step");
  std::unique_lock lock = self.require_loop();
  self.loop->require_no_open_step();
  const StepDescription checked = self.loop->read_description(description);
  std::shared_ptr<Step> step;
  fail_on_error(lock, [&] { step = self.loop->replay(checked); });
  return step;
}

std::optional<TensorView> Executor::launch_graph(const Step& step) {
  State& self = state();
  std::optional<TensorView> logits;
  if (std::unique_lock lock = self.borrow_loop()) {
    self.loop->require_open(step);
    fail_on_error(lock, [&] { logits = self.loop->launch_graph(); });
  }
  return logits;
}

void Executor::finish_step(const Step& step) {
  State& self = state();
  if (std::unique_lock lock = self.borrow_loop()) {
    self.loop->require_open(step);
    fail_on_error(lock, [&] { self.loop->finish_step(); });
  }
}

int32_t Executor::max_logit_rows() {
  const std::unique_lock lock = state().require_loop();
  return state_->loop->max_logit_rows();
}

std::vector<StepBucket> Executor::graph_buckets() {
  const std::unique_lock lock = state().require_loop();
  return state_->loop->graph_buckets();
}

std::shared_ptr<Step> Executor::capture_step(const StepBucket& bucket, StreamHandle stream) {
  const std::unique_lock lock = state().require_loop();
  return state_->loop->capture_step(bucket, stream);
}

void Executor::add_graph(const StepBucket& bucket, void* graph, const TensorView& logits) {
  const std::unique_lock lock = state().require_loop();
  state_->loop->add_graph(bucket, graph, logits);
}

void Executor::shutdown() {
  stop("the executor has been shut down");
}

void Executor::fail(const std::string& message) {
  stop("the executor failed: " + message);
}

void Executor::stop(const std::string& cause) {
  if (is_forked()) {
    return;
  }
  State& self = *state_;
  self.channels.outbox.close(cause);
  self.channels.inbox.stop();
  if (self.transceiver) {
    self.transceiver->detach();
  }
  if (const auto& events = self.cache->event_manager()) {
    events->close();
  }
  // Declared before the lock: letting go of the pool may wait for its owner's interpreter.
  std::unique_ptr<StepLoop> loop;
  const std::scoped_lock lock(self.loop_mutex);
  loop = std::move(self.loop);
  if (loop) {
    loop->drain();
  }
  self.channels.inbox.take();
}

}  // namespace twinllm
