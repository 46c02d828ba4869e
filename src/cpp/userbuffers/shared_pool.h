#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/tensor_view.h"
#include "userbuffers/region.h"

namespace twinllm::userbuffers {

/// Memory that any process of the same user on this host can map, with no world of ranks.
class SharedPool {
 public:
  SharedPool(int64_t size, Device device);

  /// The bytes. They live as long as the result, whatever becomes of this object.
  [[nodiscard]] SharedTensor tensor() const;
  /// Versioned bytes for `open`. They are of no use to another user or host.
  [[nodiscard]] std::string handle() const;
  /// Maps another process's pool for `device`. Empty if it is out of reach from here.
  static std::optional<SharedTensor> open(std::string_view handle, Device device);

 private:
  int64_t size_;
  Device device_;
  std::shared_ptr<Region> region_;
  /// Tells how to map the region. CUDA's own handle asks for no permission, so it stays in here.
  SharedMemory note_;
};

}  // namespace twinllm::userbuffers
