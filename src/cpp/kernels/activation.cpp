#include "kernels/activation.h"

#include "base/error.h"
#include "kernels/checks.h"

namespace twinllm::kernels {

void gated_silu(const GatedSiluArgs& args) {
  constexpr const char* kName = "gated_silu";
  constexpr int64_t kAny = TensorChecker::kAny;
  const auto& [out, gate_up] = args;
  const TensorChecker check(kName, gate_up.device);
  check.floating("gate_up", gate_up);
  check.input("gate_up", gate_up, gate_up.dtype, {kAny, kAny});
  require(gate_up.shape[1] % 2 == 0, kName,
          ": a row of gate_up is a gate and an up of one size, got ", gate_up);
  check.output("out", out, gate_up.dtype, {gate_up.shape[0], gate_up.shape[1] / 2});
  require_separate(kName, {"out", out}, {{"gate_up", gate_up}});
  if (out.numel() > 0) {
    out.device.is_cuda() ? cuda::gated_silu(args) : cpu::gated_silu(args);
  }
}

}  // namespace twinllm::kernels
