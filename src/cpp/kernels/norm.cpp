#include "kernels/norm.h"

#include "kernels/checks.h"

namespace twinllm::kernels {

void rms_norm(const RmsNormArgs& args) {
  constexpr const char* kName = "rms_norm";
  constexpr int64_t kAny = TensorChecker::kAny;
  const auto& [out, x, weight, eps, rows] = args;
  const TensorChecker check(kName, x.device);
  check.floating("x", x);
  check.input("x", x, x.dtype, {kAny, kAny});
  if (weight) {
    check.input("weight", *weight, x.dtype, {x.shape[1]});
  }
  if (rows) {
    check.input("rows", *rows, DataType::kInt32, {kAny});
  }
  check.output("out", out, x.dtype, {rows ? rows->shape[0] : x.shape[0], x.shape[1]});
  require_separate(kName, {"out", out}, {{"weight", weight}, {"rows", rows}});
  const bool in_place = !rows && out.data == x.data && out.strides[0] == x.strides[0];
  if (!in_place) {
    require_separate(kName, {"out", out}, {{"x", x}});
  }
  require_epsilon(kName, "eps", eps);
  if (out.numel() > 0) {
    out.device.is_cuda() ? cuda::rms_norm(args) : cpu::rms_norm(args);
  }
}

}  // namespace twinllm::kernels
