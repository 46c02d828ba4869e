#pragma once

#include <unistd.h>

#include <cerrno>
#include <span>
#include <system_error>

namespace twinllm {

/// Fills at most 256 bytes from the kernel's generator, which a forked process does not repeat.
/// `std::random_device` either keeps a file open or takes tens of microseconds on some CPUs.
template <typename Word, size_t kCount>
void fill_with_entropy(std::span<Word, kCount> words) {
  if (getentropy(words.data(), words.size_bytes()) != 0) {
    throw std::system_error(errno, std::generic_category(), "drawing random bytes");
  }
}

}  // namespace twinllm
