#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/error.h"

namespace twinllm {

static_assert(std::endian::native == std::endian::little, "stored numbers are little-endian");

/// What a stored format starts with, and what errors call it.
struct ByteFormat {
  const char* name;
  uint32_t magic;
  uint32_t version;
};

class ByteWriter {
 public:
  explicit ByteWriter(const ByteFormat& format) {
    number(format.magic);
    number(format.version);
  }

  template <typename T>
  void number(T value) {
    static_assert(std::is_arithmetic_v<T>);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  /// A struct of numbers. It has no padding, which would carry stray bytes along.
  template <typename T>
  void record(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  /// A string or a vector of numbers, after its length.
  template <typename List>
  void list(const List& values) {
    number(static_cast<uint32_t>(values.size()));
    bytes_.append(reinterpret_cast<const char*>(values.data()),
                  values.size() * sizeof(typename List::value_type));
  }
  [[nodiscard]] std::string_view written() const { return bytes_; }
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Reads what a `ByteWriter` wrote, and refuses anything else before it allocates for it.
class ByteReader {
 public:
  ByteReader(const ByteFormat& format, std::string_view bytes) : name_(format.name), rest_(bytes) {
    require(bytes.size() >= sizeof(format.magic) && number<uint32_t>() == format.magic,
            "these bytes are not ", name_);
    const auto version = number<uint32_t>();
    require(version == format.version, "this is ", name_, " of version ", version, ", but version ",
            format.version, " is needed; run the same twinllm on both sides");
  }

  template <typename T>
  T number() {
    T value;
    take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }
  template <typename T>
  T record() {
    static_assert(std::has_unique_object_representations_v<T>);
    return number<T>();
  }
  template <typename List>
  List list() {
    const size_t size = number<uint32_t>();
    const std::string_view bytes = take(size * sizeof(typename List::value_type));
    List values(size, {});
    bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
    return values;
  }
  void require_end() const {
    require(rest_.empty(), "this is ", name_, " with ", rest_.size(), " bytes too many");
  }

 private:
  std::string_view take(size_t size) {
    require(size <= rest_.size(), "this is ", name_, " cut short or damaged");
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  const char* name_;
  std::string_view rest_;
};

}  // namespace twinllm
