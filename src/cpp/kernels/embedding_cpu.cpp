#include <cstring>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/threads.h"
#include "kernels/embedding.h"

namespace twinllm::kernels::cpu {

void embedding(const EmbeddingArgs& args) {
  const int64_t hidden = args.out.shape[1];
  const int64_t bytes = hidden * size_of(args.out.dtype);
  for_each_row(args.out.shape[0], hidden, [&](int64_t token) {
    const int64_t id = args.ids.as<const int32_t>()[token];
    if (id >= 0 && id < args.table.shape[0]) {
      std::memcpy(row_of(args.out, token), row_of(args.table, id), bytes);
    } else {
      std::memset(row_of(args.out, token), 0, bytes);
    }
  });
}

}  // namespace twinllm::kernels::cpu
