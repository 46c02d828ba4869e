#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "batch_manager/ticket.h"
#include "executor/token_log_probs.h"

namespace twinllm {

enum class RequestType : uint8_t {
  kContextAndGeneration,
  /// Ends after its first token, with the `ContextPhaseParams` for another executor to go on from.
  kContextOnly,
  kGenerationOnly,
};

/// What the executor that computed a prompt hands to the one that generates.
struct ContextPhaseParams {
  /// One for each sample.
  std::vector<int32_t> first_gen_tokens;
  /// One for each sample, if the request asked for logprobs.
  std::vector<TokenLogProbs> first_log_probs;
  TicketBytes ticket;

  bool operator==(const ContextPhaseParams&) const = default;

  /// Versioned, and with a checksum.
  [[nodiscard]] std::string to_bytes() const;
  static ContextPhaseParams from_bytes(std::string_view bytes);
};

}  // namespace twinllm
