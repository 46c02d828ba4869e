#include "base/error.h"
#include "bindings_common/api.h"
#include "runtime/cuda_stream.h"
#include "runtime/devices.h"
#include "userbuffers/user_buffers_manager.h"

namespace twinllm::bindings {
namespace {

using userbuffers::UBBuffer;
using Manager = userbuffers::UserBuffersManager;

constexpr std::chrono::nanoseconds kDefaultTimeout = std::chrono::seconds(60);

void bind_buffer(Module& m) {
  HandleClass<UBBuffer>(m, "UBBuffer", "A range that has the same place in every rank's pool.")
      .property("size", &UBBuffer::size, "In bytes.")
      .property("offset", &UBBuffer::offset, "Where it starts in the pool, in bytes.")
      .method(
          "invalid",
          [](const UBBuffer& self) {
            const auto manager = self.manager.lock();
            return !manager || !manager->holds(self);
          },
          "Whether it has been released, or its manager closed.")
      .method("tensor",
              [](const UBBuffer& self, std::optional<int32_t> rank) {
                const auto manager = self.manager.lock();
                require_state(manager != nullptr, "this buffer's manager is gone");
                return manager->tensor(self, rank);
              },
              "A rank's copy, by default this rank's, as uint8 for torch.from_dlpack.",
              {arg("rank", std::nullopt)});
}

void connect(Manager& self, const std::vector<Bytes>& handles) {
  std::vector<std::string> contents;
  contents.reserve(handles.size());
  for (const Bytes& handle : handles) {
    contents.push_back(handle.data);
  }
  const GilRelease unlocked;
  self.connect(contents);
}

void all_reduce(Manager& self, const TensorView& tensor) {
  const GilRelease unlocked;
  self.all_reduce(tensor);
}

void barrier(Manager& self, const std::optional<std::shared_ptr<runtime::CudaStream>>& stream) {
  require(stream ? (*stream)->device() == self.device() : !self.device().is_cuda(),
          "barrier needs a stream on ", self.device());
  const GilRelease unlocked;
  self.barrier(stream ? (*stream)->handle() : nullptr);
}

void close(Manager& self) {
  const GilRelease unlocked;
  self.close();
}

void bind_manager(Module& m) {
  HandleClass<Manager>(m, "UserBuffersManager",
                       "One rank's pool of `pool_size` bytes, which every rank on the host can "
                       "address. All ranks must allocate, release and reduce alike and in the same "
                       "order. No wait for another rank takes longer than `timeout`.")
      .constructor(
          [](const WorldConfig& world, int64_t pool_size, const std::string& device,
             std::chrono::nanoseconds timeout) {
            return std::make_shared<Manager>(world, pool_size, runtime::parse_device(device),
                                             timeout);
          },
          {"world_config", "pool_size", arg("device", std::string("cpu")),
           arg("timeout", kDefaultTimeout)})
      .property(
          "handle", [](const Manager& self) { return Bytes{self.handle()}; },
          "What the other ranks need for `connect`.")
      .method("connect", connect, "Opens the other pools. Takes every rank's handle, in order.",
              {"handles"})
      .method("allocate_userbuffers", &Manager::allocate_userbuffers,
              "Takes `size` bytes of the pool until `release_buffer`, or raises MemoryError.",
              {"size"})
      .method("release_buffer", &Manager::release_buffer,
              "Returns a buffer to the pool. Releasing it twice raises.", {"buffer"})
      .method("all_reduce", all_reduce,
              "Sums a tensor that lies in this rank's pool over the ranks, in place. A GPU only "
              "queues the work, so call `check_health` before trusting the result.",
              {"tensor"})
      .method("barrier", barrier,
              "Holds back later work until every rank has done its earlier work. A GPU needs the "
              "stream of that work.",
              {arg("stream", std::nullopt)})
      .method("check_health", &Manager::check_health,
              "Raises the cause, and ends all waits, if a rank has left or a wait has timed out.")
      .method("close", close,
              "Ends all waits, those of the other ranks too. Tensors keep their memory.")
      .context_manager(close);
}

void bind(Module& m) {
  bind_buffer(m);
  bind_manager(m);
}

const Registration kRegistration("userbuffers", bind);

}  // namespace
}  // namespace twinllm::bindings
