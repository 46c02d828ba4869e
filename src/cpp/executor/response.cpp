#include "executor/response.h"

#include <iterator>
#include <utility>

namespace twinllm {
namespace {

template <typename T>
void append_each(std::vector<std::vector<T>>& lists, std::vector<std::vector<T>>& later) {
  for (size_t sample = 0; sample < later.size(); ++sample) {
    lists[sample].insert(lists[sample].end(), std::make_move_iterator(later[sample].begin()),
                         std::make_move_iterator(later[sample].end()));
  }
}

}  // namespace

void Result::merge(Result later) {
  is_final = later.is_final;
  append_each(output_token_ids, later.output_token_ids);
  append_each(log_probs, later.log_probs);
  finish_reasons = std::move(later.finish_reasons);
  cum_log_probs = std::move(later.cum_log_probs);
  num_cached_tokens = later.num_cached_tokens;
  request_perf_metrics = later.request_perf_metrics;
  context_phase_params = std::move(later.context_phase_params);
  error_msg = std::move(later.error_msg);
}

}  // namespace twinllm
