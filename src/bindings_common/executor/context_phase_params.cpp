#include "executor/context_phase_params.h"

#include "bindings_common/api.h"
#include "bindings_common/batch_manager/ticket_bytes.h"

namespace twinllm::bindings {
namespace {

void bind(Module& m) {
  Enum<RequestType>(m, "RequestType", "Which part of a request this executor does.")
      .member("CONTEXT_AND_GENERATION", RequestType::kContextAndGeneration)
      .member("CONTEXT_ONLY", RequestType::kContextOnly)
      .member("GENERATION_ONLY", RequestType::kGenerationOnly);

  using Params = ContextPhaseParams;
  ValueClass<Params>(m, "ContextPhaseParams",
                     "What a CONTEXT_ONLY request ends with, and a GENERATION_ONLY request starts "
                     "from. Whoever has it can read the prompt and its keys and values.")
      .field("first_gen_tokens", &Params::first_gen_tokens, "The first token of each sample.")
      .field("first_log_probs", &Params::first_log_probs, "Their logprobs, if asked for.")
      .field("ticket", &Params::ticket, "Says where the blocks are held. It can be used once.")
      .method(
          "prompt_token_ids",
          [](const Params& self) { return Ticket::from_bytes(self.ticket).prompt; },
          "The prompt that the ticket is for.")
      .method(
          "cache_salt",
          [](const Params& self) { return Ticket::from_bytes(self.ticket).cache_salt; },
          "The salt that the prompt was cached under, or ''.")
      .method(
          "to_bytes", [](const Params& self) { return Bytes{self.to_bytes()}; },
          "Versioned bytes with a checksum, to send to another process.")
      .static_method("from_bytes", [](const Bytes& data) { return Params::from_bytes(data.data); },
                     "Reads what `to_bytes` wrote, and raises ValueError for anything else.",
                     {"data"});
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
