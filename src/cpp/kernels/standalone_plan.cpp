#include "kernels/standalone_plan.h"

#include <algorithm>
#include <memory>
#include <span>

#include "base/attention_planner.h"
#include "base/error.h"
#include "base/rounding.h"
#include "runtime/buffer_manager.h"
#include "runtime/devices.h"

namespace twinllm::kernels {
namespace {

constexpr const char* kName = "AttentionPlan";
// Far above real use, and low enough that no count in a plan leaves 32 bits.
constexpr int64_t kMaxHeads = 4096;
constexpr int64_t kMaxTokens = int64_t{1} << 24;
constexpr int64_t kMaxSize = int64_t{1} << 28;

struct Memory {
  SharedTensor words;
  SharedTensor workspace;
};

int32_t checked_size(const char* name, int64_t size, int64_t least, int64_t most) {
  require(size >= least && size <= most, kName, ": ", name, " must be from ", least, " to ", most,
          ", got ", size);
  return static_cast<int32_t>(size);
}

AttentionShape shape_of(const TensorView& kv_cache, int32_t num_heads) {
  constexpr int64_t kAny = TensorChecker::kAny;
  const TensorChecker check(kName, kv_cache.device);
  check.floating("kv_cache", kv_cache);
  check.input("kv_cache", kv_cache, kv_cache.dtype, {kAny, 2, kAny, kAny, kAny});
  runtime::require_device(kv_cache.device);
  return {.num_heads = checked_size("num_heads", num_heads, 1, kMaxHeads),
          .num_kv_heads = checked_size("the number of KV heads", kv_cache.shape[2], 1, kMaxHeads),
          .head_size = checked_size("the head size", kv_cache.shape[4], 1, kMaxSize),
          .block_size = checked_size("the block size", kv_cache.shape[3], 1, kMaxSize),
          .num_blocks = checked_size("the number of blocks", kv_cache.shape[0], 0, kMaxSize),
          .num_multiprocessors = runtime::num_multiprocessors(kv_cache.device)};
}

SequenceBlocks sequence_at(const StandaloneStep& step, size_t index, const AttentionShape& shape) {
  const int32_t query_len = step.query_lens[index];
  const int32_t kv_len = step.kv_lens[index];
  require(query_len >= 1 && query_len <= kv_len && kv_len <= kMaxSize, kName, ": sequence ", index,
          " needs 1 <= query_len <= kv_len <= ", kMaxSize, ", got query_len ", query_len,
          " and kv_len ", kv_len);
  const std::span<const int32_t> table = step.block_tables[index];
  const int32_t needed = ceil_div(kv_len, shape.block_size);
  require(std::ssize(table) >= needed, kName, ": sequence ", index, " needs ", needed,
          " blocks for ", kv_len, " positions but its table has ", table.size());
  for (const int32_t block : table.first(needed)) {
    require(block >= 0 && block < shape.num_blocks, kName, ": sequence ", index, " uses block ",
            block, " but the cache has ", shape.num_blocks, " blocks");
  }
  return {.query_len = query_len, .kv_len = kv_len, .blocks = table.first(needed)};
}

std::vector<SequenceBlocks> sequences_of(const StandaloneStep& step, const AttentionShape& shape) {
  const size_t count = step.query_lens.size();
  require(step.kv_lens.size() == count && step.block_tables.size() == count, kName,
          ": query_lens, kv_lens and block_tables must be of one length, got ", count, ", ",
          step.kv_lens.size(), " and ", step.block_tables.size());
  std::vector<SequenceBlocks> sequences;
  int64_t tokens = 0;
  int64_t blocks = 0;
  for (size_t index = 0; index < count; ++index) {
    const SequenceBlocks& sequence = sequences.emplace_back(sequence_at(step, index, shape));
    tokens += sequence.query_len;
    blocks += std::ssize(sequence.blocks);
  }
  checked_size("the sum of query_lens", tokens, 0, kMaxTokens);
  checked_size("the length of all block tables", blocks, 0, kMaxSize);
  return sequences;
}

Bucket pad(const Bucket& needed, const StandaloneStep& step) {
  const int32_t tokens =
      checked_size("padded_tokens", step.padded_tokens.value_or(needed.num_tokens),
                   needed.num_tokens, kMaxTokens);
  const int32_t sequences =
      checked_size("padded_sequences", step.padded_sequences.value_or(needed.num_sequences),
                   needed.num_sequences, tokens);
  return {.num_tokens = tokens,
          .num_sequences = sequences,
          .decode_only = needed.decode_only && tokens == sequences};
}

SharedTensor upload_words(const runtime::BufferManager& buffers, AttentionPlanner& planner,
                          const Bucket& bucket) {
  const SharedTensor staged = buffers.cpu({planner.max_words(bucket)}, DataType::kInt32);
  TensorView written = staged.view;
  written.shape[0] = planner.write(bucket, std::span(written.as<int32_t>(), written.numel()));
  SharedTensor words = buffers.on_device({written.shape[0]}, DataType::kInt32);
  buffers.copy(written, words.view);
  buffers.stream().synchronize();
  return words;
}

}  // namespace

AttentionPlan make_standalone_plan(const TensorView& kv_cache, const StandaloneStep& step) {
  AttentionShape shape = shape_of(kv_cache, step.num_heads);
  const std::vector<SequenceBlocks> sequences = sequences_of(step, shape);
  shape.max_seq_len = sequences.empty() ? 0 : std::ranges::max(step.kv_lens);
  AttentionPlanner planner(shape);
  const Bucket bucket = pad(planner.analyze(sequences), step);

  const runtime::BufferManager buffers(runtime::CudaStream(kv_cache.device, kv_cache.stream));
  const auto memory = std::make_shared<Memory>();
  memory->workspace = buffers.on_device({planner.workspace_bytes(bucket)}, DataType::kUint8);
  memory->words = upload_words(buffers, planner, bucket);
  const TensorView& workspace = memory->workspace.view;
  AttentionPlan plan = planner.view(bucket, kv_cache.device, memory->words.view.as<int32_t>(),
                                    std::span(workspace.as<std::byte>(), workspace.numel()));
  plan.owner = memory;
  plan.lease = memory;
  return plan;
}

}  // namespace twinllm::kernels
