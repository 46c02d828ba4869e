#pragma once

#include <string_view>

#include "base/device.h"

namespace twinllm::runtime {

/// The current GPU, or the CPU where there is none.
Device default_device();

/// From "cpu", "cuda" (the current GPU) or "cuda:N".
Device parse_device(std::string_view name);

/// Throws, with the reason, unless this process can use `device`.
void require_device(Device device);

/// 0 for the CPU.
int num_multiprocessors(Device device);

}  // namespace twinllm::runtime
