#include "bindings_common/api.h"
#include "testing/model_spec.h"

namespace twinllm::bindings {
namespace {

using testing::Architecture;
using testing::ModelSpec;

/// A method that returns a checked copy of the spec, with a new value for each of `members`.
template <typename... Members>
auto copy_with(Members ModelSpec::*... members) {
  return [members...](const ModelSpec& self, Members... values) {
    ModelSpec spec = self;
    ((spec.*members = values), ...);
    spec.validate();
    return spec;
  };
}

void bind_fields(ValueClass<ModelSpec>& spec) {
  spec.field("architecture", &ModelSpec::architecture, "The family of the decoder.")
      .field("data_type", &ModelSpec::data_type, "The type of the weights.")
      .field("num_layers", &ModelSpec::num_layers, "The number of decoder layers.")
      .field("hidden_size", &ModelSpec::hidden_size, "The width of the residual stream.")
      .field("intermediate_size", &ModelSpec::intermediate_size, "The width of the gated layer.")
      .field("num_heads", &ModelSpec::num_heads, "Query heads, over all ranks.")
      .field("num_kv_heads", &ModelSpec::num_kv_heads, "Key and value heads, over all ranks.")
      .field("head_size", &ModelSpec::head_size, "The width of one head.")
      .field("vocab_size", &ModelSpec::vocab_size, "The number of token ids.")
      .field("max_seq_len", &ModelSpec::max_seq_len, "The number of positions.")
      .field("sliding_window", &ModelSpec::sliding_window,
             "The positions that a token sees; 0 for all.")
      .field("num_experts", &ModelSpec::num_experts,
             "Experts in each layer, each intermediate_size wide; 0 for a dense model.")
      .field("experts_per_token", &ModelSpec::experts_per_token, "The experts that a token uses.")
      .field("tied_embeddings", &ModelSpec::tied_embeddings,
             "Whether the embedding table is also the output layer.")
      .field("kv_cache_type", &ModelSpec::kv_cache_type, "How keys and values are kept.")
      .field("tensor_parallelism", &ModelSpec::tensor_parallelism,
             "The number of ranks that each layer is split over.")
      .field("seed", &ModelSpec::seed, "The seed of the weights.")
      .property("name", &ModelSpec::name, "Fit for a folder. Only equal specs have the same one.")
      .property("model_config", &ModelSpec::model_config, "What the runtime of one rank needs.");
}

void bind_setters(ValueClass<ModelSpec>& spec) {
  spec.method("use_architecture", copy_with(&ModelSpec::architecture), "A copy of another family.",
              {"architecture"})
      .method("use_data_type", copy_with(&ModelSpec::data_type), "A copy in another type.",
              {"data_type"})
      .method(
          "use_sizes",
          copy_with(&ModelSpec::num_layers, &ModelSpec::hidden_size, &ModelSpec::intermediate_size),
          "A copy of another depth and width.", {"num_layers", "hidden_size", "intermediate_size"})
      .method("use_heads",
              copy_with(&ModelSpec::num_heads, &ModelSpec::num_kv_heads, &ModelSpec::head_size),
              "A copy with other heads.", {"num_heads", "num_kv_heads", "head_size"})
      .method("use_vocab_size", copy_with(&ModelSpec::vocab_size),
              "A copy with another vocabulary.", {"vocab_size"})
      .method("use_max_seq_len", copy_with(&ModelSpec::max_seq_len),
              "A copy with another number of positions.", {"max_seq_len"})
      .method("use_sliding_window", copy_with(&ModelSpec::sliding_window),
              "A copy with a sliding window.", {"sliding_window"})
      .method("use_experts", copy_with(&ModelSpec::num_experts, &ModelSpec::experts_per_token),
              "A Mixtral from a Mistral, or a Qwen3-MoE from a Qwen3.",
              {"num_experts", "experts_per_token"})
      .method("use_tied_embeddings", copy_with(&ModelSpec::tied_embeddings),
              "A copy whose embedding table is also its output layer.", {arg("tied", true)})
      .method("use_kv_cache_type", copy_with(&ModelSpec::kv_cache_type),
              "A copy with another kind of cache.", {"kv_cache_type"})
      .method("use_tensor_parallelism", copy_with(&ModelSpec::tensor_parallelism),
              "A copy that is split over several ranks.", {"tensor_parallelism"})
      .method("use_seed", copy_with(&ModelSpec::seed), "A copy with other weights.", {"seed"});
}

void bind(Module& m) {
  Enum<Architecture>(m, "Architecture", "The families of decoder that twinllm defines.")
      .member("LLAMA", Architecture::kLlama)
      .member("MISTRAL", Architecture::kMistral)
      .member("QWEN2", Architecture::kQwen2)
      .member("QWEN3", Architecture::kQwen3);

  ValueClass<ModelSpec> spec(m, "ModelSpec",
                             "A decoder with seeded random weights; tiny by default. Each use_ "
                             "method returns a changed copy, so calls chain.");
  bind_fields(spec);
  bind_setters(spec);
}

const Registration kRegistration("testing", bind);

}  // namespace
}  // namespace twinllm::bindings
