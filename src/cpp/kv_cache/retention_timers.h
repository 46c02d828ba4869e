#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "kv_cache/block_table.h"

namespace twinllm {

/// The clocks of the nodes whose priority has a duration. One runs while its node is unused.
class RetentionTimers {
 public:
  /// Gives the node a timer that is not running.
  void add(NodeId node, std::chrono::milliseconds duration) { timers_[node] = {duration, {}}; }

  void remove(NodeId node) {
    stop(node);
    timers_.erase(node);
  }

  void start(NodeId node) {
    Timer& timer = timers_.at(node);
    timer.deadline = Clock::now() + timer.duration;
    running_.emplace(timer.deadline, node);
  }

  void stop(NodeId node) { running_.erase({timers_.at(node).deadline, node}); }

  [[nodiscard]] std::optional<NodeId> first_expired() const {
    if (running_.empty() || running_.begin()->first > Clock::now()) {
      return std::nullopt;
    }
    return running_.begin()->second;
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Timer {
    std::chrono::milliseconds duration{};
    Clock::time_point deadline;
  };

  std::unordered_map<NodeId, Timer> timers_;
  std::set<std::pair<Clock::time_point, NodeId>> running_;
};

}  // namespace twinllm
