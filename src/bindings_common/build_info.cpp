#include "bindings_common/api.h"
#include "bindings_common/machinery/library.h"

// CMake defines the TWINLLM_ macros for this file alone.

namespace twinllm::bindings {
namespace {

std::map<std::string, std::string> build_info() {
  return {{"version", TWINLLM_VERSION},
          {"binding_type", library::name()},
          {"binding_version", library::version()},
          {"compiler", TWINLLM_COMPILER},
          {"cuda_version", TWINLLM_CUDA_VERSION},
          {"cuda_architectures", TWINLLM_CUDA_ARCHITECTURES}};
}

void bind(Module& m) {
  m.constant("binding_type", library::name());
  m.function("_build_info", build_info, "How this module was compiled.");
}

const Registration kRegistration("", bind);

}  // namespace
}  // namespace twinllm::bindings
