#include "bindings_common/api.h"
#include "runtime/devices.h"
#include "userbuffers/shared_pool.h"

namespace twinllm::bindings {
namespace {

using userbuffers::SharedPool;

void bind(Module& m) {
  HandleClass<SharedPool>(
      m, "SharedPool",
      "Zeroed memory on a device that any process of the same user on this host can map.")
      .constructor(
          [](int64_t size, const std::string& device) {
            return std::make_shared<SharedPool>(size, runtime::parse_device(device));
          },
          {"size", arg("device", "cpu")})
      .method("tensor", &SharedPool::tensor, "The memory, as uint8 for torch.from_dlpack.")
      .method(
          "handle", [](const SharedPool& self) { return Bytes{self.handle()}; },
          "What `open` takes, for as long as this object lives.")
      .static_method("open",
                     [](const Bytes& handle, const std::string& device) {
                       const GilRelease unlocked;
                       return SharedPool::open(handle.data, runtime::parse_device(device));
                     },
                     "Maps another process's pool, or returns None if it is out of reach: on "
                     "another host, another user's, or on a device that `device` cannot read.",
                     {"handle", arg("device", "cpu")});
}

const Registration kRegistration("userbuffers", bind);

}  // namespace
}  // namespace twinllm::bindings
