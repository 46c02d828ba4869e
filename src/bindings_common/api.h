#pragma once

// Everything that a binding file needs. docs/adding-a-binding.md shows it in use.

#include "bindings_common/machinery/classes.h"          // IWYU pragma: export
#include "bindings_common/machinery/containers.h"       // IWYU pragma: export
#include "bindings_common/machinery/durations.h"        // IWYU pragma: export
#include "bindings_common/machinery/enums.h"            // IWYU pragma: export
#include "bindings_common/machinery/gil.h"              // IWYU pragma: export
#include "bindings_common/machinery/module.h"           // IWYU pragma: export
#include "bindings_common/machinery/scalars.h"          // IWYU pragma: export
#include "bindings_common/machinery/shared_settings.h"  // IWYU pragma: export
#include "bindings_common/machinery/tensors.h"          // IWYU pragma: export
