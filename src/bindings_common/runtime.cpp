#include <bit>

#include "base/error.h"
#include "bindings_common/api.h"
#include "runtime/buffer_manager.h"
#include "runtime/devices.h"

namespace twinllm::bindings {
namespace {

using runtime::BufferManager;
using runtime::CudaEvent;
using runtime::CudaStream;
using runtime::MemoryCounters;
using runtime::MemoryType;

Device device_named(const std::optional<std::string>& name) {
  return name ? runtime::parse_device(*name) : runtime::default_device();
}

template <typename T>
std::string device_name(const T& self) {
  return concat(self.device());
}

template <typename T>
void synchronize(const T& self) {
  const GilRelease unlocked;
  self.synchronize();
}

template <MemoryType Type>
int64_t count_bytes(const MemoryCounters& self) {
  return self.bytes(Type);
}

void bind_event(Module& m) {
  HandleClass<CudaEvent>(m, "CudaEvent",
                         "A point in a stream's work. The device is the current GPU by default, or "
                         "the CPU where there is none.")
      .constructor(
          [](const std::optional<std::string>& device, bool enable_timing) {
            return std::make_shared<CudaEvent>(device_named(device), enable_timing);
          },
          {arg("device", std::nullopt), arg("enable_timing", false)})
      .property("device", device_name<CudaEvent>, "'cpu' or 'cuda:N'.")
      .method("query", &CudaEvent::query, "Whether the work before the last record has ended.")
      .method("synchronize", synchronize<CudaEvent>, "Waits until `query` would be true.")
      .method("elapsed_time", &CudaEvent::elapsed_time,
              "Milliseconds from this event to `end`. Both need enable_timing.", {"end"});
}

void bind_stream(Module& m) {
  HandleClass<CudaStream>(m, "CudaStream",
                          "A new queue of work, on the current GPU by default, or on the CPU where "
                          "there is none. On the CPU, work is done as it is queued.")
      .constructor(
          [](const std::optional<std::string>& device) {
            return std::make_shared<CudaStream>(device_named(device));
          },
          {arg("device", std::nullopt)})
      .static_method("current",
                     [](const TensorView& tensor) {
                       runtime::require_device(tensor.device);
                       return std::make_shared<CudaStream>(tensor.device, tensor.stream);
                     },
                     "The stream that torch is using on the tensor's device.", {"tensor"})
      .property("device", device_name<CudaStream>, "'cpu' or 'cuda:N'.")
      .property(
          "cuda_stream",
          [](const CudaStream& self) { return std::bit_cast<uint64_t>(self.handle()); },
          "The handle, for torch.cuda.ExternalStream.")
      .method("synchronize", synchronize<CudaStream>, "Waits for all work queued so far.")
      .method("record", &CudaStream::record, "Marks the work queued so far.", {"event"})
      .method("wait", &CudaStream::wait, "Holds back later work until the event is reached.",
              {"event"});
}

void bind_buffers(Module& m) {
  HandleClass<BufferManager>(m, "BufferManager",
                             "Allocates zeroed buffers, which may outlive it, and copies on a "
                             "stream: a new one on the default device, unless one is given.")
      .constructor(
          [](const std::optional<std::shared_ptr<CudaStream>>& stream) {
            return std::make_shared<BufferManager>(stream ? **stream
                                                          : CudaStream(runtime::default_device()));
          },
          {arg("stream", std::nullopt)})
      .property(
          "stream",
          [](const BufferManager& self) { return std::make_shared<CudaStream>(self.stream()); },
          "The stream that copies are queued on.")
      .method("cpu", &BufferManager::cpu, "Ordinary host memory.", {"shape", "dtype"})
      .method("pinned", &BufferManager::pinned,
              "Host memory that is page-locked if the stream is on a GPU.", {"shape", "dtype"})
      .method("gpu", &BufferManager::gpu, "Memory on the stream's GPU.", {"shape", "dtype"})
      .method("copy",
              [](const BufferManager& self, const SharedTensor& source,
                 const SharedTensor& destination) {
                const GilRelease unlocked;
                self.copy(source.view, destination.view);
              },
              "Queues a copy between contiguous tensors of one shape and type. Keep both until the "
              "stream has done it.",
              {"source", "destination"})
      .method(
          "copy_blocks",
          [](const BufferManager& self, const SharedTensor& source,
             const std::vector<int32_t>& source_blocks, const SharedTensor& destination,
             const std::vector<int32_t>& destination_blocks) {
            const GilRelease unlocked;
            self.copy_blocks(source.view, source_blocks, destination.view, destination_blocks);
          },
          "As `copy`, for `destination[destination_blocks] = source[source_blocks]`. The blocks "
          "move as one batch, in no particular order.",
          {"source", "source_blocks", "destination", "destination_blocks"})
      .method("set_zero",
              [](const BufferManager& self, const SharedTensor& tensor) {
                const GilRelease unlocked;
                self.set_zero(tensor.view);
              },
              "Queues the clearing of a contiguous tensor.", {"tensor"});

  HandleClass<MemoryCounters>(m, "MemoryCounters",
                              "The bytes in this process's live buffers. Torch's are not counted.")
      .static_method(
          "instance",
          [] { return std::shared_ptr<MemoryCounters>(&MemoryCounters::instance(), [](auto*) {}); },
          "The process's counters.")
      .property("cpu", count_bytes<MemoryType::kCpu>, "Bytes of ordinary host memory.")
      .property("pinned", count_bytes<MemoryType::kPinned>, "Bytes of pinned host memory.")
      .property("gpu", count_bytes<MemoryType::kGpu>, "Bytes on all GPUs.");
}

void bind(Module& m) {
  bind_event(m);
  bind_stream(m);
  bind_buffers(m);
  m.function("device_count", runtime::gpu::device_count, "The GPUs that twinllm can use.");
  m.function(
      "gpu_unavailable_reason",
      [] {
        std::string reason = runtime::gpu::unavailable_reason();
        return reason.empty() ? std::nullopt : std::optional(std::move(reason));
      },
      "Why twinllm cannot use a GPU here, or None if it can.");
}

const Registration kRegistration("runtime", bind);

}  // namespace
}  // namespace twinllm::bindings
