#include "executor/outbox.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace twinllm {

void Outbox::open(uint64_t id, int32_t num_samples) {
  const std::scoped_lock lock(mutex_);
  throw_if_closed();
  open_.emplace(id, num_samples);
}

void Outbox::discard(uint64_t id) {
  {
    const std::scoped_lock lock(mutex_);
    open_.erase(id);
    ready_.erase(id);
  }
  posted_.notify_all();
}

std::optional<int32_t> Outbox::num_samples(uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  throw_if_closed();
  const auto request = open_.find(id);
  return request == open_.end() ? std::nullopt : std::optional(request->second);
}

void Outbox::post(std::vector<Response>& responses) {
  if (responses.empty()) {
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    for (Response& response : responses) {
      const uint64_t id = response.request_id;
      if (const auto unread = ready_.find(id); unread != ready_.end()) {
        unread->second.result.merge(std::move(response.result));
      } else if (open_.contains(id)) {
        ready_.emplace(id, std::move(response));
      }
    }
  }
  posted_.notify_all();
  responses.clear();
}

std::vector<Response> Outbox::take(WantedIds ids, std::chrono::nanoseconds timeout) {
  std::unique_lock lock(mutex_);
  throw_if_closed();
  for (const uint64_t id : ids.value_or(std::span<const uint64_t>())) {
    require(open_.contains(id), "request ", id, " is unknown, or its final response was taken");
  }
  // The wait also ends once none of `ids` is open, as when another reader took the last response.
  const auto is_open = [&](uint64_t id) { return open_.contains(id); };
  std::vector<Response> taken;
  const auto try_take = [&] {
    throw_if_closed();
    take_ready(ids, taken);
    return !taken.empty() || (ids && std::ranges::none_of(*ids, is_open));
  };
  // Even a wait of no time sleeps for the kernel's timer slack.
  if (timeout.count() > 0) {
    posted_.wait_for(lock, timeout, try_take);
  } else {
    try_take();
  }
  return taken;
}

void Outbox::take_ready(WantedIds ids, std::vector<Response>& taken) {
  const auto take_one = [&](auto entry) {
    if (entry->second.result.is_final) {
      open_.erase(entry->first);
    }
    taken.push_back(std::move(entry->second));
    return ready_.erase(entry);
  };
  // The step loop may be waiting for the lock, so walk whichever list is shorter.
  if (ids && ids->size() < ready_.size()) {
    for (const uint64_t id : *ids) {
      if (const auto entry = ready_.find(id); entry != ready_.end()) {
        take_one(entry);
      }
    }
    return;
  }
  for (auto entry = ready_.begin(); entry != ready_.end();) {
    const bool wanted = !ids || std::ranges::binary_search(*ids, entry->first);
    entry = wanted ? take_one(entry) : std::next(entry);
  }
}

int64_t Outbox::num_ready(std::optional<uint64_t> id) const {
  const std::scoped_lock lock(mutex_);
  throw_if_closed();
  return static_cast<int64_t>(id ? ready_.count(*id) : ready_.size());
}

void Outbox::close(std::string cause) {
  {
    const std::scoped_lock lock(mutex_);
    if (!cause_) {
      cause_ = std::move(cause);
    }
    open_.clear();
    ready_.clear();
  }
  posted_.notify_all();
}

bool Outbox::is_closed() const {
  const std::scoped_lock lock(mutex_);
  return cause_.has_value();
}

void Outbox::require_running() const {
  const std::scoped_lock lock(mutex_);
  throw_if_closed();
}

void Outbox::throw_if_closed() const {
  if (cause_) {
    throw std::runtime_error(*cause_);
  }
}

}  // namespace twinllm
