#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace twinllm::runtime {

enum class MemoryType : uint8_t { kCpu, kPinned, kGpu };

/// The bytes in this process's live buffers. Memory that torch owns is not counted.
class MemoryCounters {
 public:
  static MemoryCounters& instance() {
    static MemoryCounters counters;
    return counters;
  }

  [[nodiscard]] int64_t bytes(MemoryType type) const { return bytes_[static_cast<size_t>(type)]; }
  void add(MemoryType type, int64_t bytes) { bytes_[static_cast<size_t>(type)] += bytes; }

 private:
  MemoryCounters() = default;

  std::array<std::atomic<int64_t>, 3> bytes_{};
};

}  // namespace twinllm::runtime
