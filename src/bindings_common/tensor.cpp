#include <bit>

#include "base/error.h"
#include "bindings_common/api.h"
#include "runtime/cuda_stream.h"

namespace twinllm::bindings {

struct Shape {
  std::vector<int64_t> sizes;
};

template <>
struct Convert<Shape> {
  static std::string name(Flow /*flow*/) { return "tuple[int, ...]"; }
  static Object dump(const Shape& shape) {
    return Object::steal(PyList_AsTuple(bindings::dump(shape.sizes).get()));
  }
};

namespace {

using IntPair = std::pair<int32_t, int32_t>;

const TensorView& view_of(const ExportedTensor& self) {
  return self.tensor.view;
}

/// DLPack has the exporter hold back the consumer's stream until the tensor's own has caught up.
/// It writes the default stream as None or 1, and -1 for a consumer that sees to this itself.
void order_streams(const TensorView& view, intptr_t consumer_id) {
  const auto canonical = [](intptr_t id) { return std::bit_cast<StreamHandle>(id == 1 ? 0 : id); };
  const runtime::CudaStream producer(view.device, canonical(std::bit_cast<intptr_t>(view.stream)));
  const runtime::CudaStream consumer(view.device, canonical(consumer_id));
  // A graph cannot depend on work outside it.
  if (consumer_id < 0 || consumer.handle() == producer.handle() || consumer.is_capturing() ||
      producer.is_capturing()) {
    return;
  }
  runtime::CudaEvent event(view.device);
  producer.record(event);
  consumer.wait(event);
}

Object to_dlpack(const std::shared_ptr<ExportedTensor>& self, std::optional<intptr_t> stream,
                 std::optional<IntPair> max_version, std::optional<IntPair> dl_device,
                 std::optional<bool> copy) {
  const Device device = view_of(*self).device;
  if (copy.value_or(false) || (dl_device && dl_device != dlpack_device(device))) {
    raise(PyExc_BufferError, concat("this tensor is only exported in place, on ", device));
  }
  if (device.is_cuda()) {
    order_streams(view_of(*self), stream.value_or(1));
  }
  return export_tensor(self, max_version && max_version->first >= 1);
}

Shape shape_of(const ExportedTensor& self) {
  const TensorView& view = view_of(self);
  return {{view.shape.begin(), view.shape.begin() + view.ndim}};
}

void bind(Module& m) {
  HandleClass<ExportedTensor>(m, "Tensor",
                              "Memory of the runtime's. torch.from_dlpack and numpy.from_dlpack "
                              "take it without a copy, and their results keep it alive.")
      .property("shape", shape_of, "The size of each dimension.")
      .property(
          "dtype", [](const ExportedTensor& self) { return view_of(self).dtype; },
          "The type of the items.")
      .property(
          "device", [](const ExportedTensor& self) { return concat(view_of(self).device); },
          "Where the memory is, as torch spells it.")
      .method("__dlpack__", to_dlpack, "A DLPack capsule for the memory.",
              {arg("stream", std::nullopt), arg("max_version", std::nullopt),
               arg("dl_device", std::nullopt), arg("copy", std::nullopt)})
      .method(
          "__dlpack_device__",
          [](const ExportedTensor& self) { return dlpack_device(view_of(self).device); },
          "DLPack's device type and device id.")
      .method(
          "__repr__",
          [](const ExportedTensor& self) { return concat("<Tensor ", view_of(self), '>'); },
          "Shows the type, the shape and the device.");
}

const Registration kRegistration("", bind);

}  // namespace
}  // namespace twinllm::bindings
