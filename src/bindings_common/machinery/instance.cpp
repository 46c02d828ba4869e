#include "bindings_common/machinery/instance.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "bindings_common/machinery/library.h"

namespace twinllm::bindings {
namespace {

/// References that the core has let go of, perhaps without the GIL or halfway through a change.
class DroppedInstances {
 public:
  static void add(PyObject* object) {
    const std::scoped_lock lock(mutex);
    objects().push_back(object);
    any = true;
  }

  static std::vector<PyObject*> take() {
    const std::scoped_lock lock(mutex);
    any = false;
    return std::exchange(objects(), {});
  }

  static inline std::atomic<bool> any = false;

 private:
  /// Never destroyed, like the classes.
  static std::vector<PyObject*>& objects() {
    static auto* const list = new std::vector<PyObject*>;
    return *list;
  }

  static inline std::mutex mutex;
};

Instance& storage_of(const Class& cls, PyObject* source) {
  if (!PyObject_TypeCheck(source, cls.type)) [[unlikely]] {
    refuse_type(cls.name, source);
  }
  return library::storage(source);
}

void fill(Instance& instance, Class& cls, PyObject* self, std::shared_ptr<void> object) {
  if (!cls.value) {
    cls.wrappers[object.get()] = self;
  }
  instance.cls = &cls;
  instance.self = self;
  instance.object = std::move(object);
  ++cls.num_instances;
}

}  // namespace

Instance::~Instance() {
  if (cls == nullptr) {
    return;
  }
  --cls->num_instances;
  const auto entry = cls->wrappers.find(object.get());
  if (entry != cls->wrappers.end() && entry->second == self) {
    cls->wrappers.erase(entry);
  }
  detach();
  object.reset();
  release_dropped_instances();
}

void Instance::detach() {
  if (parent) {
    std::erase(library::storage(parent.get()).children, this);
    parent = {};
  }
}

Instance& instance_of(const Class& cls, PyObject* source) {
  Instance& instance = storage_of(cls, source);
  if (instance.cls != &cls) [[unlikely]] {
    throw ConversionError{PyExc_TypeError,
                          concat(" is not initialised: ", cls.name, ".__init__ was not called")};
  }
  return instance;
}

Instance& blank_instance_of(const Class& cls, PyObject* self) {
  Instance& instance = storage_of(cls, self);
  if (instance.cls != nullptr) {
    raise(PyExc_TypeError, concat("this ", cls.name, " is already initialised"));
  }
  return instance;
}

void initialise(Class& cls, PyObject* self, std::shared_ptr<void> object) {
  fill(blank_instance_of(cls, self), cls, self, std::move(object));
}

std::shared_ptr<void> share_instance(const Class& cls, PyObject* source) {
  const Instance& instance = instance_of(cls, source);
  if (cls.value || Py_IS_TYPE(source, cls.type)) {
    return instance.object;
  }
  return {instance.object.get(),
          [self = Py_NewRef(source)](void* /*object*/) { DroppedInstances::add(self); }};
}

void release_dropped_instances() {
  if (DroppedInstances::any) [[unlikely]] {
    for (PyObject* object : DroppedInstances::take()) {
      Py_DECREF(object);
    }
  }
}

PyObject* find_wrapper(const Class& cls, const void* object) {
  const auto entry = cls.wrappers.find(object);
  return entry != cls.wrappers.end() && is_alive(entry->second) ? entry->second : nullptr;
}

Object wrap(Class& cls, std::shared_ptr<void> object) {
  if (object == nullptr) {
    return Object::none();
  }
  if (PyObject* wrapper = find_wrapper(cls, object.get())) {
    return Object::borrow(wrapper);
  }
  Object self = library::allocate(cls.type);
  fill(library::storage(self.get()), cls, self.get(), std::move(object));
  return self;
}

void refuse_unbound(const std::type_info& type) {
  fail<std::logic_error>("a signature uses the C++ type ", type.name(),
                         ", which is not bound and has no Convert");
}

}  // namespace twinllm::bindings
