#pragma once

#include <cstdint>

#include "base/data_type.h"

namespace twinllm {

enum class KVCacheType : uint8_t {
  /// One full-length block for each sequence.
  kContinuous,
  kPaged,
  /// Nothing is kept between steps, so a request may ask for one token only.
  kDisabled,
};

/// The sizes of a decoder that the runtime needs. Head counts are those of one rank.
struct ModelConfig {
  int32_t vocab_size = 1;
  int32_t num_layers = 1;
  int32_t num_heads = 1;
  int32_t num_kv_heads = 1;
  int32_t hidden_size = 1;
  int32_t head_size = 1;
  DataType data_type = DataType::kFloat;
  /// The most tokens, prompt and output together, in one sequence.
  int32_t max_seq_len = 2048;
  KVCacheType kv_cache_type = KVCacheType::kPaged;

  bool operator==(const ModelConfig&) const = default;
  void validate() const;

  /// What the keys and values of one token take, over all layers.
  [[nodiscard]] int64_t kv_bytes_per_token() const {
    return int64_t{2} * num_layers * num_kv_heads * head_size * size_of(data_type);
  }
};

}  // namespace twinllm
