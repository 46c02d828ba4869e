#include <cstring>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/threads.h"
#include "kernels/norm.h"

namespace twinllm::kernels::cpu {

void rms_norm(const RmsNormArgs& args) {
  const Routines& loops = routines(args.x.dtype);
  const int64_t hidden = args.out.shape[1];
  const void* gains = args.weight ? args.weight->data : nullptr;
  for_each_row(args.out.shape[0], hidden, [&](int64_t row) {
    const int64_t source = args.rows ? args.rows->as<const int32_t>()[row] : row;
    if (source < 0 || source >= args.x.shape[0]) {
      std::memset(row_of(args.out, row), 0, hidden * size_of(args.out.dtype));
      return;
    }
    const void* x = row_of(args.x, source);
    const float scale = loops.inverse_rms(x, hidden, args.eps);
    loops.transform_row(row_of(args.out, row), x, hidden, scale, gains, nullptr);
  });
}

}  // namespace twinllm::kernels::cpu
