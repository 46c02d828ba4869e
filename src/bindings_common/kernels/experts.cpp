#include "kernels/experts.h"

#include <optional>

#include "bindings_common/api.h"
#include "bindings_common/kernels/long_products.h"

namespace twinllm::bindings {
namespace {

using OptionalTensor = std::optional<TensorView>;

// Another thread may end the plan's step meanwhile. Its memory lives on, and indexes nothing here.
void run_experts(const kernels::ExpertsArgs& args) {
  const double terms = static_cast<double>(args.x.numel()) * args.top_k * 3 *
                       static_cast<double>(args.down.shape[2]);
  run_product(args.x.device, terms, [&] { kernels::experts(args); });
}

void bind(Module& m) {
  m.function(
      "experts",
      [](const TensorView& out, const TensorView& x, const TensorView& logits,
         const TensorView& gate_up, const TensorView& down, const TensorView& workspace,
         int32_t top_k, bool renormalize, std::optional<float> norm_eps, bool accumulate,
         const OptionalTensor& shares, const OptionalTensor& counts,
         std::optional<const AttentionPlan*> plan) {
        run_experts({.out = out,
                     .x = x,
                     .logits = logits,
                     .gate_up = gate_up,
                     .down = down,
                     .workspace = workspace,
                     .top_k = top_k,
                     .renormalize = renormalize,
                     .norm_eps = norm_eps,
                     .accumulate = accumulate,
                     .shares = shares,
                     .counts = counts,
                     .plan = plan.value_or(nullptr)});
      },
      "Sends each row of x through the top_k gated experts with its highest logits, and sums their "
      "results with the softmax of the logits as weights, scaled to a sum of 1 if renormalize. "
      "gate_up is [slots, 2 * width, hidden] and down is [slots, hidden, width]; out may be x. "
      "norm_eps and accumulate are as in linear. Row e of the int32 shares is (slot, first, last, "
      "replicas): the tokens of expert e are dealt to its replicas, and those from first up to "
      "last are computed here, in slot. The int64 counts grow by each expert's computed tokens. "
      "The padding of plan goes to no expert.",
      {"out", "x", "logits", "gate_up", "down", "workspace", "top_k", arg("renormalize", true),
       arg("norm_eps", std::nullopt), arg("accumulate", false), arg("shares", std::nullopt),
       arg("counts", std::nullopt), arg("plan", std::nullopt)});
  m.function("experts_workspace_bytes", &kernels::experts_workspace_bytes,
             "The size of the uint8 workspace that experts needs. Its content does not matter.",
             {"down", "tokens", "top_k"});
}

const Registration kRegistration("kernels", bind);

}  // namespace
}  // namespace twinllm::bindings
