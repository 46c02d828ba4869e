#include "batch_manager/llm_request.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

void bind(Module& m) {
  Enum<FinishReason>(m, "FinishReason", "Why a sample ended.")
      .member("NOT_FINISHED", FinishReason::kNotFinished)
      .member("END_ID", FinishReason::kEndId)
      .member("STOP_WORDS", FinishReason::kStopWords)
      .member("LENGTH", FinishReason::kLength)
      .member("TIMED_OUT", FinishReason::kTimedOut)
      .member("CANCELLED", FinishReason::kCancelled);
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
