#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "base/host_device.h"
#include "runtime/buffer_manager.h"

namespace twinllm::runtime {

/// The input id that stands for the last token sampled in `slot`, which the host may not know yet.
constexpr int32_t token_in_flight(int32_t slot) {
  return -1 - slot;
}

TWINLLM_HOST_DEVICE int32_t resolve_token(int32_t id, const int32_t* last_tokens) {
  return id >= 0 ? id : last_tokens[-1 - id];
}

/// Words move in groups of this many, 16 bytes.
inline constexpr int64_t kGroupWords = 4;

/// A buffer starts with the lengths of its two runs of words. Every offset and length is a whole
/// number of groups.
struct UploadArgs {
  const int32_t* arrived;  // Two buffers of `buffer_words`.
  int64_t buffer_words;
  std::array<int64_t, 2> starts;
  /// The first run starts with this many input ids.
  int64_t num_ids;
  int32_t* words;
  const int32_t* last_tokens;
  /// Counts on the device, so that each upload knows whose turn it is among the two buffers.
  uint32_t* tickets;
};

namespace gpu {
void upload(Device device, StreamHandle stream, const UploadArgs& args);
}

/// Brings the words of a step to the device. The host fills two pinned buffers in turn, and a
/// stream of its own sends each while the step before still runs: a kernel that read them over the
/// bus would hold up every step by 30 microseconds. A kernel then moves them into place. Its
/// arguments are the same for both buffers, so it can be the first node of a graph.
class StepUpload {
 public:
  StepUpload(const BufferManager& manager, std::array<int64_t, 2> max_words, int32_t num_slots);

  /// 0 or 1: the buffer that the next upload reads.
  [[nodiscard]] int32_t turn() const { return turn_; }
  /// Where the host writes a run of the next upload.
  [[nodiscard]] std::span<int32_t> staging(int run) const;
  /// Sends what was written. Exactly one upload must run for each call: by `launch`, or in a graph
  /// on the manager's stream.
  void seal(std::array<int64_t, 2> num_words);
  void launch(const CudaStream& stream, int64_t num_ids) const;

  /// Where a run arrives on the device.
  [[nodiscard]] int32_t* words(int run) const { return words_.view.as<int32_t>() + starts_[run]; }
  /// [num_slots] on the device: the sampler leaves each slot's latest token here.
  [[nodiscard]] int32_t* last_tokens() const { return last_tokens_.view.as<int32_t>(); }

 private:
  [[nodiscard]] int64_t buffer_words() const { return starts_[2]; }

  /// Of the two runs, and of the next buffer.
  std::array<int64_t, 3> starts_;
  CudaStream step_stream_;
  CudaStream sending_stream_;
  std::unique_ptr<CudaEvent> sent_;
  SharedTensor staging_;
  SharedTensor arrived_;
  SharedTensor words_;
  SharedTensor last_tokens_;
  SharedTensor tickets_;
  int32_t turn_ = 0;
};

}  // namespace twinllm::runtime
