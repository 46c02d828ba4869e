#include "executor/step_description.h"

#include <algorithm>

#include "base/error.h"
#include "base/rounding.h"

namespace twinllm {
namespace {

constexpr int32_t kVersion = 1;

class WordReader {
 public:
  explicit WordReader(std::span<const int32_t> words) : words_(words) {}

  int32_t word() { return take(1).front(); }
  /// A length, then that many words.
  std::span<const int32_t> list() { return take(word()); }
  [[nodiscard]] bool at_end() const { return words_.empty(); }

 private:
  std::span<const int32_t> take(int32_t count) {
    require(count >= 0 && count <= std::ssize(words_), "the step's description is cut short");
    const auto taken = words_.first(count);
    words_ = words_.subspan(count);
    return taken;
  }

  std::span<const int32_t> words_;
};

void put_list(std::vector<int32_t>& words, std::span<const int32_t> list) {
  words.push_back(static_cast<int32_t>(list.size()));
  words.insert(words.end(), list.begin(), list.end());
}

void put_copies(std::vector<int32_t>& words, std::span<const BlockCopy> copies) {
  words.push_back(static_cast<int32_t>(copies.size()));
  for (const auto& [kind, source, destination] : copies) {
    words.insert(words.end(), {static_cast<int32_t>(kind), source, destination});
  }
}

std::vector<BlockCopy> read_copies(WordReader& reader) {
  std::vector<BlockCopy> copies;
  for (int32_t left = reader.word(); left > 0; --left) {
    copies.push_back({static_cast<BlockCopyKind>(reader.word()), reader.word(), reader.word()});
  }
  return copies;
}

bool all_below(std::span<const int32_t> values, int32_t limit) {
  return std::ranges::all_of(values, [&](int32_t value) { return value >= 0 && value < limit; });
}

void check_copies(std::span<const BlockCopy> copies, int32_t num_blocks, int32_t num_host_blocks) {
  for (const auto& [kind, source, destination] : copies) {
    const int32_t sources = kind == BlockCopyKind::kHostToDevice ? num_host_blocks : num_blocks;
    const int32_t targets = kind == BlockCopyKind::kDeviceToHost ? num_host_blocks : num_blocks;
    require(all_below({&source, 1}, sources) && all_below({&destination, 1}, targets),
            "the step copies block ", source, " to ", destination, ", but this rank has ",
            num_blocks, " blocks and ", num_host_blocks, " on the host");
  }
}

void check_sequence(const SequenceBlocks& sequence, const AttentionShape& pool) {
  const auto& [query_len, kv_len, blocks] = sequence;
  require(query_len >= 1 && query_len <= kv_len && kv_len <= pool.max_seq_len, "the step has ",
          query_len, " new tokens in a sequence of ", kv_len, ", and this rank's max_seq_len is ",
          pool.max_seq_len);
  require(
      std::ssize(blocks) >= ceil_div(kv_len, pool.block_size) && all_below(blocks, pool.num_blocks),
      "a block table of the step does not suit this rank's ", pool.num_blocks, " blocks of ",
      pool.block_size, " tokens");
}

}  // namespace

StepDescription StepDescription::from_words(std::span<const int32_t> words) {
  WordReader reader(words);
  const int32_t version = reader.word();
  require(version == kVersion, "the step's description has version ", version, " and not ",
          kVersion, "; every rank must run the same twinllm");
  StepDescription step;
  step.bucket = {reader.word(), reader.word(), reader.word(), reader.word() != 0};
  step.copies = {read_copies(reader), read_copies(reader)};
  const auto rows = reader.list();
  step.logit_rows.assign(rows.begin(), rows.end());
  while (!reader.at_end()) {
    step.sequences.push_back({reader.word(), reader.word(), reader.list()});
  }
  return step;
}

std::vector<int32_t> StepDescription::to_words() const {
  std::vector<int32_t> words{kVersion, bucket.num_tokens, bucket.num_sequences,
                             bucket.num_logit_rows, bucket.decode_only ? 1 : 0};
  put_copies(words, copies.early);
  put_copies(words, copies.late);
  put_list(words, logit_rows);
  for (const SequenceBlocks& sequence : sequences) {
    words.insert(words.end(), {sequence.query_len, sequence.kv_len});
    put_list(words, sequence.blocks);
  }
  return words;
}

void StepDescription::check(const AttentionShape& pool, int32_t num_host_blocks,
                            const StepBucket& largest) const {
  require(largest.holds(bucket), "a step of ", bucket.num_tokens, " tokens in ",
          bucket.num_sequences,
          " sequences is too large for this rank; give every rank the same "
          "limits");
  int64_t num_tokens = 0;
  for (const SequenceBlocks& sequence : sequences) {
    check_sequence(sequence, pool);
    num_tokens += sequence.query_len;
  }
  require(num_tokens >= 1 && num_tokens <= bucket.num_tokens &&
              std::ssize(sequences) <= bucket.num_sequences &&
              std::ssize(logit_rows) <= bucket.num_logit_rows &&
              all_below(logit_rows, bucket.num_tokens),
          "the step's description does not fit its own bucket");
  check_copies(copies.early, pool.num_blocks, num_host_blocks);
  check_copies(copies.late, pool.num_blocks, num_host_blocks);
}

}  // namespace twinllm
