#include "base/error.h"
#include "runtime/gpu.h"
#include "runtime/step_upload.h"

namespace twinllm::runtime::gpu {
namespace {

[[noreturn]] void refuse() {
  fail<std::runtime_error>("cannot use a GPU: ", unavailable_reason());
}

}  // namespace

std::string unavailable_reason() {
  return "twinllm was built without CUDA; put nvcc on the PATH and install it again";
}
int device_count() {
  return 0;
}
Device current_device() {
  refuse();
}
int num_multiprocessors(Device) {
  refuse();
}

void* allocate(Device, size_t) {
  refuse();
}
void free(Device, void*) noexcept {}
void* allocate_pinned(Device, size_t) {
  refuse();
}
void free_pinned(Device, void*) noexcept {}

StreamHandle create_stream(Device) {
  refuse();
}
void synchronize_stream(Device, StreamHandle) {
  refuse();
}
bool is_capturing(Device, StreamHandle) {
  refuse();
}
void copy(Device, StreamHandle, void*, const void*, size_t) {
  refuse();
}
void set_zero(Device, StreamHandle, void*, size_t) {
  refuse();
}
void upload_graph(Device, StreamHandle, GraphHandle) {
  refuse();
}
void launch_graph(Device, StreamHandle, GraphHandle) {
  refuse();
}
void upload(Device, StreamHandle, const UploadArgs&) {
  refuse();
}

EventHandle create_event(Device, bool) {
  refuse();
}
void destroy_event(Device, EventHandle) noexcept {}
void record_event(Device, StreamHandle, EventHandle) {
  refuse();
}
void wait_for_event(Device, StreamHandle, EventHandle) {
  refuse();
}
void synchronize_event(EventHandle) {
  refuse();
}
bool is_event_done(EventHandle) {
  refuse();
}
float elapsed_ms(EventHandle, EventHandle) {
  refuse();
}

}  // namespace twinllm::runtime::gpu
