#include "userbuffers/user_buffers_manager.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/byte_stream.h"
#include "base/error.h"
#include "base/rounding.h"
#include "runtime/buffer_manager.h"
#include "runtime/devices.h"

namespace twinllm::userbuffers {
namespace {

constexpr ByteFormat kFormat{"a UserBuffersManager's handle", 0x42555754, 1};  // "TWUB"
constexpr int64_t kBufferAlignment = 256;
constexpr int64_t kMaxPoolSize = int64_t{1} << 40;

struct Handle {
  int32_t rank;
  int32_t num_ranks;
  int64_t is_on_gpu;
  int64_t pool_size;
  RegionHandle region;
};

Handle read_handle(const std::string& bytes, int32_t rank) {
  ByteReader reader(kFormat, bytes);
  const auto handle = reader.record<Handle>();
  reader.require_end();
  require(handle.rank == rank, "handle ", rank, " belongs to rank ", handle.rank,
          "; give them in the order of the ranks");
  return handle;
}

std::string gone_cause(int32_t rank, const Region& region) {
  return concat("rank ", rank, " (process ", region.handle().address.process,
                ") has ended or left the group");
}

}  // namespace

UserBuffersManager::UserBuffersManager(const WorldConfig& world, int64_t pool_size, Device device,
                                       std::chrono::nanoseconds timeout)
    : world_(world), pool_size_(pool_size), device_(device), timeout_(timeout), process_(getpid()) {
  world.validate();
  require(world.size() <= kMaxRanks, "user buffers serve at most ", kMaxRanks, " ranks, not ",
          world.size());
  require(pool_size >= 1 && pool_size <= kMaxPoolSize, "pool_size must be from 1 to ", kMaxPoolSize,
          " bytes, got ", pool_size);
  require(timeout.count() > 0, "timeout must be above 0");
  runtime::require_device(device);
  alarm_ = runtime::BufferManager({device, nullptr}).pinned({sizeof(Alarm)}, DataType::kUint8);
  regions_.resize(world.size());
  regions_[world.rank] = std::make_shared<Region>(device, kSignalBytes + pool_size);
}

UserBuffersManager::~UserBuffersManager() {
  close();
}

std::unique_lock<std::mutex> UserBuffersManager::lock() const {
  require_state(getpid() == process_, "these user buffers belong to process ", process_,
                " and cannot be used after a fork");
  return std::unique_lock(mutex_);
}

std::string UserBuffersManager::handle() const {
  const auto held = lock();
  require_state(failure_.empty(), failure_);
  ByteWriter writer(kFormat);
  writer.record(Handle{world_.rank, world_.size(), device_.is_cuda() ? 1 : 0, pool_size_,
                       regions_[world_.rank]->handle()});
  return writer.take();
}

void UserBuffersManager::connect(std::span<const std::string> handles) {
  require(std::ssize(handles) == world_.size(), "connect takes a handle for each of ",
          world_.size(), " ranks, got ", handles.size());
  require(handles[world_.rank] == handle(), "handle ", world_.rank, " must be this manager's own");
  const auto held = lock();
  require_state(failure_.empty(), failure_);
  Regions regions = regions_;
  for (int32_t rank = 0; rank < world_.size(); ++rank) {
    if (rank == world_.rank) {
      continue;
    }
    require_state(!regions[rank], "this manager is connected already");
    const Handle peer = read_handle(handles[rank], rank);
    require(peer.num_ranks == world_.size() && peer.pool_size == pool_size_ &&
                (peer.is_on_gpu != 0) == device_.is_cuda(),
            "rank ", rank, " has a pool of ", peer.pool_size, " bytes for ", peer.num_ranks,
            " ranks on a ", peer.is_on_gpu != 0 ? "GPU" : "CPU", ", unlike this rank");
    require_state(peer.region.address.is_offered(), "rank ", rank,
                  " cannot be reached: it has ended, or has another host, container or user");
    regions[rank] = std::make_shared<Region>(device_, kSignalBytes + pool_size_, peer.region);
  }
  regions_ = std::move(regions);
}

std::shared_ptr<UBBuffer> UserBuffersManager::allocate_userbuffers(int64_t size) {
  require(size >= 1, "a buffer has at least 1 byte, not ", size);
  const auto held = lock();
  require_state(failure_.empty(), failure_);
  int64_t start = 0;
  for (const auto& [offset, buffer] : buffers_) {
    if (offset - start >= size) {
      break;
    }
    start = round_up(offset + buffer->size, kBufferAlignment);
  }
  if (size > pool_size_ - start) {
    fail<OutOfMemory>("the pool of ", pool_size_, " bytes has no gap of ", size,
                      "; release a buffer or raise pool_size");
  }
  return buffers_[start] = std::make_shared<UBBuffer>(UBBuffer{weak_from_this(), start, size});
}

bool UserBuffersManager::holds(const UBBuffer& buffer) const {
  const auto held = lock();
  const auto found = buffers_.find(buffer.offset);
  return found != buffers_.end() && found->second.get() == &buffer;
}

void UserBuffersManager::release_buffer(const UBBuffer& buffer) {
  require(buffer.manager.lock().get() == this, "this buffer is from another manager");
  const auto held = lock();
  const auto found = buffers_.find(buffer.offset);
  require_state(found != buffers_.end() && found->second.get() == &buffer,
                "this buffer has been released already");
  buffers_.erase(found);
}

SharedTensor UserBuffersManager::tensor(const UBBuffer& buffer, std::optional<int32_t> rank) const {
  const int32_t index = rank.value_or(world_.rank);
  require(index >= 0 && index < world_.size(), "rank must be from 0 to ", world_.size() - 1,
          ", got ", index);
  require_state(holds(buffer), "this buffer has been released");
  const auto held = lock();
  const std::shared_ptr<Region>& region = regions_[index];
  require_state(region != nullptr, "the pool of rank ", index, " is not connected");
  return {TensorView::contiguous(region->data() + kSignalBytes + buffer.offset, DataType::kUint8,
                                 device_, {buffer.size}),
          region};
}

UserBuffersManager::Regions UserBuffersManager::connected_regions() const {
  const auto held = lock();
  require_state(failure_.empty(), failure_);
  require_state(std::ranges::count(regions_, nullptr) == 0, "call connect first");
  return regions_;
}

void UserBuffersManager::all_reduce(const TensorView& tensor) {
  TensorChecker("all_reduce", device_).floating("tensor", tensor);
  require(tensor.device == device_ && tensor.is_contiguous() && !tensor.read_only,
          "all_reduce: tensor must be contiguous, writable and on ", device_, ", got ", tensor);
  const Regions regions = connected_regions();
  const int64_t count = tensor.numel();
  const auto pool = std::bit_cast<uint64_t>(regions[world_.rank]->data() + kSignalBytes);
  const auto offset =
      static_cast<int64_t>(count == 0 ? 0 : std::bit_cast<uint64_t>(tensor.data) - pool);
  require(offset >= 0 && offset <= pool_size_ - count * size_of(tensor.dtype) &&
              offset % kVectorBytes == 0,
          "all_reduce: tensor must lie in one of this rank's buffers, and start on a multiple of ",
          kVectorBytes, " bytes");
  reduce(regions, offset, count, tensor);
}

void UserBuffersManager::barrier(StreamHandle stream) {
  reduce(connected_regions(), 0, 0, {.device = device_, .stream = stream});
}

void UserBuffersManager::reduce(const Regions& regions, int64_t offset, int64_t count,
                                const TensorView& like) {
  const std::unique_lock turn(reducing_, std::try_to_lock);
  require_state(turn.owns_lock(), "another thread is reducing through this manager");
  AllReduceArgs args{world_.rank, world_.size(), {}, kSignalBytes + offset, count, like.dtype};
  std::ranges::transform(regions, args.regions.begin(), &Region::data);
  try {
    if (device_.is_cuda()) {
      cuda::all_reduce(args, device_, like.stream, alarm_.view.as<Alarm>(), timeout_);
    } else {
      cpu::all_reduce(args, [&](int32_t rank, std::chrono::nanoseconds waited) {
        check_wait(*regions[rank], rank, waited);
      });
    }
  } catch (const std::exception& error) {
    give_up(error.what());  // The ranks are out of step for good.
    throw;
  }
}

void UserBuffersManager::check_wait(const Region& region, int32_t rank,
                                    std::chrono::nanoseconds waited) {
  if (!region.handle().address.is_offered()) {
    give_up(gone_cause(rank, region));
  } else if (waited > timeout_) {
    give_up(late_rank_cause(rank));
  }
  const auto held = lock();
  require_state(failure_.empty(), failure_);
}

void UserBuffersManager::check_health() {
  if (const int32_t late = std::atomic_ref(alarm_.view.as<Alarm>()->late_rank); late != 0) {
    give_up(late_rank_cause(late - 1));
  }
  const Regions regions = connected_regions();
  for (int32_t rank = 0; rank < world_.size(); ++rank) {
    if (rank != world_.rank) {
      check_wait(*regions[rank], rank, {});
    }
  }
}

std::string UserBuffersManager::late_rank_cause(int32_t rank) const {
  return concat("rank ", rank, " did not answer within ",
                std::chrono::duration<double>(timeout_).count(), " s");
}

void UserBuffersManager::give_up(const std::string& cause) {
  const auto held = lock();
  if (failure_.empty()) {
    failure_ = cause;
    std::atomic_ref(alarm_.view.as<Alarm>()->raised) = 1;
    regions_[world_.rank]->withdraw();
  }
}

void UserBuffersManager::close() {
  if (getpid() != process_) {
    return;
  }
  give_up("the user buffers are closed");
  Regions regions(world_.size());  // Declared before the lock: freeing waits for a GPU.
  const auto held = lock();
  regions_.swap(regions);
  buffers_.clear();
}

}  // namespace twinllm::userbuffers
