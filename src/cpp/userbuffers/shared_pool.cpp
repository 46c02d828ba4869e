#include "userbuffers/shared_pool.h"

#include <unistd.h>

#include <cstring>
#include <utility>

#include "base/byte_stream.h"
#include "runtime/devices.h"

namespace twinllm::userbuffers {
namespace {

constexpr ByteFormat kFormat{"a SharedPool's handle", 0x50535754, 1};  // "TWSP"
constexpr int64_t kMaxSize = int64_t{1} << 44;

struct Note {
  int64_t size = 0;
  bool is_cuda = false;
  RegionHandle region;
};

std::shared_ptr<Region> new_region(int64_t size, Device device) {
  require(size >= 1 && size <= kMaxSize, "size must be from 1 to ", kMaxSize, " bytes, got ", size);
  runtime::require_device(device);
  return std::make_shared<Region>(device, size);
}

SharedTensor bytes_of(std::shared_ptr<Region> region, int64_t size, Device device) {
  const TensorView view = TensorView::contiguous(region->data(), DataType::kUint8, device, {size});
  return {view, std::move(region)};
}

}  // namespace

SharedPool::SharedPool(int64_t size, Device device)
    : size_(size), device_(device), region_(new_region(size, device)), note_(sizeof(Note)) {
  const Note note{size, device.is_cuda(), region_->handle()};
  std::memcpy(note_.data(), &note, sizeof(note));
}

SharedTensor SharedPool::tensor() const {
  return bytes_of(region_, size_, device_);
}

std::string SharedPool::handle() const {
  ByteWriter writer(kFormat);
  writer.record(note_.address());
  return writer.take();
}

std::optional<SharedTensor> SharedPool::open(std::string_view handle, Device device) {
  runtime::require_device(device);
  ByteReader reader(kFormat, handle);
  const auto address = reader.record<SharedMemoryAddress>();
  reader.require_end();
  // CUDA does not let a process open its own memory.
  if (!address.is_offered() || (device.is_cuda() && address.process == getpid())) {
    return std::nullopt;
  }
  try {
    Note note;
    std::memcpy(&note, SharedMemory(address, sizeof(Note)).data(), sizeof(note));
    if (note.is_cuda != device.is_cuda()) {
      return std::nullopt;
    }
    return bytes_of(std::make_shared<Region>(device, note.size, note.region), note.size, device);
  } catch (const std::runtime_error&) {
    return std::nullopt;  // The owner has just left, or the two GPUs have no path between them.
  }
}

}  // namespace twinllm::userbuffers
