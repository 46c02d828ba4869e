#include "kernels/activation.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"

namespace twinllm::kernels::cpu {

void gated_silu(const GatedSiluArgs& args) {
  const Routines& loops = routines(args.out.dtype);
  const int64_t n = args.out.shape[1];
  for_each_row(args.out.shape[0], 2 * n, [&](int64_t row) {
    loops.gated_silu(row_of(args.out, row), row_of(args.gate_up, row), n);
  });
}

}  // namespace twinllm::kernels::cpu
