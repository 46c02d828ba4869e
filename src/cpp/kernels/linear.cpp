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

void check_shape(const char* kernel, const LinearShape& shape, int fewest_rows) {
  check_weight(kernel, shape.weight);
  require(shape.rows >= fewest_rows && shape.rows <= INT32_MAX, kernel, ": rows must be from ",
          fewest_rows, " to 2**31 - 1, got ", shape.rows);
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

bool linear_is_faster(const LinearShape& shape) {
  check_shape("linear_is_faster", shape, 0);
  return shape.weight.device.is_cuda() ? cuda::linear_is_faster(shape)
                                       : cpu::linear_is_faster(shape);
}

std::vector<LinearTiling> linear_tilings(const LinearShape& shape) {
  check_shape("linear_tilings", shape, 1);
  return shape.weight.device.is_cuda() ? cuda::linear_tilings(shape) : cpu::linear_tilings(shape);
}

}  // namespace twinllm::kernels
