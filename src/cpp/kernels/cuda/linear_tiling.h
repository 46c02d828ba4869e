#pragma once

#include <cstddef>
#include <vector>

#include "kernels/linear.h"

namespace twinllm::kernels::cuda {

inline bool is_hopper(const LinearTiling& tiling) {
  return tiling.weight_rows >= 64;
}

/// The tilings of a product of 16-bit tensors with aligned rows.
class TilingChoice {
 public:
  TilingChoice(const LinearShape& shape, bool has_aligned_output);

  /// 0 if the GPU has no kernel for this tiling.
  [[nodiscard]] size_t shared_bytes(const LinearTiling& tiling) const;
  /// The one that is expected to be fastest.
  [[nodiscard]] LinearTiling best() const;
  /// Those worth trying, the best first.
  [[nodiscard]] std::vector<LinearTiling> all() const;
  /// As `linear_is_faster`.
  [[nodiscard]] bool is_faster() const;

 private:
  /// Takes stages off `tiling` until it needs at most `bytes`. False if it cannot.
  bool shrink_to_fit(LinearTiling& tiling, int64_t bytes, int fewest_stages) const;
  [[nodiscard]] std::vector<LinearTiling> few_rows_tilings() const;
  [[nodiscard]] std::vector<LinearTiling> hopper_tilings() const;
  [[nodiscard]] LinearTiling best_few_rows() const;
  [[nodiscard]] LinearTiling cheapest() const;

  LinearShape shape_;
  int64_t n_;
  int64_t k_;
  int multiprocessors_;
  int most_bytes_;
  bool can_use_hopper_;
};

}  // namespace twinllm::kernels::cuda
