#include "executor/runtime_buffers.h"

#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

void bind(Module& m) {
  HandleClass<RuntimeBuffers>(
      m, "RuntimeBuffers",
      "Turns the batches of a hand-written loop into a model's inputs, on the pool's device and "
      "the stream that is current now. The next `prepare` overwrites them.")
      .constructor(
          [](const ModelConfig& model, const SharedTensor& kv_pool,
             std::shared_ptr<KVCacheManager> cache, int32_t max_num_tokens) {
            return std::make_shared<RuntimeBuffers>(model, kv_pool, std::move(cache),
                                                    max_num_tokens);
          },
          {"model_config", "kv_pool", "cache", "max_num_tokens"})
      .method("prepare", &RuntimeBuffers::prepare,
              "Carries out the batch's block copies and writes its inputs. Prepare each batch "
              "once, in the order of planning.",
              {"batch"})
      .method("copy_blocks", &RuntimeBuffers::copy_blocks,
              "For a loop with no scheduler: takes the cache's copy orders and carries them out.")
      .property(
          "input_ids", [](const RuntimeBuffers& self) { return self.step().input_ids; },
          "int32: the new tokens of each sequence, one after another.")
      .property(
          "positions", [](const RuntimeBuffers& self) { return self.step().positions; },
          "int32: each token's position in its sequence.")
      .property(
          "logit_rows", [](const RuntimeBuffers& self) { return self.step().logit_rows; },
          "int32: the last token of each sequence that samples.")
      .property(
          "attention", [](const RuntimeBuffers& self) { return self.step().attention; },
          "The plan for the attention kernels.");
}

const Registration kRegistration("batch_manager", bind);

}  // namespace
}  // namespace twinllm::bindings
