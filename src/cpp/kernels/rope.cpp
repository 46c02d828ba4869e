#include "kernels/rope.h"

#include "base/error.h"
#include "kernels/checks.h"

namespace twinllm::kernels {
namespace {

constexpr int32_t kMaxHeadSize = 512;

void check_cos_sin(const char* operation, const TensorView& cos_sin, const AttentionPlan& plan) {
  TensorChecker(operation, plan.device)
      .input("cos_sin", cos_sin, DataType::kFloat, {TensorChecker::kAny, plan.shape.head_size});
  require(cos_sin.shape[0] >= plan.shape.max_seq_len, operation, ": cos_sin has ", cos_sin.shape[0],
          " positions but the plan may use ", plan.shape.max_seq_len);
}

}  // namespace

void check_rope(const char* operation, const RopeArgs& args, const AttentionPlan& plan) {
  require_state(!plan.lease.expired(), operation,
                ": the plan belongs to a step that has ended; use the current step's");
  const auto& [qkv, kv_cache, cos_sin, q_norm, k_norm, norm_eps] = args;
  const AttentionShape& shape = plan.shape;
  require(shape.head_size > 0 && shape.head_size % 2 == 0 && shape.head_size <= kMaxHeadSize,
          operation, ": the head size must be even and from 2 to ", kMaxHeadSize, ", got ",
          shape.head_size);

  const TensorChecker check(operation, plan.device);
  check.floating("kv_cache", kv_cache);
  check.output("kv_cache", kv_cache, kv_cache.dtype,
               {shape.num_blocks, 2, shape.num_kv_heads, shape.block_size, shape.head_size});
  const int64_t heads = shape.num_heads + int64_t{2} * shape.num_kv_heads;
  check.output("qkv", qkv, kv_cache.dtype, {plan.bucket.num_tokens, heads * shape.head_size});
  if (cos_sin) {
    check_cos_sin(operation, *cos_sin, plan);
  }
  require(q_norm.has_value() == k_norm.has_value(), operation,
          ": give both q_norm and k_norm, or neither");
  if (q_norm && k_norm) {
    check.input("q_norm", *q_norm, kv_cache.dtype, {shape.head_size});
    check.input("k_norm", *k_norm, kv_cache.dtype, {shape.head_size});
  }
  require_epsilon(operation, "norm_eps", norm_eps);
  require_separate(operation, {"qkv", qkv}, {{"kv_cache", kv_cache}});
  for (const Named& output : {Named("qkv", qkv), Named("kv_cache", kv_cache)}) {
    require_separate(operation, output,
                     {{"cos_sin", cos_sin}, {"q_norm", q_norm}, {"k_norm", k_norm}});
  }
}

void rope_kv_write(const RopeArgs& args, const AttentionPlan& plan) {
  check_rope("rope_kv_write", args, plan);
  if (plan.bucket.num_tokens > 0) {
    plan.device.is_cuda() ? cuda::rope_kv_write(args, plan) : cpu::rope_kv_write(args, plan);
  }
}

}  // namespace twinllm::kernels
