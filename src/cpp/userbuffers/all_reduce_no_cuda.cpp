#include "base/error.h"
#include "runtime/gpu.h"
#include "userbuffers/all_reduce.h"

namespace twinllm::userbuffers::cuda {
namespace {

[[noreturn]] void refuse() {
  fail<std::runtime_error>("cannot use a GPU: ", runtime::gpu::unavailable_reason());
}

}  // namespace

IpcHandle export_memory(Device, void*) {
  refuse();
}
void* open_memory(Device, const IpcHandle&) {
  refuse();
}
void close_memory(Device, void*) noexcept {}
void all_reduce(const AllReduceArgs&, Device, StreamHandle, Alarm*, std::chrono::nanoseconds) {
  refuse();
}

}  // namespace twinllm::userbuffers::cuda
