#include "executor/graph_table.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace twinllm {

GraphTable::GraphTable(const StepBucket& largest, bool pad_steps) : pad_steps_(pad_steps) {
  for (const StepBucket& bucket : list_buckets(largest.num_sequences, largest.num_tokens)) {
    graphs_.push_back({.bucket = bucket});
  }
}

Graph GraphTable::choose(const StepBucket& size) const {
  StepBucket padded = size;
  bool pads = pad_steps_;
  for (const Graph& graph : graphs_) {
    if (!graph.bucket.holds(size)) {
      continue;
    }
    if (graph.handle != nullptr) {
      return graph;
    }
    if (std::exchange(pads, false)) {
      padded = graph.bucket;
    }
  }
  return {.bucket = padded};
}

Graph GraphTable::find(const StepBucket& bucket) const {
  const auto graph = std::ranges::find(graphs_, bucket, &Graph::bucket);
  return graph != graphs_.end() ? *graph : Graph{.bucket = bucket};
}

Graph& GraphTable::at(const StepBucket& bucket) {
  const auto graph = std::ranges::find(graphs_, bucket, &Graph::bucket);
  require(graph != graphs_.end(), "this executor has no such bucket");
  return *graph;
}

std::vector<StepBucket> GraphTable::largest_first() const {
  std::vector<StepBucket> buckets(graphs_.size());
  std::ranges::transform(graphs_, buckets.rbegin(), &Graph::bucket);
  return buckets;
}

}  // namespace twinllm
