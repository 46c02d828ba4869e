#include "kv_cache/kv_cache_config.h"

#include <algorithm>

#include "base/error.h"

namespace twinllm {
namespace {

/// Every block of a request is tested against every range.
constexpr size_t kMaxRanges = 256;

void check_priority(const char* name, int32_t priority) {
  require(priority >= 0 && priority <= kMaxRetentionPriority, name, " must be from 0 to ",
          kMaxRetentionPriority, ", got ", priority);
}

void check_duration(const char* name, const std::optional<std::chrono::milliseconds>& duration) {
  const auto count = duration ? duration->count() : 0;
  require(count >= 0, name, " must not be negative, got ", count, " ms");
}

}  // namespace

void KvCacheConfig::validate() const {
  require(max_tokens.value_or(1) > 0, "max_tokens must be positive, got ", max_tokens.value_or(1));
  require(host_cache_size >= 0, "host_cache_size must not be negative, got ", host_cache_size);
  check_priority("secondary_offload_min_priority", secondary_offload_min_priority);
  require(event_buffer_max_size >= 0, "event_buffer_max_size must not be negative, got ",
          event_buffer_max_size);
}

void TokenRangeRetentionConfig::validate() const {
  require(token_start >= 0, "token_start must not be negative, got ", token_start);
  if (token_end) {
    require(*token_end > token_start, "token_end must be above token_start (", token_start,
            "), got ", *token_end);
  }
  check_priority("priority", priority);
  check_duration("duration_ms", duration_ms);
}

void KvCacheRetentionConfig::validate() const {
  require(token_range_retention_configs.size() <= kMaxRanges,
          "token_range_retention_configs may hold ", kMaxRanges, " ranges, got ",
          token_range_retention_configs.size());
  for (const TokenRangeRetentionConfig& range : token_range_retention_configs) {
    range.validate();
  }
  check_priority("decode_retention_priority", decode_retention_priority);
  check_duration("decode_duration_ms", decode_duration_ms);
}

std::optional<Retention> KvCacheRetentionConfig::of_block(int32_t start, int32_t end,
                                                          int32_t prompt_len) const {
  if (start >= prompt_len) {
    return Retention{decode_retention_priority, decode_duration_ms};
  }
  std::optional<Retention> highest;
  for (const TokenRangeRetentionConfig& range : token_range_retention_configs) {
    const bool touches = range.token_start < std::min(end, prompt_len) &&
                         range.token_end.value_or(prompt_len) > start;
    if (touches && (!highest || range.priority > highest->priority)) {
      highest = Retention{range.priority, range.duration_ms};
    }
  }
  return highest;
}

void KvCacheStats::validate() const {
  require(cache_hit_rate >= 0 && cache_hit_rate <= 1, "cache_hit_rate must be from 0 to 1, got ",
          cache_hit_rate);
}

}  // namespace twinllm
