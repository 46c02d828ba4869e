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

}  // namespace

CUtensorMap make_tensor_map(const TensorView& matrix, int box_rows) {
  static const auto encode = find_encoder();
  // The driver wants a context on this thread, which only setting the device is sure to make.
  const runtime::DeviceGuard guard(matrix.device);
  runtime::check_cuda(cudaSetDevice(matrix.device.cuda_index), "selecting a GPU");
  const std::array sizes{static_cast<cuuint64_t>(matrix.shape[1]),
                         static_cast<cuuint64_t>(matrix.shape[0])};
  const auto row_bytes = static_cast<cuuint64_t>(matrix.strides[0] * 2);
  const std::array<cuuint32_t, 2> box{64, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, sizes.data(), &row_bytes,
             box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require_state(status == CUDA_SUCCESS, "CUDA refused a tensor map of ", matrix, " with error ",
                static_cast<int>(status));
  return map;
}

}  // namespace twinllm::kernels::cuda
