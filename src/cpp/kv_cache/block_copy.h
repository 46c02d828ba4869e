#pragma once

#include <cstdint>
#include <unordered_set>
#include <vector>

namespace twinllm {

enum class BlockCopyKind : uint8_t { kDeviceToDevice, kDeviceToHost, kHostToDevice };

/// An order to copy one whole block. Ids count blocks of the device pool or of the host pool.
struct BlockCopy {
  BlockCopyKind kind = BlockCopyKind::kDeviceToDevice;
  int32_t source = 0;
  int32_t destination = 0;

  bool operator==(const BlockCopy&) const = default;
  void validate() const;
};

/// The copies that must come before a step: `early` in order, then `late` in order.
struct BlockCopies {
  /// Transfers to and from the host that touch no block of a step in flight. They may run on a
  /// second stream, beside those steps, once the copies of earlier steps are done.
  std::vector<BlockCopy> early;
  /// These must follow the steps in flight, so they belong on the model's stream.
  std::vector<BlockCopy> late;

  bool operator==(const BlockCopies&) const = default;
};

/// Collects copies, and moves a transfer ahead wherever that cannot change the result.
class BlockCopyQueue {
 public:
  void push(const BlockCopy& copy);
  BlockCopies take();

 private:
  BlockCopies copies_;
  /// The device blocks that `copies_.late` reads or writes.
  std::unordered_set<int32_t> late_blocks_;
  bool has_late_transfer_ = false;
};

}  // namespace twinllm
