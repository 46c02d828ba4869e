#include "bindings_common/machinery/dlpack.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace twinllm::bindings::dlpack {
namespace {

template <typename Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, ManagedTensor> ? kVersionedCapsule : kLegacyCapsule;

const ExchangeApi* look_up_exchange_api(PyObject* type) {
  PyObject* attribute = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
  const auto* api = static_cast<const ExchangeApi*>(
      attribute != nullptr ? PyCapsule_GetPointer(attribute, kExchangeCapsule) : nullptr);
  PyErr_Clear();
  Py_XDECREF(attribute);
  while (api != nullptr && api->version.major != kMajorVersion) {
    api = api->previous;
  }
  return api;
}

/// Null for a class that has only `__dlpack__`.
const ExchangeApi* exchange_api_of(PyObject* source) {
  // An entry owns its class, so that no other class can take its address.
  static std::array<std::pair<PyObject*, const ExchangeApi*>, 8> cache{};
  static size_t num_misses = 0;
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(source));
  for (const auto& [cached_type, api] : cache) {
    if (cached_type == type) {
      return api;
    }
  }
  const ExchangeApi* api = look_up_exchange_api(type);
  const auto evicted = std::exchange(cache[num_misses++ % cache.size()], {Py_NewRef(type), api});
  Py_XDECREF(evicted.first);
  return api;
}

/// Turns the exporter's pending error, as for a sparse tensor, into one that names the argument.
[[noreturn]] void refuse_export() {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) {
    throw PythonError{};
  }
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  const Object message = Object::steal(PyObject_Str(Object::steal(value).get()));
  const std::string_view reason = text_of(message.get());
  throw ConversionError{PyExc_ValueError, concat(" cannot be read through DLPack: ",
                                                 reason.substr(0, reason.find('\n')))};
}

/// Completes an import. A fake or a freed tensor has a shape but no memory.
Imported finish(Imported imported, const ExchangeApi* api) {
  const Tensor& tensor = imported.tensor;
  if (tensor.data == nullptr && std::count(tensor.shape, tensor.shape + tensor.ndim, 0) == 0) {
    throw ConversionError{PyExc_ValueError, " has no memory behind it"};
  }
  if (api != nullptr && tensor.device_type == kCuda &&
      api->current_stream(kCuda, tensor.device_id, &imported.stream) != 0) {
    refuse_export();
  }
  return imported;
}

template <typename Managed>
void release(Managed* managed) {
  if (managed->deleter != nullptr) {
    managed->deleter(managed);
  }
}

Imported adopt(ManagedTensor* managed) {
  std::shared_ptr<void> owner(managed, release<ManagedTensor>);
  if (managed->version.major != kMajorVersion) {
    throw ConversionError{PyExc_ValueError, concat(" uses DLPack ", managed->version.major,
                                                   ", but twinllm reads ", kMajorVersion)};
  }
  return {.tensor = managed->tensor,
          .read_only = (managed->flags & kReadOnlyFlag) != 0,
          .owner = std::move(owner)};
}

Object request_capsule(PyObject* source) {
  if (!is_exporter(source)) {
    refuse_type("a tensor or an array", source);
  }
  const Object method = Object::borrow(source).attribute("__dlpack__");
  const Object keywords = Object::steal(Py_BuildValue("{s(ii)}", "max_version", kMajorVersion, 0));
  PyObject* capsule = PyObject_VectorcallDict(method.get(), nullptr, 0, keywords.get());
  if (capsule == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_Clear();  // An exporter older than DLPack 1.0 does not know the keyword.
    capsule = PyObject_CallNoArgs(method.get());
  }
  if (capsule == nullptr) {
    refuse_export();
  }
  return Object::steal(capsule);
}

/// Renaming a capsule tells its exporter that the consumer will call the deleter.
Imported consume(const Object& capsule) {
  if (PyCapsule_IsValid(capsule.get(), kVersionedCapsule) != 0) {
    void* managed = PyCapsule_GetPointer(capsule.get(), kVersionedCapsule);
    check_status(PyCapsule_SetName(capsule.get(), "used_dltensor_versioned"));
    return adopt(static_cast<ManagedTensor*>(managed));
  }
  auto* managed =
      static_cast<LegacyManagedTensor*>(PyCapsule_GetPointer(capsule.get(), kLegacyCapsule));
  if (managed == nullptr) {
    refuse_export();
  }
  check_status(PyCapsule_SetName(capsule.get(), "used_dltensor"));
  return {.tensor = managed->tensor, .owner = {managed, release<LegacyManagedTensor>}};
}

/// Its deleter touches no Python object, so a consumer may call it from any thread.
template <typename Managed>
Object make_capsule(Managed managed, std::shared_ptr<const void> owner) {
  struct Export {
    Managed managed;
    std::shared_ptr<const void> owner;
  };
  auto exported = std::make_unique<Export>(Export{managed, std::move(owner)});
  exported->managed.context = exported.get();
  exported->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  const auto release_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) != 0) {
      release(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>)));
    }
  };
  Object capsule =
      Object::steal(PyCapsule_New(&exported->managed, kCapsuleName<Managed>, release_if_unused));
  std::ignore = exported.release();
  return capsule;
}

}  // namespace

bool is_exporter(PyObject* source) {
  return exchange_api_of(source) != nullptr ||
         PyObject_HasAttrString(reinterpret_cast<PyObject*>(Py_TYPE(source)), "__dlpack__") != 0;
}

Imported share(PyObject* source) {
  const ExchangeApi* api = exchange_api_of(source);
  if (api == nullptr) {
    return finish(consume(request_capsule(source)), api);
  }
  ManagedTensor* managed = nullptr;
  if (api->export_managed(source, &managed) != 0) {
    refuse_export();
  }
  return finish(adopt(managed), api);
}

Imported borrow(PyObject* source, Call& call) {
  const ExchangeApi* api = exchange_api_of(source);
  if (api == nullptr || api->export_view == nullptr) {
    Imported imported = share(source);
    call.owners.push_back(std::move(imported.owner));
    return imported;
  }
  Imported imported;
  if (api->export_view(source, &imported.tensor) != 0) {
    refuse_export();
  }
  return finish(std::move(imported), api);
}

Object export_capsule(const Tensor& tensor, std::shared_ptr<const void> owner, bool read_only,
                      bool versioned) {
  if (versioned) {
    const uint64_t flags = read_only ? kReadOnlyFlag : 0;
    return make_capsule(
        ManagedTensor{.version = {kMajorVersion, 0}, .flags = flags, .tensor = tensor},
        std::move(owner));
  }
  if (read_only) {
    raise(PyExc_BufferError, "a read-only tensor needs a consumer that knows DLPack 1.0");
  }
  return make_capsule(LegacyManagedTensor{.tensor = tensor}, std::move(owner));
}

}  // namespace twinllm::bindings::dlpack
