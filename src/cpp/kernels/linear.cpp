#include "kernels/linear.h"

#include "base/error.h"
#include "kernels/checks.h"

namespace twinllm::kernels {
namespace {

constexpr int64_t kAny = TensorChecker::kAny;

void check_weight(const char* operation, const TensorView& weight) {
  const TensorChecker check(operation, weight.device);
  check.floating("weight", weight);
  check.input("weight", weight, weight.dtype, {kAny, kAny});
  require(weight.shape[1] > 0, operation, ": weight needs at least one column, got ", weight);
}

}  // namespace

void linear(const LinearArgs& args) {
  constexpr const char* kName = "linear";
  const TensorView& weight = args.weight;
  check_weight(kName, weight);
  const TensorChecker check(kName, weight.device);
  check.input("x", args.x, weight.dtype, {kAny, weight.shape[1]});
  if (args.bias) {
    check.input("bias", *args.bias, weight.dtype, {weight.shape[0]});
  }
  require(!args.gated || weight.shape[0] % 2 == 0, kName,
          ": a gated weight is a gate and an up of one size, got ", weight);
  const int64_t n = args.gated ? weight.shape[0] / 2 : weight.shape[0];
  check.output("out", args.out, weight.dtype, {args.x.shape[0], n});
  require_separate(kName, {"out", args.out},
                   {{"x", args.x}, {"weight", weight}, {"bias", args.bias}});
  require_epsilon(kName, "norm_eps", args.norm_eps.value_or(0));
  if (args.out.numel() > 0) {
    weight.device.is_cuda() ? cuda::linear(args) : cpu::linear(args);
  }
}

int64_t linear_row_limit(const TensorView& weight, bool normed) {
  check_weight("linear_row_limit", weight);
  return weight.device.is_cuda() ? cuda::linear_row_limit(weight, normed)
                                 : cpu::linear_row_limit(weight);
}

std::vector<LinearTiling> linear_tilings(const LinearShape& shape) {
  check_weight("linear_tilings", shape.weight);
  require(shape.rows > 0 && shape.rows <= INT32_MAX,
          "linear_tilings: rows must be from 1 to 2**31 - 1, got ", shape.rows);
  return shape.weight.device.is_cuda() ? cuda::linear_tilings(shape) : cpu::linear_tilings(shape);
}

}  // namespace twinllm::kernels
