#include "kv_cache/events.h"

#include <iterator>
#include <utility>

namespace twinllm {

void KVCacheEventManager::push(KVCacheEventData data) {
  const std::scoped_lock lock(mutex_);
  const auto* removed = std::get_if<KVCacheRemovedData>(&data);
  auto* last = events_.empty() ? nullptr : std::get_if<KVCacheRemovedData>(&events_.back().data);
  if (removed != nullptr && last != nullptr) {
    last->block_hashes.insert(last->block_hashes.end(), removed->block_hashes.begin(),
                              removed->block_hashes.end());
    return;
  }
  events_.push_back({next_id_++, std::move(data)});
  if (events_.size() > max_size_) {
    events_.pop_front();
  }
  changed_.notify_all();
}

void KVCacheEventManager::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

bool KVCacheEventManager::wait_for(std::chrono::nanoseconds timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [this] { return closed_ || !events_.empty(); });
}

std::vector<KVCacheEvent> KVCacheEventManager::get_latest_events() {
  const std::scoped_lock lock(mutex_);
  std::vector<KVCacheEvent> events(std::make_move_iterator(events_.begin()),
                                   std::make_move_iterator(events_.end()));
  events_.clear();
  return events;
}

}  // namespace twinllm
