// The kernels that treat each token by itself.
#include <optional>

#include "bindings_common/api.h"
#include "bindings_common/kernels/long_products.h"
#include "kernels/activation.h"
#include "kernels/embedding.h"
#include "kernels/linear.h"
#include "kernels/norm.h"

namespace twinllm::bindings {
namespace {

using OptionalTensor = std::optional<TensorView>;

void run_linear(const kernels::LinearArgs& args) {
  const double terms =
      static_cast<double>(args.x.shape[0]) * static_cast<double>(args.weight.numel());
  run_product(args.x.device, terms, [&] { kernels::linear(args); });
}

void bind(Module& m) {
  using kernels::LinearTiling;
  ValueClass<LinearTiling>(m, "LinearTiling", "How linear divides a product among threads.")
      .field("weight_rows", &LinearTiling::weight_rows, "Rows of the weight in a tile.")
      .field("tokens", &LinearTiling::tokens, "Rows of x in a tile.")
      .field("splits", &LinearTiling::splits, "Parts that each sum is split into.")
      .field("stages", &LinearTiling::stages, "Loads in flight for each part.")
      .field("row_peers", &LinearTiling::row_peers, "Tiles that load their rows of x together.")
      .field("token_peers", &LinearTiling::token_peers,
             "Tiles that load their rows of the weight together.");

  m.function("embedding",
             [](const TensorView& out, const TensorView& table, const TensorView& ids) {
               kernels::embedding({.out = out, .table = table, .ids = ids});
             },
             "out[i] = table[ids[i]], for int32 ids. An id outside the table gives zeros.",
             {"out", "table", "ids"});
  m.function(
      "rms_norm",
      [](const TensorView& out, const TensorView& x, const OptionalTensor& weight, float eps,
         const OptionalTensor& rows) {
        kernels::rms_norm({.out = out, .x = x, .weight = weight, .eps = eps, .rows = rows});
      },
      "Divides each row of x by its root mean square and multiplies it by weight, if given. With "
      "int32 rows, out[i] comes from x[rows[i]], and an index outside x gives zeros.",
      {"out", "x", "weight", "eps", arg("rows", std::nullopt)});
  m.function("gated_silu",
             [](const TensorView& out, const TensorView& gate_up) {
               kernels::gated_silu({.out = out, .gate_up = gate_up});
             },
             "out = silu(gate) * up, where a row of gate_up is its gate followed by its up.",
             {"out", "gate_up"});
  m.function(
      "linear",
      [](const TensorView& out, const TensorView& x, const TensorView& weight,
         const OptionalTensor& bias, std::optional<float> norm_eps, bool gated, bool accumulate,
         bool prefetch, const std::optional<kernels::LinearTiling>& tiling) {
        run_linear({.out = out,
                    .x = x,
                    .weight = weight,
                    .bias = bias,
                    .norm_eps = norm_eps,
                    .gated = gated,
                    .accumulate = accumulate,
                    .prefetch = prefetch,
                    .tiling = tiling.value_or(kernels::LinearTiling{})});
      },
      "out = x @ weight.T + bias, summed in float32. norm_eps first divides each row of x by its "
      "root mean square; gated takes the product as a gate and an up and gives silu(gate) * up; "
      "accumulate adds to out. prefetch promises that no queued work writes weight or bias, so "
      "that a GPU "
      "may read them early. tiling is one of linear_tilings, or None for the default.",
      {"out", "x", "weight", arg("bias", std::nullopt), arg("norm_eps", std::nullopt),
       arg("gated", false), arg("accumulate", false), arg("prefetch", false),
       arg("tiling", std::nullopt)});
  m.function("linear_is_faster",
             [](const TensorView& weight, int64_t rows, bool gated, bool normed) {
               return kernels::linear_is_faster({weight, rows, gated, normed});
             },
             "Whether linear is expected to beat torch's product on contiguous tensors or, with "
             "normed, its norm a separate one.",
             {"weight", "rows", arg("gated", false), arg("normed", false)});
  m.function("linear_tilings",
             [](const TensorView& weight, int64_t rows, bool gated, bool normed) {
               return kernels::linear_tilings({weight, rows, gated, normed});
             },
             "The tilings worth trying for linear on contiguous tensors, the default first. "
             "Empty if there is no choice.",
             {"weight", "rows", arg("gated", false), arg("normed", false)});
}

const Registration kRegistration("kernels", bind);

}  // namespace
}  // namespace twinllm::bindings
