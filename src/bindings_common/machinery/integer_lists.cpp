#include "bindings_common/machinery/integer_lists.h"

#include <bit>
#include <cstring>
#include <span>
#include <string_view>

#include "base/error.h"
#include "bindings_common/machinery/containers.h"
#include "bindings_common/machinery/dlpack.h"

namespace twinllm::bindings {
namespace {

/// A range or a broadcast array can claim any length at no cost to the caller.
constexpr Py_ssize_t kMaxItems = Py_ssize_t{1} << 26;
constexpr const char* kExpected = "a list, tuple, range, array or CPU tensor of integers";

struct IntegerArray {
  const std::byte* data;
  int64_t size;
  int64_t stride_bytes;
  int64_t item_bytes;
  bool is_signed;
};

/// `bytes` offers a buffer of integers, but holds text or binary data.
bool is_array(PyObject* source) {
  return PyObject_CheckBuffer(source) != 0 && !PyBytes_Check(source) && !PyByteArray_Check(source);
}

void check_length(int64_t size) {
  if (size > kMaxItems) {
    throw ConversionError{PyExc_ValueError, concat(" must hold at most ", kMaxItems, " integers")};
  }
}

void check_array(bool holds_integers, int ndim) {
  if (!holds_integers) {
    throw ConversionError{PyExc_TypeError, " must have an integer dtype in native byte order"};
  }
  if (ndim != 1) {
    throw ConversionError{PyExc_TypeError, concat(" must have one dimension, got ", ndim)};
  }
}

template <typename T>
T load_checked(const Object& item, Py_ssize_t index, Call& call) {
  try {
    return Convert<T>::load(item.get(), call);
  } catch (const ConversionError& error) {
    refuse_item(error, index);
  }
}

template <typename T, typename Item>
std::vector<T> copy_items(const IntegerArray& array, Call& call) {
  if constexpr (std::is_same_v<T, Item>) {
    if (array.stride_bytes == sizeof(T) && std::bit_cast<uintptr_t>(array.data) % sizeof(T) == 0) {
      const auto* first = reinterpret_cast<const T*>(array.data);
      return {first, first + array.size};
    }
  }
  std::vector<T> values(array.size);
  for (int64_t index = 0; index < array.size; ++index) {
    Item item = 0;
    std::memcpy(&item, array.data + index * array.stride_bytes, sizeof(item));
    values[index] =
        std::in_range<T>(item) ? static_cast<T>(item) : load_checked<T>(dump(item), index, call);
  }
  return values;
}

template <typename T, typename Signed>
std::vector<T> copy_either_sign(const IntegerArray& array, Call& call) {
  return array.is_signed ? copy_items<T, Signed>(array, call)
                         : copy_items<T, std::make_unsigned_t<Signed>>(array, call);
}

template <typename T>
std::vector<T> from_array(const IntegerArray& array, Call& call) {
  check_length(array.size);
  switch (array.item_bytes) {
    case 1:
      return copy_either_sign<T, int8_t>(array, call);
    case 2:
      return copy_either_sign<T, int16_t>(array, call);
    case 4:
      return copy_either_sign<T, int32_t>(array, call);
    default:
      return copy_either_sign<T, int64_t>(array, call);
  }
}

template <typename T>
std::vector<T> from_buffer(PyObject* source, Call& call) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(source, &buffer, PyBUF_RECORDS_RO) < 0) {
    PyErr_Clear();
    refuse_type(kExpected, source);
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  static_assert(std::endian::native == std::endian::little);
  std::string_view format = buffer.format != nullptr ? buffer.format : "B";
  format.remove_prefix(format.find_first_of("@=<") == 0 ? 1 : 0);
  check_array(format.size() == 1 && format.find_first_of("bhilqnBHILQN") == 0, buffer.ndim);
  return from_array<T>({.data = static_cast<const std::byte*>(buffer.buf),
                        .size = buffer.shape[0],
                        .stride_bytes = buffer.strides ? buffer.strides[0] : buffer.itemsize,
                        .item_bytes = buffer.itemsize,
                        .is_signed = format.find_first_of("bhilqn") == 0},
                       call);
}

template <typename T>
std::vector<T> from_tensor(PyObject* source, Call& call) {
  const dlpack::Tensor tensor = dlpack::borrow(source, call).tensor;
  if (!tensor.is_on_host()) {
    throw ConversionError{PyExc_TypeError, " must be on the CPU; call .cpu() first"};
  }
  const auto [code, bits, lanes] = tensor.dtype;
  check_array((code == dlpack::kInt || code == dlpack::kUInt) && bits >= 8 && lanes == 1,
              tensor.ndim);
  return from_array<T>({.data = tensor.first_item(),
                        .size = tensor.shape[0],
                        .stride_bytes = (tensor.strides ? tensor.strides[0] : 1) * (bits / 8),
                        .item_bytes = bits / 8,
                        .is_signed = code == dlpack::kInt},
                       call);
}

template <typename T>
std::vector<T> from_range(PyObject* source, Call& call) {
  const Py_ssize_t size = PyObject_Length(source);
  PyErr_Clear();  // A length that overflows is refused like any other that is too great.
  check_length(size < 0 ? PY_SSIZE_T_MAX : size);
  const Object iterator = Object::steal(PyObject_GetIter(source));
  std::vector<T> values(size);
  for (Py_ssize_t index = 0; index < size; ++index) {
    values[index] = load_checked<T>(Object::steal(PyIter_Next(iterator.get())), index, call);
  }
  return values;
}

/// Reads from `index` for as long as the items are small ints, and returns where that ends.
template <typename T>
Py_ssize_t read_small_ints(PyObject* const* items, Py_ssize_t index, std::span<T> values) {
  const Py_ssize_t size = std::ssize(values);
#pragma GCC unroll 8
  for (; index < size; ++index) {
    int64_t value = 0;
    // A small int fits any signed `T` here.
    if (!read_small_int(items[index], value) || (std::is_unsigned_v<T> && value < 0)) [[unlikely]] {
      break;
    }
    values[index] = static_cast<T>(value);
  }
  return index;
}

template <typename T>
std::vector<T> from_list_or_tuple(PyObject* source, Call& call) {
  const Py_ssize_t size = PySequence_Fast_GET_SIZE(source);
  std::vector<T> values(size);
  Py_ssize_t index = 0;
  while ((index = read_small_ints<T>(PySequence_Fast_ITEMS(source), index, values)) < size) {
    // This may run an `__index__` written in Python, and with it other threads.
    values[index] = load_item<T>(source, index, call);
    ++index;
    if (PySequence_Fast_GET_SIZE(source) != size) {
      throw ConversionError{PyExc_RuntimeError, " changed size while it was being read"};
    }
  }
  return values;
}

}  // namespace

bool is_integer_list(PyObject* source) {
  if (is_one_integer(source)) {
    return false;  // A NumPy scalar offers a buffer too.
  }
  return is_list_or_tuple(source) || PyRange_Check(source) || is_array(source) ||
         dlpack::is_exporter(source);
}

template <typename T>
std::vector<T> load_integer_list(PyObject* source, Call& call) {
  if (is_list_or_tuple(source)) {
    return from_list_or_tuple<T>(source, call);
  }
  if (is_array(source)) {
    return from_buffer<T>(source, call);
  }
  if (PyRange_Check(source)) {
    return from_range<T>(source, call);
  }
  if (!dlpack::is_exporter(source)) {
    refuse_type(kExpected, source);
  }
  return from_tensor<T>(source, call);
}

template std::vector<int32_t> load_integer_list(PyObject*, Call&);
template std::vector<int64_t> load_integer_list(PyObject*, Call&);
template std::vector<uint32_t> load_integer_list(PyObject*, Call&);
template std::vector<uint64_t> load_integer_list(PyObject*, Call&);

}  // namespace twinllm::bindings
