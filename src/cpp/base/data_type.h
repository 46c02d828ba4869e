#pragma once

#include <cstdint>
#include <iosfwd>

namespace twinllm {

enum class DataType : uint8_t { kFloat, kHalf, kBf16, kInt32, kInt64, kUint8 };

constexpr int64_t size_of(DataType type) {
  switch (type) {
    case DataType::kUint8:
      return 1;
    case DataType::kHalf:
    case DataType::kBf16:
      return 2;
    case DataType::kFloat:
    case DataType::kInt32:
      return 4;
    case DataType::kInt64:
      return 8;
  }
  return 0;
}

constexpr bool is_floating(DataType type) {
  return type == DataType::kFloat || type == DataType::kHalf || type == DataType::kBf16;
}

/// Writes torch's name for the type.
std::ostream& operator<<(std::ostream& out, DataType type);

}  // namespace twinllm
