#pragma once

#include <cstdint>
#include <string>

#include "base/model_config.h"

namespace twinllm::testing {

enum class Architecture : uint8_t { kLlama, kMistral, kQwen2, kQwen3 };

/// A decoder with seeded random weights, for tests and benchmarks. The defaults are tiny.
struct ModelSpec {
  Architecture architecture = Architecture::kLlama;
  DataType data_type = DataType::kFloat;
  int32_t num_layers = 2;
  int32_t hidden_size = 64;
  int32_t intermediate_size = 96;
  int32_t num_heads = 4;
  int32_t num_kv_heads = 2;
  int32_t head_size = 16;
  int32_t vocab_size = 320;
  int32_t max_seq_len = 256;
  /// The positions that a token sees in every layer; 0 for all.
  int32_t sliding_window = 0;
  /// Makes a Mistral a Mixtral and a Qwen3 a Qwen3-MoE. Each expert is `intermediate_size` wide.
  int32_t num_experts = 0;
  int32_t experts_per_token = 1;
  bool tied_embeddings = false;
  KVCacheType kv_cache_type = KVCacheType::kPaged;
  int32_t tensor_parallelism = 1;
  uint32_t seed = 0;

  bool operator==(const ModelSpec&) const = default;
  void validate() const;

  /// Fit for a folder's name. Equal specs, and only those, have the same one.
  [[nodiscard]] std::string name() const;
  /// What the runtime of one rank needs.
  [[nodiscard]] ModelConfig model_config() const;
};

}  // namespace twinllm::testing
