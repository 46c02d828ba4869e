#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "executor/job.h"

namespace twinllm {

struct Cancellation {
  uint64_t request_id = 0;
  /// Empty for all of the request's samples.
  std::optional<int32_t> sample;
};

/// What callers have asked of the step loop since it last looked.
struct Orders {
  std::vector<std::unique_ptr<Job>> jobs;
  std::vector<Cancellation> cancellations;
  /// The transceiver has news.
  bool wake = false;
  bool stop = false;
};

/// Carries orders from any thread to the step loop.
class Inbox {
 public:
  /// The loop sees all of the jobs at once, so it schedules them together.
  void add(std::vector<std::unique_ptr<Job>> jobs) {
    change([&] { std::ranges::move(jobs, std::back_inserter(orders_.jobs)); });
  }
  void cancel(const Cancellation& cancellation) {
    change([&] { orders_.cancellations.push_back(cancellation); });
  }
  void wake() {
    change([&] { orders_.wake = true; });
  }
  void stop() {
    change([&] { orders_.stop = true; });
  }

  Orders take() {
    const std::scoped_lock lock(mutex_);
    has_changed_ = false;
    return std::exchange(orders_, {.jobs = {}, .cancellations = {}, .stop = orders_.stop});
  }
  /// Since the last `take`. It takes no lock.
  [[nodiscard]] bool has_changed() const { return has_changed_; }
  /// False if there is still no order at `deadline`.
  bool wait_until(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [&] {
      return orders_.stop || orders_.wake || !orders_.jobs.empty() ||
             !orders_.cancellations.empty();
    });
  }

 private:
  template <typename Change>
  void change(const Change& apply) {
    {
      const std::scoped_lock lock(mutex_);
      apply();
    }
    has_changed_ = true;
    changed_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Orders orders_;
  std::atomic<bool> has_changed_ = false;
};

}  // namespace twinllm
