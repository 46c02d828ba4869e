#include "base/model_config.h"
#include "base/world_config.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {
namespace {

void bind_enums(Module& m) {
  Enum<DataType>(m, "DataType", "The type of a tensor's items.")
      .member("FLOAT", DataType::kFloat)
      .member("HALF", DataType::kHalf)
      .member("BF16", DataType::kBf16)
      .member("INT32", DataType::kInt32)
      .member("INT64", DataType::kInt64)
      .member("UINT8", DataType::kUint8);

  Enum<KVCacheType>(m, "KVCacheType",
                    "How keys and values are kept: in one full-length block for each sequence, in "
                    "small blocks from a shared pool, or not at all.")
      .member("CONTINUOUS", KVCacheType::kContinuous)
      .member("PAGED", KVCacheType::kPaged)
      .member("DISABLED", KVCacheType::kDisabled);
}

void bind_configs(Module& m) {
  ValueClass<ModelConfig>(m, "ModelConfig", "The sizes of a decoder that the runtime needs.")
      .required_field("vocab_size", &ModelConfig::vocab_size, "The number of token ids.")
      .required_field("num_layers", &ModelConfig::num_layers, "The number of decoder layers.")
      .required_field("num_heads", &ModelConfig::num_heads, "Query heads on one rank.")
      .required_field("num_kv_heads", &ModelConfig::num_kv_heads,
                      "Key and value heads on one rank. It divides num_heads.")
      .required_field("hidden_size", &ModelConfig::hidden_size, "The width of the residual stream.")
      .required_field("head_size", &ModelConfig::head_size, "The width of one head.")
      .field("data_type", &ModelConfig::data_type, "The type of activations and of the KV pool.")
      .field("max_seq_len", &ModelConfig::max_seq_len,
             "The most tokens, prompt and output together, in one sequence.")
      .field("kv_cache_type", &ModelConfig::kv_cache_type, "How keys and values are kept.")
      .property("kv_bytes_per_token", &ModelConfig::kv_bytes_per_token,
                "What the keys and values of one token take, over all layers.");

  ValueClass<WorldConfig>(m, "WorldConfig",
                          "The processes that share one model, and this one's place among them.")
      .field("tensor_parallelism", &WorldConfig::tensor_parallelism,
             "The number of ranks that each layer is split over.")
      .field("rank", &WorldConfig::rank, "This process's number, from 0.")
      .field("gpus_per_node", &WorldConfig::gpus_per_node, "The number of GPUs in one host.")
      .property("size", &WorldConfig::size, "The number of ranks.")
      .property("is_tensor_parallel", &WorldConfig::is_tensor_parallel,
                "Whether layers are split over several ranks.")
      .property("device", &WorldConfig::device, "The index of this rank's GPU on its host.");
}

void bind(Module& m) {
  bind_enums(m);
  bind_configs(m);
}

const Registration kRegistration("", bind);

}  // namespace
}  // namespace twinllm::bindings
