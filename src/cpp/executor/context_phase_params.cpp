#include "executor/context_phase_params.h"

#include "base/byte_stream.h"

namespace twinllm {
namespace {

constexpr ByteFormat kFormat{"a ContextPhaseParams", 0x50435754, 1};  // "TWCP"

/// FNV-1a.
uint64_t checksum(std::string_view bytes) {
  uint64_t sum = 0xCBF29CE484222325;
  for (const char byte : bytes) {
    sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  }
  return sum;
}

}  // namespace

std::string ContextPhaseParams::to_bytes() const {
  ByteWriter writer(kFormat);
  writer.list(first_gen_tokens);
  writer.number(static_cast<uint32_t>(first_log_probs.size()));
  for (const TokenLogProbs& entry : first_log_probs) {
    writer.number(entry.log_prob);
    writer.number(entry.rank);
    writer.list(entry.top_token_ids);
    writer.list(entry.top_log_probs);
  }
  writer.list(ticket.data);
  writer.number(checksum(writer.written()));
  return writer.take();
}

ContextPhaseParams ContextPhaseParams::from_bytes(std::string_view bytes) {
  ByteReader reader(kFormat, bytes);
  ContextPhaseParams params;
  params.first_gen_tokens = reader.list<std::vector<int32_t>>();
  for (auto left = reader.number<uint32_t>(); left > 0; --left) {
    params.first_log_probs.push_back({.log_prob = reader.number<float>(),
                                      .rank = reader.number<int32_t>(),
                                      .top_token_ids = reader.list<std::vector<int32_t>>(),
                                      .top_log_probs = reader.list<std::vector<float>>()});
  }
  params.ticket.data = reader.list<std::string>();
  const auto expected = reader.number<uint64_t>();
  reader.require_end();
  require(checksum(bytes.substr(0, bytes.size() - sizeof(expected))) == expected, "this is ",
          kFormat.name, " that was damaged on its way: its checksum is wrong");
  return params;
}

}  // namespace twinllm
