#include "runtime/step_upload.h"

#include <algorithm>

#include "base/rounding.h"

namespace twinllm::runtime {
namespace {

std::array<int64_t, 3> place_runs(std::array<int64_t, 2> max_words) {
  const int64_t first = round_up(std::max<int64_t>(max_words[0], 1), kHeadWords);
  return {0, first, first + round_up(std::max<int64_t>(max_words[1], 1), kHeadWords)};
}

void upload_on_cpu(const UploadArgs& args) {
  const int32_t* from = args.staging + ((*args.tickets)++ % 2) * args.buffer_words;
  const int32_t* lengths = from + args.buffer_words - kGroupWords;
  std::copy_n(from, lengths[0], args.words);
  std::copy_n(from + args.second_run, lengths[1], args.words + args.second_run);
  for (int32_t& id : std::span(args.words, args.num_ids)) {
    id = resolve_token(id, args.last_tokens);
  }
}

}  // namespace

StepUpload::StepUpload(const BufferManager& manager, std::array<int64_t, 2> max_words,
                       int32_t num_slots)
    : starts_(place_runs(max_words)),
      staging_(manager.pinned({2, buffer_words()}, DataType::kInt32)),
      words_(manager.on_device({starts_[2]}, DataType::kInt32)),
      last_tokens_(manager.on_device({num_slots}, DataType::kInt32)),
      tickets_(manager.on_device({1}, DataType::kInt32)) {}

std::span<int32_t> StepUpload::staging(int run) const {
  int32_t* const buffer = staging_.view.as<int32_t>() + turn_ * buffer_words();
  return {buffer + starts_[run], buffer + starts_[run + 1]};
}

void StepUpload::seal(std::array<int64_t, 2> num_words) {
  int32_t* const lengths = staging_.view.as<int32_t>() + turn_ * buffer_words() + starts_[2];
  lengths[0] = static_cast<int32_t>(round_up(num_words[0], kGroupWords));
  lengths[1] = static_cast<int32_t>(round_up(num_words[1], kGroupWords));
  turn_ = 1 - turn_;
}

void StepUpload::launch(const CudaStream& stream, int64_t num_ids) const {
  const UploadArgs args{.staging = staging_.view.as<int32_t>(),
                        .buffer_words = buffer_words(),
                        .second_run = starts_[1],
                        .num_ids = num_ids,
                        .words = words(0),
                        .last_tokens = last_tokens(),
                        .tickets = tickets_.view.as<uint32_t>()};
  if (stream.device().is_cuda()) {
    gpu::upload(stream.device(), stream.handle(), args);
  } else {
    upload_on_cpu(args);
  }
}

}  // namespace twinllm::runtime
