#include "executor/executor.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "batch_manager/cache_transceiver.h"
#include "bindings_common/api.h"
#include "kv_cache/events.h"

namespace twinllm::bindings {
namespace {

using std::chrono::nanoseconds;
using Timeout = std::optional<nanoseconds>;
using RequestIds = std::variant<std::vector<uint64_t>, uint64_t>;

std::vector<uint64_t> sorted_ids(const RequestIds& ids) {
  if (const uint64_t* id = std::get_if<uint64_t>(&ids)) {
    return {*id};
  }
  auto list = std::get<std::vector<uint64_t>>(ids);
  std::ranges::sort(list);
  return list;
}

std::vector<Response> await_responses(Executor& self, const std::optional<RequestIds>& ids,
                                      Timeout timeout) {
  const std::vector<uint64_t> list = ids ? sorted_ids(*ids) : std::vector<uint64_t>();
  const WantedIds wanted = ids ? WantedIds(list) : std::nullopt;
  std::vector<Response> responses;
  wait_interruptibly(timeout, [&](nanoseconds slice) {
    responses = self.await_responses(wanted, slice);
    return !responses.empty() || (wanted && wanted->empty());
  });
  return responses;
}

std::optional<std::shared_ptr<Step>> next_step(Executor& self, Timeout timeout) {
  const auto idle_deadline = std::chrono::steady_clock::now() + timeout.value_or(kForever);
  // Only the main thread handles signals. Any other would leave the GPU idle while it waited for
  // the GIL between slices, and for nothing.
  const bool handles_signals = gettid() == getpid();
  LoopExit exit;
  wait_interruptibly(std::nullopt, [&](nanoseconds slice) {
    exit = self.next_step(idle_deadline, handles_signals ? slice : kForever);
    return !exit.interrupted;
  });
  return exit.step ? std::optional(exit.step) : std::nullopt;
}

std::optional<SharedTensor> launch_graph(Executor& self, const Step& step) {
  const std::optional<TensorView> logits = self.launch_graph(step);
  return logits ? std::optional(SharedTensor{*logits, nullptr}) : std::nullopt;
}

void shutdown(Executor& self) {
  const GilRelease unlocked;
  self.shutdown();
}

void bind_config(Module& m) {
  using Config = ExecutorConfig;
  ValueClass<Config>(m, "ExecutorConfig", "The limits and policies of an executor.")
      .field("max_batch_size", &Config::max_batch_size, "The most sequences that run at once.")
      .field("max_num_tokens", &Config::max_num_tokens, "The most tokens in one step.")
      .field("scheduler_config", &Config::scheduler_config, "Who runs, and who gets the tokens.")
      .field("kv_cache_config", &Config::kv_cache_config, "Reuse, offload and events.")
      .field("overlap_depth", &Config::overlap_depth,
             "The most steps in flight, 1 or 2. None means 2 on a GPU and 1 on a CPU.")
      .field("pad_steps", &Config::pad_steps,
             "Pads steps to a few sizes, for a model that is compiled for fixed shapes.")
      .field("iter_stats_max_iterations", &Config::iter_stats_max_iterations,
             "The statistics of this many steps are kept between two reads.")
      .field("world_config", &Config::world_config,
             "With several ranks, rank 0 schedules and describes each step, and the others replay "
             "it.");
}

void bind_requests(HandleClass<Executor>& executor) {
  executor
      .method("enqueue_request",
              [](Executor& self, const Request& request) {
                return self.enqueue_requests(std::array{&request}).front();
              },
              "Checks and queues a request, and returns its id.", {"request"})
      .method(
          "enqueue_requests",
          [](Executor& self, const std::vector<const Request*>& requests) {
            return self.enqueue_requests(requests);
          },
          "Queues all of the requests together, or raises ValueError with the index of a bad one "
          "and queues none.",
          {"requests"})
      .method("can_enqueue_requests", &Executor::can_enqueue_requests,
              "False after a shutdown or a failure, and in a forked child.")
      .method("await_responses", await_responses,
              "Waits until any of the requests has a response, and takes all that they have. "
              "Returns [] on timeout. `ids=None` stands for every request.",
              {arg("ids", std::nullopt), arg("timeout", std::nullopt)})
      .method("get_num_responses_ready", &Executor::get_num_responses_ready,
              "The unread responses. A request has at most one: later ones are merged into it.",
              {arg("request_id", std::nullopt)})
      .method("cancel_request", &Executor::cancel_request,
              "Ends a request, or one of its samples. Its final response follows, unless "
              "`discard` is set. Does nothing for a request that has ended.",
              {"request_id", arg("sample", std::nullopt), arg("discard", false)});
}

void bind_monitoring(HandleClass<Executor>& executor) {
  executor
      .method("get_latest_iteration_stats", &Executor::get_latest_iteration_stats,
              "Takes the statistics of the steps since the last call.")
      .method("get_current_stats", &Executor::get_current_stats,
              "The last step's statistics, with the occupancy as it is now.")
      .method(
          "get_kv_cache_event_manager",
          [](const Executor& self) {
            auto events = self.get_kv_cache_event_manager();
            return events ? std::optional(std::move(events)) : std::nullopt;
          },
          "The cache's events, or None if event_buffer_max_size is 0.")
      .method(
          "get_cache_transceiver",
          [](const Executor& self) {
            auto transceiver = self.get_cache_transceiver();
            return transceiver ? std::optional(std::move(transceiver)) : std::nullopt;
          },
          "The one that the constructor was given.");
}

void bind_steps(HandleClass<Executor>& executor) {
  executor
      .method("next_step", next_step,
              "Runs the loop on this thread, without the GIL, until a step needs the model. "
              "Returns None once the executor has stopped, or has no work after `timeout`.",
              {arg("timeout", std::nullopt)})
      .method("replay_step",
              [](Executor& self, const std::vector<int32_t>& description) {
                const GilRelease unlocked;
                return self.replay_step(description);
              },
              "Takes the place of next_step on every rank but 0, given that rank's "
              "`step.description`. The input ids are zeros, and nothing is to be sampled.",
              {"description"})
      .method("finish_step", &Executor::finish_step,
              "Says that the step's work, kernels.sample included, is on the executor's stream.",
              {"step"})
      .method("_max_logit_rows", &Executor::max_logit_rows,
              "The most rows of logits in a step. Scoring a prompt takes one for each token.")
      .method("_graph_buckets", &Executor::graph_buckets,
              "The sizes worth a CUDA graph, largest first.")
      .method("_capture_step",
              [](Executor& self, const StepBucket& bucket, uint64_t stream) {
                return self.capture_step(bucket, std::bit_cast<StreamHandle>(stream));
              },
              "Queues the upload of a step that is all padding, and returns it. Call it inside the "
              "capture, or outside for a warm-up.",
              {"bucket", "cuda_stream"})
      .method(
          "_add_graph",
          [](Executor& self, const StepBucket& bucket, uint64_t graph, const TensorView& logits) {
            self.add_graph(bucket, std::bit_cast<void*>(graph), logits);
          },
          "Takes a cudaGraphExec_t and notes where it leaves its logits. The graph and its memory "
          "must live until the executor has stopped.",
          {"bucket", "graph_exec", "logits"})
      .method(
          "_launch_graph", launch_graph,
          "Takes the place of the model for a step that has a graph. Returns the logits if they "
          "are still to be sampled, in memory that the next graph overwrites.",
          {"step"});
}

void bind(Module& m) {
  bind_config(m);
  HandleClass<Executor> executor(
      m, "Executor",
      "Serves requests over a KV pool [blocks, layers, 2, kv_heads, block_size, head_size], on the "
      "stream that is current now. One thread runs the model through `next_step`; any thread may "
      "call the rest.");
  executor
      .constructor(
          [](const ModelConfig& model, const ExecutorConfig& config, const SharedTensor& kv_pool,
             const std::optional<std::shared_ptr<CacheTransceiver>>& transceiver) {
            return std::make_shared<Executor>(model, config, kv_pool,
                                              transceiver.value_or(nullptr));
          },
          {"model_config", "executor_config", "kv_pool", arg("cache_transceiver", std::nullopt)})
      .method("shutdown", shutdown,
              "Drops all requests and frees the memory. Waiting and later calls raise.")
      .method("fail",
              [](Executor& self, const std::string& message) {
                const GilRelease unlocked;
                self.fail(message);
              },
              "Shuts down, and gives `message` as the cause to waiting and later calls.",
              {"message"})
      .context_manager(shutdown);
  bind_requests(executor);
  bind_monitoring(executor);
  bind_steps(executor);
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
