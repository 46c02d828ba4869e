#include "runtime/step_upload.h"

#include <algorithm>

#include "base/rounding.h"

namespace twinllm::runtime {
namespace {

std::array<int64_t, 3> place_runs(std::array<int64_t, 2> max_words) {
  constexpr int64_t kAlignedWords = 64;
  const int64_t second = kAlignedWords + round_up(max_words[0], kAlignedWords);
  return {kAlignedWords, second, second + round_up(max_words[1], kAlignedWords)};
}

void upload_on_cpu(const UploadArgs& args) {
  const int32_t* from = args.arrived + ((*args.tickets)++ % 2) * args.buffer_words;
  for (const int run : {0, 1}) {
    std::copy_n(from + args.starts[run], from[run], args.words + args.starts[run]);
  }
  for (int32_t& id : std::span(args.words + args.starts[0], args.num_ids)) {
    id = resolve_token(id, args.last_tokens);
  }
}

}  // namespace

StepUpload::StepUpload(const BufferManager& manager, std::array<int64_t, 2> max_words,
                       int32_t num_slots)
    : starts_(place_runs(max_words)),
      step_stream_(manager.stream()),
      sending_stream_(step_stream_.device()),
      sent_(std::make_unique<CudaEvent>(step_stream_.device())),
      staging_(manager.pinned({2, buffer_words()}, DataType::kInt32)),
      arrived_(manager.on_device({2, buffer_words()}, DataType::kInt32)),
      words_(manager.on_device({starts_[2]}, DataType::kInt32)),
      last_tokens_(manager.on_device({num_slots}, DataType::kInt32)),
      tickets_(manager.on_device({1}, DataType::kInt32)) {}

std::span<int32_t> StepUpload::staging(int run) const {
  int32_t* const buffer = staging_.view.as<int32_t>() + turn_ * buffer_words();
  return {buffer + starts_[run], buffer + starts_[run + 1]};
}

void StepUpload::seal(std::array<int64_t, 2> num_words) {
  int32_t* const from = staging_.view.as<int32_t>() + turn_ * buffer_words();
  int32_t* const to = arrived_.view.as<int32_t>() + turn_ * buffer_words();
  for (const int run : {0, 1}) {
    from[run] = static_cast<int32_t>(round_up(num_words[run], kGroupWords));
  }
  sending_stream_.copy(to, from, (starts_[0] + from[0]) * sizeof(int32_t));
  sending_stream_.copy(to + starts_[1], from + starts_[1], from[1] * sizeof(int32_t));
  sending_stream_.record(*sent_);
  step_stream_.wait(*sent_);
  turn_ = 1 - turn_;
}

void StepUpload::launch(const CudaStream& stream, int64_t num_ids) const {
  if (stream.handle() != step_stream_.handle() && !stream.is_capturing()) {
    stream.wait(*sent_);
  }
  const UploadArgs args{.arrived = arrived_.view.as<int32_t>(),
                        .buffer_words = buffer_words(),
                        .starts = {starts_[0], starts_[1]},
                        .num_ids = num_ids,
                        .words = words_.view.as<int32_t>(),
                        .last_tokens = last_tokens(),
                        .tickets = tickets_.view.as<uint32_t>()};
  if (stream.device().is_cuda()) {
    gpu::upload(stream.device(), stream.handle(), args);
  } else {
    upload_on_cpu(args);
  }
}

}  // namespace twinllm::runtime
