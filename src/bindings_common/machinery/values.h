#pragma once

#include "bindings_common/machinery/instance.h"

namespace twinllm::bindings {

/// Derives the constructor, properties, equality, repr and pickling of a value class from its
/// fields, so that none of them can miss one.
void add_value_members(Class& cls);

}  // namespace twinllm::bindings
