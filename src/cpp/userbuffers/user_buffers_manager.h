#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor_view.h"
#include "base/world_config.h"
#include "userbuffers/region.h"

namespace twinllm::userbuffers {

class UserBuffersManager;

/// A range that has the same place in the pool of every rank.
struct UBBuffer {
  std::weak_ptr<UserBuffersManager> manager;
  int64_t offset = 0;
  int64_t size = 0;
};

/// One rank's pool of buffers, which every rank on the host can address. All ranks must allocate,
/// release and reduce alike and in the same order. Every method is safe from any thread.
class UserBuffersManager : public std::enable_shared_from_this<UserBuffersManager> {
 public:
  /// No wait for another rank takes longer than `timeout`.
  UserBuffersManager(const WorldConfig& world, int64_t pool_size, Device device,
                     std::chrono::nanoseconds timeout);
  UserBuffersManager(const UserBuffersManager&) = delete;
  UserBuffersManager& operator=(const UserBuffersManager&) = delete;
  ~UserBuffersManager();

  [[nodiscard]] Device device() const { return device_; }
  /// Versioned bytes for the other ranks' `connect`.
  [[nodiscard]] std::string handle() const;
  /// Takes the handles of all ranks, in order.
  void connect(std::span<const std::string> handles);

  /// The first gap that fits.
  std::shared_ptr<UBBuffer> allocate_userbuffers(int64_t size);
  void release_buffer(const UBBuffer& buffer);
  [[nodiscard]] bool holds(const UBBuffer& buffer) const;
  /// The bytes of a rank's copy of the buffer, by default this rank's. The result keeps them
  /// mapped, whatever becomes of the manager.
  [[nodiscard]] SharedTensor tensor(const UBBuffer& buffer, std::optional<int32_t> rank) const;

  /// Sums a tensor in this rank's pool over the ranks, in place. A GPU only queues the work, so
  /// call `check_health` before trusting the result.
  void all_reduce(const TensorView& tensor);
  /// Holds back later work on `stream` until every rank has done its earlier work.
  void barrier(StreamHandle stream);

  /// Throws the cause if a rank has left, a wait has timed out or the manager is closed.
  void check_health();
  /// Ends all waits, those of the other ranks too, and lets go of the memory.
  void close();

 private:
  using Regions = std::vector<std::shared_ptr<Region>>;

  [[nodiscard]] std::unique_lock<std::mutex> lock() const;
  /// The pools of all ranks. Throws unless they are connected and nothing has failed.
  [[nodiscard]] Regions connected_regions() const;
  void reduce(const Regions& regions, int64_t offset, int64_t count, const TensorView& like);
  void check_wait(const Region& region, int32_t rank, std::chrono::nanoseconds waited);
  [[nodiscard]] std::string late_rank_cause(int32_t rank) const;
  /// Keeps the first cause, ends all waits and tells the other ranks.
  void give_up(const std::string& cause);

  WorldConfig world_;
  int64_t pool_size_;
  Device device_;
  std::chrono::nanoseconds timeout_;
  pid_t process_;
  /// Holds an `Alarm`.
  SharedTensor alarm_;
  /// Held through a whole all-reduce, unlike `mutex_`, which guards the members after it.
  std::mutex reducing_;
  mutable std::mutex mutex_;
  /// By rank. Those of the others are null until `connect`, and all are after `close`.
  Regions regions_;
  /// By offset.
  std::map<int64_t, std::shared_ptr<UBBuffer>> buffers_;
  std::string failure_;
};

}  // namespace twinllm::userbuffers
