#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "executor/response.h"

namespace twinllm {

/// Request ids in rising order, or empty for any request.
using WantedIds = std::optional<std::span<const uint64_t>>;

/// Carries responses from the step loop to any thread. A request has at most one unread response,
/// which later ones are merged into, so a slow reader costs no more memory than the tokens.
class Outbox {
 public:
  /// A request is open from here until its final response is taken, or it is discarded.
  void open(uint64_t id, int32_t num_samples);
  /// Drops the request's responses, now and later.
  void discard(uint64_t id);
  /// Empty for a request that is not open.
  [[nodiscard]] std::optional<int32_t> num_samples(uint64_t id) const;

  /// Empties `responses`, and wakes the readers if there were any.
  void post(std::vector<Response>& responses);
  /// Waits for any wanted response and takes all that there are. Empty once `timeout` has passed.
  std::vector<Response> take(WantedIds ids, std::chrono::nanoseconds timeout);
  [[nodiscard]] int64_t num_ready(std::optional<uint64_t> id) const;

  /// Makes every waiting and later call throw `cause`. The first cause stays.
  void close(std::string cause);
  [[nodiscard]] bool is_closed() const;
  void require_running() const;

 private:
  void throw_if_closed() const;
  void take_ready(WantedIds ids, std::vector<Response>& taken);

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  /// The number of samples of each open request.
  std::unordered_map<uint64_t, int32_t> open_;
  std::map<uint64_t, Response> ready_;
  std::optional<std::string> cause_;
};

}  // namespace twinllm
