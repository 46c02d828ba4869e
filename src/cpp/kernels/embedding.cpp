#include "kernels/embedding.h"

#include "kernels/checks.h"

namespace twinllm::kernels {

void embedding(const EmbeddingArgs& args) {
  constexpr const char* kName = "embedding";
  constexpr int64_t kAny = TensorChecker::kAny;
  const auto& [out, table, ids] = args;
  const TensorChecker check(kName, table.device);
  check.floating("table", table);
  check.input("table", table, table.dtype, {kAny, kAny});
  check.input("ids", ids, DataType::kInt32, {kAny});
  check.output("out", out, table.dtype, {ids.shape[0], table.shape[1]});
  require_separate(kName, {"out", out}, {{"table", table}, {"ids", ids}});
  if (out.numel() > 0) {
    out.device.is_cuda() ? cuda::embedding(args) : cpu::embedding(args);
  }
}

}  // namespace twinllm::kernels
