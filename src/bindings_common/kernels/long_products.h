#pragma once

#include "base/device.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {

/// Calls `product`, which sums so many `terms`, without the GIL if it takes milliseconds: getting
/// the GIL back can take as long.
template <typename Product>
void run_product(Device device, double terms, const Product& product) {
  constexpr double kLongProduct = 5e8;
  if (device.is_cuda() || terms < kLongProduct) {
    product();
    return;
  }
  const GilRelease unlocked;
  product();
}

}  // namespace twinllm::bindings
