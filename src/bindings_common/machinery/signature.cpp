#include "bindings_common/machinery/signature.h"

namespace twinllm::bindings {

std::vector<Parameter> make_parameters(bool is_method, std::span<const Parameter> named,
                                       std::span<const TypeName> types) {
  std::vector<Parameter> parameters;
  if (is_method) {
    parameters.emplace_back("self");
  }
  types = types.last(named.size());
  for (size_t index = 0; index < named.size(); ++index) {
    parameters.emplace_back(named[index]).type = types[index];
  }
  return parameters;
}

}  // namespace twinllm::bindings
