#include "kernels/experts.h"

#include "base/error.h"
#include "kernels/checks.h"
#include "kernels/experts_routing.h"

namespace twinllm::kernels {
namespace {

constexpr const char* kName = "experts";
constexpr int64_t kAny = TensorChecker::kAny;
constexpr int64_t kMaxTokens = int64_t{1} << 20;

void check_sizes(const TensorView& down, int64_t tokens, int32_t top_k) {
  const TensorChecker check(kName, down.device);
  check.floating("down", down);
  check.input("down", down, down.dtype, {kAny, kAny, kAny});
  require(down.numel() > 0 && down.shape[0] <= kMaxExpertSlots, kName, ": down must hold 1 to ",
          kMaxExpertSlots, " experts that are not empty, got ", down);
  require(top_k >= 1 && top_k <= kMaxTopK, kName, ": top_k must be from 1 to ", kMaxTopK, ", got ",
          top_k);
  require(tokens >= 0 && tokens <= kMaxTokens, kName, ": a call takes 0 to ", kMaxTokens,
          " tokens, got ", tokens);
}

void check_routing(const ExpertsArgs& args, const TensorChecker& check) {
  const int64_t tokens = args.x.shape[0];
  check.input("logits", args.logits, args.down.dtype,
              {tokens, args.shares ? kAny : args.down.shape[0]});
  const int64_t count = args.logits.shape[1];
  require(count >= args.top_k && count <= kMaxExperts, kName, ": there must be from top_k (",
          args.top_k, ") to ", kMaxExperts, " experts, but logits is ", args.logits);
  if (args.shares) {
    check.input("shares", *args.shares, DataType::kInt32, {count, 4});
    require(args.shares->is_contiguous(), kName, ": shares must be contiguous");
  }
  if (args.counts) {
    check.output("counts", *args.counts, DataType::kInt64, {count});
  }
  if (args.plan != nullptr) {
    require_state(!args.plan->lease.expired(), kName, ": the plan's step has ended");
    require(args.plan->device == args.x.device && args.plan->bucket.num_tokens == tokens, kName,
            ": the plan is for ", args.plan->bucket.num_tokens, " tokens on ", args.plan->device,
            ", but x is ", args.x);
  }
}

void check_overlaps(const ExpertsArgs& args) {
  const auto require_apart_from_inputs = [&](const Named& output) {
    require_separate(kName, output,
                     {{"logits", args.logits},
                      {"gate_up", args.gate_up},
                      {"down", args.down},
                      {"shares", args.shares}});
  };
  require_apart_from_inputs({"out", args.out});
  if (args.out.data != args.x.data || args.out.strides[0] != args.x.strides[0]) {
    require_separate(kName, {"out", args.out}, {{"x", args.x}});
  }
  // As rows, since it may be longer than one dimension of a kernel's argument.
  const TensorView workspace = TensorView::contiguous(
      args.workspace.data, DataType::kUint8, args.workspace.device,
      {ExpertsLayout(args.down, args.x.shape[0], args.top_k).bytes / ExpertsLayout::kAlignment,
       ExpertsLayout::kAlignment});
  require_apart_from_inputs({"workspace", workspace});
  require_separate(kName, {"workspace", workspace},
                   {{"out", args.out}, {"x", args.x}, {"counts", args.counts}});
  if (args.counts) {
    require_apart_from_inputs({"counts", args.counts});
    require_separate(kName, {"counts", args.counts}, {{"out", args.out}, {"x", args.x}});
  }
}

}  // namespace

void experts(const ExpertsArgs& args) {
  const TensorView& down = args.down;
  const int64_t tokens = args.x.shape[0];
  const int64_t bytes = experts_workspace_bytes(down, tokens, args.top_k);
  const TensorChecker check(kName, down.device);
  const int64_t hidden = down.shape[1];
  check.input("gate_up", args.gate_up, down.dtype, {down.shape[0], 2 * down.shape[2], hidden});
  check.input("x", args.x, down.dtype, {kAny, hidden});
  check.output("out", args.out, down.dtype, {tokens, hidden});
  check.output("workspace", args.workspace, DataType::kUint8, {kAny});
  require(args.workspace.numel() >= bytes, kName, ": workspace must have ", bytes, " bytes, got ",
          args.workspace);
  check_routing(args, check);
  check_overlaps(args);
  require_epsilon(kName, "norm_eps", args.norm_eps.value_or(0));
  if (tokens > 0) {
    down.device.is_cuda() ? cuda::experts(args) : cpu::experts(args);
  }
}

int64_t experts_workspace_bytes(const TensorView& down, int64_t tokens, int32_t top_k) {
  check_sizes(down, tokens, top_k);
  return ExpertsLayout(down, tokens, top_k).bytes;
}

}  // namespace twinllm::kernels
