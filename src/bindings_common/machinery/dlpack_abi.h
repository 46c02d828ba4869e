#pragma once

#include <cstddef>
#include <cstdint>

/// The part of DLPack's binary interface, major version 1, that twinllm uses.
namespace twinllm::bindings::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr const char* kLegacyCapsule = "dltensor";
inline constexpr const char* kVersionedCapsule = "dltensor_versioned";
inline constexpr const char* kExchangeCapsule = "dlpack_exchange_api";

inline constexpr int32_t kCpu = 1;
inline constexpr int32_t kCuda = 2;
inline constexpr int32_t kCudaHost = 3;

enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBfloat = 4, kComplex = 5, kBool = 6 };

struct Version {
  uint32_t major;
  uint32_t minor;
};

struct DataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;

  bool operator==(const DataType&) const = default;
};

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  DataType dtype;
  int64_t* shape;
  /// In items. Null, from an exporter older than DLPack 1.2, means no gaps.
  int64_t* strides;
  uint64_t byte_offset;

  [[nodiscard]] bool is_on_host() const { return device_type == kCpu || device_type == kCudaHost; }
  [[nodiscard]] std::byte* first_item() const {
    return static_cast<std::byte*>(data) + byte_offset;
  }
};

struct LegacyManagedTensor {
  Tensor tensor;
  void* context;
  void (*deleter)(LegacyManagedTensor*);
};

struct ManagedTensor {
  Version version;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  Tensor tensor;
};

/// The table behind a class's `__dlpack_c_exchange_api__`. A function returns 0, or sets a Python
/// error.
struct ExchangeApi {
  Version version;
  const ExchangeApi* previous;
  void* allocate;
  int (*export_managed)(void* object, ManagedTensor** out);
  void* import_managed;
  /// May be null. The shape and the strides belong to the object.
  int (*export_view)(void* object, Tensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

}  // namespace twinllm::bindings::dlpack
