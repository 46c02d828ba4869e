#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace twinllm::userbuffers {

/// Where another process of the same user on the same host finds a `SharedMemory`.
struct SharedMemoryAddress {
  int32_t process = 0;
  int32_t descriptor = 0;
  /// Random, since other hosts and later processes reuse the two numbers.
  std::array<uint32_t, 4> token{};

  /// Whether the owner is alive, can be seen from here and has not withdrawn the memory.
  [[nodiscard]] bool is_offered() const;
};

/// Host memory with no name in any file system. It is reached through its owner's descriptor in
/// /proc, which only the owning user can open, and it is freed with its last mapping however the
/// processes end.
class SharedMemory {
 public:
  /// New zeros, on offer to other processes. Pages cost nothing until they are written.
  explicit SharedMemory(size_t bytes);
  /// Maps what another process offers.
  SharedMemory(const SharedMemoryAddress& address, size_t bytes);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] const SharedMemoryAddress& address() const { return address_; }
  /// Ends the offer. Mappings stay valid.
  void withdraw() { offered_.reset(); }

 private:
  /// An open file.
  struct Descriptor {
    Descriptor(int opened, const char* action);
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    int number;
  };

  void map(const Descriptor& file);

  SharedMemoryAddress address_;
  size_t bytes_;
  std::optional<Descriptor> offered_;
  std::byte* data_ = nullptr;
};

}  // namespace twinllm::userbuffers
