#include "testing/model_spec.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace twinllm::testing {
namespace {

// In the order of the enums.
constexpr std::array kArchitectureNames = {"llama", "mistral", "qwen2", "qwen3"};
constexpr std::array kCacheNames = {"continuous", "paged", "disabled"};

}  // namespace

void ModelSpec::validate() const {
  require(tensor_parallelism >= 1, "tensor_parallelism must be at least 1, not ",
          tensor_parallelism);
  require(intermediate_size >= 1, "intermediate_size must be at least 1, not ", intermediate_size);
  require(num_heads % tensor_parallelism == 0 && num_kv_heads % tensor_parallelism == 0 &&
              intermediate_size % tensor_parallelism == 0,
          "tensor_parallelism ", tensor_parallelism, " must divide num_heads ", num_heads,
          ", num_kv_heads ", num_kv_heads, " and intermediate_size ", intermediate_size);
  require(sliding_window >= 0, "sliding_window must be at least 0, not ", sliding_window);
  require(sliding_window == 0 || architecture != Architecture::kLlama,
          "a Llama model has no sliding_window; choose another architecture first");
  require(num_experts == 0 || num_experts >= 2, "num_experts must be 0 or at least 2, not ",
          num_experts);
  require(num_experts == 0 || architecture == Architecture::kMistral ||
              architecture == Architecture::kQwen3,
          "only Mistral and Qwen3 come with experts; choose one of them first");
  require(experts_per_token >= 1 && experts_per_token <= std::max(num_experts, 1),
          "experts_per_token must be from 1 to num_experts (", num_experts, "), not ",
          experts_per_token);
  model_config().validate();
}

std::string ModelSpec::name() const {
  return concat(
      kArchitectureNames.at(static_cast<size_t>(architecture)), '-', data_type, "-l", num_layers,
      "-d", hidden_size, "-f", intermediate_size, "-h", num_heads, 'x', num_kv_heads, 'x',
      head_size, "-v", vocab_size, "-p", max_seq_len, "-w", sliding_window,
      num_experts > 0 ? concat("-e", num_experts, 'x', experts_per_token) : "",
      tied_embeddings ? "-tied-" : "-untied-", kCacheNames.at(static_cast<size_t>(kv_cache_type)),
      "-tp", tensor_parallelism, "-s", seed);
}

ModelConfig ModelSpec::model_config() const {
  return {.vocab_size = vocab_size,
          .num_layers = num_layers,
          .num_heads = num_heads / tensor_parallelism,
          .num_kv_heads = num_kv_heads / tensor_parallelism,
          .hidden_size = hidden_size,
          .head_size = head_size,
          .data_type = data_type,
          .max_seq_len = max_seq_len,
          .kv_cache_type = kv_cache_type};
}

}  // namespace twinllm::testing
