#pragma once

#include <optional>
#include <vector>

#include "base/tensor_view.h"

namespace twinllm::kernels {

/// How a product is divided among threads. The default value leaves the choice to the kernel. The
/// fields tell of a GPU. On a CPU `weight_rows` are the fewest that a thread takes at a time,
/// `tokens` the most that pass over the weight together, `splits` is 1, and 2 `stages` fetch the
/// weight ahead.
///
/// Tuned tilings are stored, so a change of meaning or of a default raises Python's KERNEL_VERSION.
struct LinearTiling {
  /// Rows of `weight` for each thread block: 8, 16, 32 or 48, and on Hopper 64, 128, 192 or 256.
  int32_t weight_rows = 0;
  /// Rows of `x` for each thread block: 16 with up to 48 weight rows, otherwise 16, 32, 64, 96,
  /// 128, 160, 192, 224 or 256.
  int32_t tokens = 0;
  /// Parts that the sum is split into: warps with up to 48 weight rows, otherwise thread blocks.
  int32_t splits = 0;
  /// Loads in flight for each part.
  int32_t stages = 0;
  /// From 64 weight rows on: thread blocks, side by side along the weight, that load their rows of
  /// `x` together, and blocks along `x` that load their weight rows together. Each is 1, 2 or 4.
  int32_t row_peers = 1;
  int32_t token_peers = 1;

  bool operator==(const LinearTiling&) const = default;
};

/// `x @ weight.T + bias` with its neighbours fused in, summed in float32. Right for any number of
/// rows, and faster than torch where `linear_is_faster`. `out` must not overlap `x`.
struct LinearArgs {
  TensorView out;                  // [rows, n]
  TensorView x;                    // [rows, k]
  TensorView weight;               // [n, k], or [2 * n, k] when gated.
  std::optional<TensorView> bias;  // One value for each row of `weight`.
  /// Divides each row of `x` by its root mean square first. The norm's gain belongs in `weight`.
  std::optional<float> norm_eps;
  /// The product is a gate followed by an up, and the result is `silu(gate) * up`.
  bool gated = false;
  /// Adds the result to `out`, as for a residual connection.
  bool accumulate = false;
  /// Promises that no work still queued on the stream writes `weight` or `bias`, so that a GPU may
  /// fetch them while the kernel before this one runs.
  bool prefetch = false;
  LinearTiling tiling;
};

/// What the choice of a tiling depends on.
struct LinearShape {
  TensorView weight;
  int64_t rows = 0;
  bool gated = false;
  bool normed = false;
};

void linear(const LinearArgs& args);
/// Whether `linear` is expected to beat torch's product or, with `normed`, its norm a separate one.
bool linear_is_faster(const LinearShape& shape);
/// The tilings worth trying for contiguous tensors, the default first. Empty if there is no choice.
std::vector<LinearTiling> linear_tilings(const LinearShape& shape);

namespace cpu {
void linear(const LinearArgs& args);
bool linear_is_faster(const LinearShape& shape);
std::vector<LinearTiling> linear_tilings(const LinearShape& shape);
}  // namespace cpu
namespace cuda {
void linear(const LinearArgs& args);
bool linear_is_faster(const LinearShape& shape);
std::vector<LinearTiling> linear_tilings(const LinearShape& shape);
}  // namespace cuda

}  // namespace twinllm::kernels
