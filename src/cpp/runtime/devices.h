#pragma once

#include "base/device.h"

namespace twinllm::runtime {

/// The current GPU, or the CPU where there is none.
Device default_device();

/// Throws, with the reason, unless this process can use `device`.
void require_device(Device device);

/// 0 for the CPU.
int num_multiprocessors(Device device);

}  // namespace twinllm::runtime
