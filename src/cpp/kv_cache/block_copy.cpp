#include "kv_cache/block_copy.h"

#include <utility>

#include "base/error.h"

namespace twinllm {

void BlockCopy::validate() const {
  require(source >= 0, "source must not be negative, got ", source);
  require(destination >= 0, "destination must not be negative, got ", destination);
}

void BlockCopyQueue::push(const BlockCopy& copy) {
  if (copy.kind == BlockCopyKind::kDeviceToDevice) {
    // A step in flight may still be writing the source.
    late_blocks_.insert({copy.source, copy.destination});
    copies_.late.push_back(copy);
    return;
  }
  // Transfers keep their order among themselves, because they reuse host blocks.
  const int32_t block = copy.kind == BlockCopyKind::kDeviceToHost ? copy.source : copy.destination;
  has_late_transfer_ = has_late_transfer_ || late_blocks_.contains(block);
  (has_late_transfer_ ? copies_.late : copies_.early).push_back(copy);
}

BlockCopies BlockCopyQueue::take() {
  if (!late_blocks_.empty()) {
    late_blocks_.clear();
  }
  has_late_transfer_ = false;
  return std::exchange(copies_, {});
}

}  // namespace twinllm
