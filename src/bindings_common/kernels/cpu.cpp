#include "bindings_common/api.h"
#include "kernels/cpu/instruction_set.h"

namespace twinllm::bindings {
namespace {

void bind(Module& m) {
  m.function(
      "_instruction_sets", &kernels::cpu::instruction_set_names,
      "The vector instruction sets that kernels can use on this CPU. The last is the default.");
  m.function("_use_instruction_set", &kernels::cpu::use_instruction_set,
             "Makes CPU kernels use one of _instruction_sets(), in the whole process.", {"name"});
}

const Registration kRegistration("kernels", bind);

}  // namespace
}  // namespace twinllm::bindings
