#include "executor/response.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace twinllm {
namespace {

template <typename T>
void append(std::vector<T>& list, std::vector<T>& later) {
  list.insert(list.end(), std::make_move_iterator(later.begin()),
              std::make_move_iterator(later.end()));
}

/// Returns the sample's place in the outer lists, where it gets empty entries if it has none.
ptrdiff_t make_place(Result& result, int32_t sample, bool has_log_probs) {
  std::vector<int32_t>& samples = result.sample_indices;
  const ptrdiff_t place = std::ranges::lower_bound(samples, sample) - samples.begin();
  if (place == std::ssize(samples) || samples[place] != sample) {
    const auto insert = [place](auto& list) { list.emplace(list.begin() + place); };
    samples.insert(samples.begin() + place, sample);
    insert(result.output_token_ids);
    insert(result.finish_reasons);
    if (has_log_probs) {
      insert(result.log_probs);
      insert(result.cum_log_probs);
    }
  }
  return place;
}

/// Puts the entries of `earlier` before those that `final` has for the same samples.
template <typename T>
void prepend_each(std::vector<std::vector<T>>& final, std::vector<std::vector<T>>& earlier,
                  const std::vector<int32_t>& samples) {
  for (size_t entry = 0; entry < earlier.size(); ++entry) {
    append(earlier[entry], final[samples[entry]]);
    final[samples[entry]] = std::move(earlier[entry]);
  }
}

}  // namespace

void Result::merge(Result later) {
  if (later.is_final) {  // It has a place for every sample, so none needs to be made.
    prepend_each(later.output_token_ids, output_token_ids, sample_indices);
    prepend_each(later.log_probs, log_probs, sample_indices);
    later.prompt_log_probs = std::move(prompt_log_probs);
    *this = std::move(later);
    return;
  }
  const bool has_log_probs = !later.log_probs.empty();
  for (size_t entry = 0; entry < later.sample_indices.size(); ++entry) {
    const ptrdiff_t place = make_place(*this, later.sample_indices[entry], has_log_probs);
    append(output_token_ids[place], later.output_token_ids[entry]);
    finish_reasons[place] = later.finish_reasons[entry];
    if (has_log_probs) {
      append(log_probs[place], later.log_probs[entry]);
      cum_log_probs[place] = later.cum_log_probs[entry];
    }
  }
  num_cached_tokens = later.num_cached_tokens;
  context_phase_params = std::move(later.context_phase_params);
  error_msg = std::move(later.error_msg);
}

}  // namespace twinllm
