#include <array>

#include "base/error.h"
#include "kernels/cuda/tensor_map.cuh"
#include "runtime/cuda_device.cuh"

namespace twinllm::kernels::cuda {
namespace {

// Found at run time, so that the module loads where there is no driver to link with.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr unsigned kSinceVersion = 12000;
  void* function = nullptr;
  runtime::check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                       kSinceVersion, cudaEnableDefault),
                      "looking up the driver's tensor maps");
  require_state(function != nullptr, "the CUDA driver is too old for tensor maps; update it");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Dimension 0 is along a row, and `strides` are those of the others, in bytes.
template <size_t kRank>
CUtensorMap encode(const TensorView& matrix, const std::array<int64_t, kRank>& sizes,
                   const std::array<int64_t, kRank - 1>& strides,
                   const std::array<int32_t, kRank>& box) {
  static const auto encoder = find_encoder();
  // The driver wants a context on this thread, which only setting the device is sure to make.
  const runtime::DeviceGuard guard(matrix.device);
  runtime::check_cuda(cudaSetDevice(matrix.device.cuda_index), "selecting a GPU");
  std::array<cuuint32_t, kRank> steps;
  steps.fill(1);
  CUtensorMap map;
  const CUresult status =
      encoder(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, matrix.data,
              reinterpret_cast<const cuuint64_t*>(sizes.data()),
              reinterpret_cast<const cuuint64_t*>(strides.data()),
              reinterpret_cast<const cuuint32_t*>(box.data()), steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require_state(status == CUDA_SUCCESS, "CUDA refused a tensor map of ", matrix, " with error ",
                static_cast<int>(status));
  return map;
}

}  // namespace

CUtensorMap make_tensor_map(const TensorView& matrix, int box_rows) {
  return encode<2>(matrix, {matrix.shape[1], matrix.shape[0]}, {matrix.strides[0] * 2},
                   {64, box_rows});
}

CUtensorMap make_interleaved_map(const TensorView& matrix, int box_rows) {
  const int64_t half = matrix.shape[0] / 2;
  const int64_t row_bytes = matrix.strides[0] * 2;
  return encode<4>(matrix, {matrix.shape[1], 8, 2, half / 8},
                   {row_bytes, half * row_bytes, 8 * row_bytes}, {64, 8, 2, box_rows / 16});
}

}  // namespace twinllm::kernels::cuda
