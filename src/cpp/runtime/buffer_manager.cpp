#include "runtime/buffer_manager.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/error.h"
#include "runtime/devices.h"
#include "runtime/scattered_copy.h"

namespace twinllm::runtime {
namespace {

constexpr size_t kAlignment = 64;
constexpr int64_t kMaxBytes = int64_t{1} << 46;

/// One allocation, counted while it lives.
class Memory {
 public:
  Memory(MemoryType type, Device device, int64_t bytes)
      : type_(type), device_(device), bytes_(bytes) {
    // The spare bytes leave room to align, and give an empty buffer an address of its own.
    size_t space = static_cast<size_t>(bytes) + kAlignment;
    if (type == MemoryType::kGpu) {
      start_ = gpu::allocate(device, space);
    } else if (is_page_locked()) {
      start_ = gpu::allocate_pinned(device, space);
    } else {
      start_ = std::calloc(space, 1);  // Pages cost nothing until they are written.
    }
    if (start_ == nullptr) {
      fail<OutOfMemory>("the host has no room for a buffer of ", bytes, " bytes");
    }
    data_ = start_;
    std::align(kAlignment, bytes, data_, space);
    MemoryCounters::instance().add(type, bytes);
  }

  ~Memory() {
    if (type_ == MemoryType::kGpu) {
      gpu::free(device_, start_);
    } else if (is_page_locked()) {
      gpu::free_pinned(device_, start_);
    } else {
      std::free(start_);
    }
    MemoryCounters::instance().add(type_, -bytes_);
  }

  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  [[nodiscard]] void* data() const { return data_; }

 private:
  [[nodiscard]] bool is_page_locked() const {
    return type_ == MemoryType::kPinned && device_.is_cuda();
  }

  MemoryType type_;
  Device device_;
  int64_t bytes_;
  void* start_ = nullptr;
  void* data_ = nullptr;
};

TensorView describe(const BufferManager::Shape& shape, DataType dtype) {
  require(shape.size() <= TensorView::kMaxDims, "a buffer has at most ", TensorView::kMaxDims,
          " dimensions, got ", shape.size());
  TensorView view{.dtype = dtype, .device = {}, .ndim = static_cast<int>(shape.size())};
  int64_t stride = 1;
  for (int dim = view.ndim - 1; dim >= 0; --dim) {
    require(shape[dim] >= 0, "a buffer's sizes must be 0 or more, got ", shape[dim]);
    if (shape[dim] > kMaxBytes / size_of(dtype) / stride) {
      fail<OutOfMemory>("a buffer holds at most ", kMaxBytes, " bytes");
    }
    view.shape[dim] = shape[dim];
    view.strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return view;
}

int64_t num_bytes(const TensorView& tensor) {
  return tensor.numel() * size_of(tensor.dtype);
}

}  // namespace

SharedTensor BufferManager::cpu(const Shape& shape, DataType dtype) const {
  return allocate(MemoryType::kCpu, shape, dtype);
}

SharedTensor BufferManager::pinned(const Shape& shape, DataType dtype) const {
  return allocate(MemoryType::kPinned, shape, dtype);
}

SharedTensor BufferManager::gpu(const Shape& shape, DataType dtype) const {
  if (!stream_.device().is_cuda()) {
    require_device(Device{0});
    fail<std::runtime_error>("this manager's stream is on the CPU; give it one on a GPU");
  }
  return allocate(MemoryType::kGpu, shape, dtype);
}

SharedTensor BufferManager::on_device(const Shape& shape, DataType dtype) const {
  return allocate(stream_.device().is_cuda() ? MemoryType::kGpu : MemoryType::kCpu, shape, dtype);
}

SharedTensor BufferManager::allocate(MemoryType type, const Shape& shape, DataType dtype) const {
  TensorView view = describe(shape, dtype);
  auto memory = std::make_shared<Memory>(type, stream_.device(), num_bytes(view));
  view.data = memory->data();
  if (type == MemoryType::kGpu) {
    view.device = stream_.device();
    view.stream = stream_.handle();
  }
  return {.view = view, .owner = std::move(memory)};
}

void BufferManager::copy(const TensorView& source, const TensorView& destination) const {
  require_contiguous("source", source);
  require_contiguous("destination", destination);
  require(!destination.read_only, "destination is read-only");
  require(source.dtype == destination.dtype &&
              std::ranges::equal(std::span(source.shape).first(source.ndim),
                                 std::span(destination.shape).first(destination.ndim)),
          "cannot copy ", source, " to ", destination, ": shape and type must be the same");
  stream_.copy(destination.data, source.data, num_bytes(source));
}

void BufferManager::copy_blocks(const TensorView& source, std::span<const int32_t> source_blocks,
                                const TensorView& destination,
                                std::span<const int32_t> destination_blocks) const {
  require_blocks("source", source);
  require_blocks("destination", destination);
  require(!destination.read_only, "destination is read-only");
  require(source.dtype == destination.dtype &&
              std::ranges::equal(std::span(source.shape).subspan(1, source.ndim - 1),
                                 std::span(destination.shape).subspan(1, destination.ndim - 1)),
          "cannot copy blocks of ", source, " to ", destination,
          ": their shape and type must be the same");
  require(source_blocks.size() == destination_blocks.size(), "there are ", source_blocks.size(),
          " source blocks but ", destination_blocks.size(), " destination blocks");
  std::vector<BlockMove> moves;
  moves.reserve(source_blocks.size());
  for (size_t index = 0; index < source_blocks.size(); ++index) {
    const BlockMove move{source_blocks[index], destination_blocks[index]};
    require(move.source >= 0 && move.source < source.shape[0], source, " has no block ",
            move.source);
    require(move.destination >= 0 && move.destination < destination.shape[0], destination,
            " has no block ", move.destination);
    moves.push_back(move);
  }
  if (moves.empty() || source.numel() == 0) {
    return;
  }
  copy_scattered(stream_, between_blocks(source, destination, moves));
}

void BufferManager::set_zero(const TensorView& tensor) const {
  require_contiguous("tensor", tensor);
  require(!tensor.read_only, "tensor is read-only");
  if (tensor.device == stream_.device()) {
    stream_.set_zero(tensor.data, num_bytes(tensor));
    return;
  }
  // CUDA cannot clear ordinary host memory, so the host does, after the copies queued so far.
  stream_.synchronize();
  CudaStream(Device{}).set_zero(tensor.data, num_bytes(tensor));
}

void BufferManager::require_reachable(const char* name, const TensorView& tensor) const {
  require(!tensor.device.is_cuda() || tensor.device == stream_.device(), name, " is on ",
          tensor.device, " but the stream is on ", stream_.device());
}

void BufferManager::require_contiguous(const char* name, const TensorView& tensor) const {
  require_reachable(name, tensor);
  require(tensor.is_contiguous(), name, " must be contiguous; call .contiguous() first");
}

void BufferManager::require_blocks(const char* name, const TensorView& tensor) const {
  require_reachable(name, tensor);
  require(is_made_of_blocks(tensor), name,
          " must be made of contiguous blocks that do not overlap, got ", tensor);
}

}  // namespace twinllm::runtime
