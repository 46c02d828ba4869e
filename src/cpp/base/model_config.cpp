#include "base/model_config.h"

#include "base/error.h"
#include "base/sampling_plan.h"

namespace twinllm {
namespace {

// Far above any real model, and low enough that products of sizes fit in 64 bits.
constexpr int32_t kMaxCount = 1 << 14;
constexpr int32_t kMaxLength = 1 << 24;

void require_size(const char* name, int32_t value, int32_t limit) {
  require(value >= 1 && value <= limit, name, " must be from 1 to ", limit, ", got ", value);
}

}  // namespace

void ModelConfig::validate() const {
  require_size("vocab_size", vocab_size, kMaxVocabSize);
  require_size("num_layers", num_layers, kMaxCount);
  require_size("num_heads", num_heads, kMaxCount);
  require_size("num_kv_heads", num_kv_heads, kMaxCount);
  require_size("hidden_size", hidden_size, kMaxLength);
  require_size("head_size", head_size, kMaxCount);
  require_size("max_seq_len", max_seq_len, kMaxLength);
  require(num_heads % num_kv_heads == 0, "num_heads (", num_heads,
          ") must be a multiple of num_kv_heads (", num_kv_heads, ")");
  require(is_floating(data_type), "data_type must be float32, float16 or bfloat16, got ",
          data_type);
}

}  // namespace twinllm
