#include <cstring>

#include "base/error.h"
#include "runtime/cuda_device.cuh"
#include "runtime/gpu.h"

namespace twinllm::runtime::gpu {
namespace {

cudaStream_t as_stream(StreamHandle stream) {
  return static_cast<cudaStream_t>(stream);
}
cudaEvent_t as_event(EventHandle event) {
  return static_cast<cudaEvent_t>(event);
}

}  // namespace

std::string unavailable_reason() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) {
    return {};
  }
  cudaGetLastError();
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  }
  if (status != cudaErrorInsufficientDriver) {
    return concat("CUDA could not start: ", cudaGetErrorString(status));
  }
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    return "no NVIDIA driver is installed";
  }
  return concat("the NVIDIA driver supports CUDA ", driver / 1000, " but this build needs CUDA ",
                CUDART_VERSION / 1000, "; update the driver or rebuild with an older nvcc");
}

int device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) {
    cudaGetLastError();
    return 0;
  }
  return count;
}

Device current_device() {
  Device device;
  check_cuda(cudaGetDevice(&device.cuda_index), "finding the current GPU");
  return device;
}

int num_multiprocessors(Device device) {
  return gpu_facts(device).num_multiprocessors;
}

void* allocate(Device device, size_t bytes) {
  const DeviceGuard guard(device);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check_cuda(cudaMalloc(&data, bytes), concat("allocating ", bytes, " bytes on ", device).c_str());
  cudaError_t status = cudaMemsetAsync(data, 0, bytes, cudaStreamPerThread);
  if (status == cudaSuccess) {
    status = cudaStreamSynchronize(cudaStreamPerThread);
  }
  if (status != cudaSuccess) {
    cudaFree(data);
  }
  check_cuda(status, "clearing new memory");
  return data;
}

void free(Device device, void* data) noexcept {
  release_quietly(device, [&] { cudaFree(data); });
}

void* allocate_pinned(Device device, size_t bytes) {
  const DeviceGuard guard(device);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check_cuda(cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
             concat("pinning ", bytes, " bytes of host memory").c_str());
  return std::memset(data, 0, bytes);
}

void free_pinned(Device device, void* data) noexcept {
  release_quietly(device, [&] { cudaFreeHost(data); });
}

StreamHandle create_stream(Device device) {
  const DeviceGuard guard(device);
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

void synchronize_stream(Device device, StreamHandle stream) {
  const DeviceGuard guard(device);
  check_cuda(cudaStreamSynchronize(as_stream(stream)), "waiting for a stream");
}

bool is_capturing(Device device, StreamHandle stream) {
  const DeviceGuard guard(device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(as_stream(stream), &status), "querying a stream");
  return status != cudaStreamCaptureStatusNone;
}

void copy(Device device, StreamHandle stream, void* to, const void* from, size_t bytes) {
  const DeviceGuard guard(device);
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)), "copying");
}

void set_zero(Device device, StreamHandle stream, void* data, size_t bytes) {
  const DeviceGuard guard(device);
  check_cuda(cudaMemsetAsync(data, 0, bytes, as_stream(stream)), "clearing memory");
}

void upload_graph(Device device, StreamHandle stream, GraphHandle graph) {
  const DeviceGuard guard(device);
  check_cuda(cudaGraphUpload(static_cast<cudaGraphExec_t>(graph), as_stream(stream)),
             "uploading a graph");
}

void launch_graph(Device device, StreamHandle stream, GraphHandle graph) {
  const DeviceGuard guard(device);
  check_cuda(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)),
             "launching a graph");
}

EventHandle create_event(Device device, bool timing) {
  const DeviceGuard guard(device);
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, timing ? cudaEventDefault : cudaEventDisableTiming),
             "creating an event");
  return event;
}

void destroy_event(Device device, EventHandle event) noexcept {
  release_quietly(device, [&] { cudaEventDestroy(as_event(event)); });
}

void record_event(Device device, StreamHandle stream, EventHandle event) {
  const DeviceGuard guard(device);
  check_cuda(cudaEventRecord(as_event(event), as_stream(stream)), "recording an event");
}

void wait_for_event(Device device, StreamHandle stream, EventHandle event) {
  const DeviceGuard guard(device);
  check_cuda(cudaStreamWaitEvent(as_stream(stream), as_event(event)), "ordering two streams");
}

void synchronize_event(EventHandle event) {
  // Another engine of this process may be capturing, which forbids waiting by default.
  const RelaxedCapture relaxed;
  check_cuda(cudaEventSynchronize(as_event(event)), "waiting for the GPU");
}

bool is_event_done(EventHandle event) {
  const RelaxedCapture relaxed;
  const cudaError_t status = cudaEventQuery(as_event(event));
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check_cuda(status, "querying an event");
  return true;
}

float elapsed_ms(EventHandle start, EventHandle end) {
  float milliseconds = 0;
  check_cuda(cudaEventElapsedTime(&milliseconds, as_event(start), as_event(end)),
             "timing two events");
  return milliseconds;
}

}  // namespace twinllm::runtime::gpu
