#pragma once

#include <map>
#include <string_view>

#include "base/error.h"

namespace twinllm::bindings {

/// The docstring of a submodule, or of the root for "".
inline const char* submodule_doc(std::string_view name) {
  const std::map<std::string_view, const char*> docs = {
      {"", "The compiled runtime: the same API under pybind11 and nanobind."},
      {"_probes", "Functions that do next to nothing, to time and test the boundary itself."},
      {"batch_manager", "Request state, the schedulers and the KV cache manager."},
      {"executor", "The step loop, with its configs, requests, responses and statistics."},
      {"kernels", "Fused operations that run on their tensors' device and current stream."},
      {"moe", "Load balancing for mixtures of experts."},
      {"runtime", "Streams, events and buffers."},
      {"testing", "Descriptions of small models for tests and benchmarks."},
      {"userbuffers", "Buffers that every rank on a host can address."},
  };
  require_state(docs.contains(name), "submodule ", name, " is not listed in submodules.h");
  return docs.at(name);
}

}  // namespace twinllm::bindings
