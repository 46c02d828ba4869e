#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/tensor_view.h"
#include "runtime/cuda_stream.h"
#include "runtime/memory_counters.h"

namespace twinllm::runtime {

/// Allocates buffers, and copies between tensors on one stream. A buffer starts as zeros, is
/// contiguous and 64-byte aligned, and lives as long as its `owner`, whatever becomes of the
/// manager.
class BufferManager {
 public:
  using Shape = std::vector<int64_t>;

  explicit BufferManager(CudaStream stream) : stream_(std::move(stream)) {}

  [[nodiscard]] const CudaStream& stream() const { return stream_; }

  [[nodiscard]] SharedTensor cpu(const Shape& shape, DataType dtype) const;
  /// Host memory that the stream's device can address by the same pointer and copy without
  /// blocking: page-locked for a GPU, ordinary for the CPU.
  [[nodiscard]] SharedTensor pinned(const Shape& shape, DataType dtype) const;
  /// Refuses, with the reason, when the stream is on the CPU.
  [[nodiscard]] SharedTensor gpu(const Shape& shape, DataType dtype) const;
  /// `gpu` or `cpu`: wherever the stream is.
  [[nodiscard]] SharedTensor on_device(const Shape& shape, DataType dtype) const;

  /// Queues a copy between contiguous tensors of one shape and type, each on the host or on the
  /// stream's device. Both must stay alive until the stream has done it.
  void copy(const TensorView& source, const TensorView& destination) const;
  /// The same for some slices of dimension 0, which move in no particular order.
  void copy_blocks(const TensorView& source, std::span<const int32_t> source_blocks,
                   const TensorView& destination,
                   std::span<const int32_t> destination_blocks) const;
  void set_zero(const TensorView& tensor) const;

 private:
  [[nodiscard]] SharedTensor allocate(MemoryType type, const Shape& shape, DataType dtype) const;
  void require_reachable(const char* name, const TensorView& tensor) const;
  void require_contiguous(const char* name, const TensorView& tensor) const;
  void require_blocks(const char* name, const TensorView& tensor) const;

  CudaStream stream_;
};

}  // namespace twinllm::runtime
