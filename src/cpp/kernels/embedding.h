#pragma once

#include "base/tensor_view.h"

namespace twinllm::kernels {

/// `out[i] = table[ids[i]]`. An id outside the table gives zeros.
struct EmbeddingArgs {
  TensorView out;    // [tokens, hidden]
  TensorView table;  // [vocab, hidden]
  TensorView ids;    // int32 [tokens]
};

void embedding(const EmbeddingArgs& args);

namespace cpu {
void embedding(const EmbeddingArgs& args);
}
namespace cuda {
void embedding(const EmbeddingArgs& args);
}

}  // namespace twinllm::kernels
