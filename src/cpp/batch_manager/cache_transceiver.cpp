#include "batch_manager/cache_transceiver.h"

#include <algorithm>

#include "base/entropy.h"
#include "base/error.h"
#include "base/spin.h"

namespace twinllm {
namespace {

constexpr const char* kClosed = "the cache transceiver is closed";
constexpr size_t kSecretWords = 4;
constexpr std::chrono::hours kMaxHoldTime{24};
/// An idle executor admits a request well within this time.
constexpr std::chrono::microseconds kAdmissionTime{500};

/// Takes the same time wherever they differ, so that a secret cannot be guessed piece by piece.
bool same_bytes(const std::string& left, const std::string& right) {
  if (left.size() != right.size()) {
    return false;
  }
  unsigned char difference = 0;
  for (size_t index = 0; index < left.size(); ++index) {
    difference |= static_cast<unsigned char>(left[index] ^ right[index]);
  }
  return difference == 0;
}

template <typename Map>
std::vector<uint64_t> keys_of(const Map& map) {
  std::vector<uint64_t> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) {
    keys.push_back(entry.first);
  }
  return keys;
}

}  // namespace

CacheTransceiver::CacheTransceiver(std::string model_id, std::optional<std::string> address,
                                   std::chrono::nanoseconds hold_time)
    : model_id_(std::move(model_id)), address_(std::move(address)), hold_time_(hold_time) {
  check_label("model_id", model_id_);
  if (address_) {
    check_label("address", *address_);
  }
  require(hold_time.count() > 0 && hold_time <= kMaxHoldTime,
          "hold_time must be above 0 and at most ", kMaxHoldTime.count(), " hours");
}

void CacheTransceiver::attach(std::string layout, std::function<void()> wake) {
  const auto locked = lock();
  require_open();
  require_state(layout_.empty(), "this CacheTransceiver already serves an executor");
  layout_ = std::move(layout);
  wake_ = std::move(wake);
}

Ticket CacheTransceiver::read_ticket(const TicketBytes& bytes) const {
  Ticket ticket = Ticket::from_bytes(bytes);
  require(ticket.layout == layout_, "the ticket is for a cache of another layout: ", ticket.layout,
          ", but this one has ", layout_, "; give both engines one model, dtype and block_size");
  require(ticket.model_id == model_id_, "the ticket comes from another model: ", ticket.model_id,
          ", but this one is ", model_id_, "; give both engines the same weights and config");
  return ticket;
}

TicketBytes CacheTransceiver::issue_ticket(const LlmRequest& request) {
  const auto prompt = request.tokens().first(request.prompt_len());
  Ticket ticket{.request_id = request.request_id(),
                .secret = std::vector<uint32_t>(kSecretWords),
                .address = address_.value_or(""),
                .model_id = model_id_,
                .layout = layout_,
                .cache_salt = request.options().cache_salt,
                .prompt = {prompt.begin(), prompt.end()},
                .blocks = {request.blocks().begin(), request.blocks().end()}};
  fill_with_entropy(std::span(ticket.secret));
  const Hold hold{.ticket = ticket.to_bytes(), .expiry = Clock::now() + hold_time_};
  const auto locked = lock();
  holds_.emplace(ticket.request_id, hold);
  expiries_.emplace(hold.expiry, ticket.request_id);
  return hold.ticket;
}

bool CacheTransceiver::cancel_hold(uint64_t request_id) {
  const auto locked = lock();
  return cancel_unclaimed(holds_.find(request_id));
}

void CacheTransceiver::expect_pull() {
  {
    const std::scoped_lock locked(mutex_);
    expects_pull_ = true;
  }
  pull_waits_.notify_one();
}

void CacheTransceiver::add_pull(CachePull order, Fence fence) {
  Pull pull{std::move(order), std::move(fence), Clock::now()};
  {
    const auto locked = lock();
    if (closed_) {
      report(pull, kClosed);
      return;
    }
    const uint64_t id = pull.order.request_id;
    senders_[pull.order.address].waiting.push_back(id);
    pulls_.emplace(id, std::move(pull));
  }
  ++num_added_pulls_;
  pull_waits_.notify_one();
}

void CacheTransceiver::cancel_pull(uint64_t request_id) {
  const auto locked = lock();
  if (const auto entry = pulls_.find(request_id); entry != pulls_.end() && !entry->second.taken) {
    report(entry->second, "the pull was cancelled");
    entry->second.order.source_blocks.clear();
    entry->second.order.destination_blocks.clear();
  }
}

TransferNews CacheTransceiver::take_news() {
  const auto locked = lock();
  return std::exchange(news_, {});
}

CacheTransceiver::Clock::time_point CacheTransceiver::next_expiry() const {
  const std::scoped_lock locked(mutex_);
  return expiries_.empty() ? Clock::time_point::max() : expiries_.begin()->first;
}

void CacheTransceiver::detach() {
  close();
  const std::scoped_lock locked(mutex_);
  wake_ = nullptr;
}

void CacheTransceiver::close() {
  {
    const std::scoped_lock locked(mutex_);
    closed_ = true;
    for (auto& [address, sender] : senders_) {
      for (const uint64_t id : std::exchange(sender.waiting, {})) {
        report(pulls_.extract(id).mapped(), kClosed);
      }
    }
  }
  pull_waits_.notify_all();
  transfer_ended_.notify_all();
}

Ticket CacheTransceiver::claim(const TicketBytes& bytes) {
  Ticket ticket = Ticket::from_bytes(bytes);
  const auto locked = lock();
  require_open();
  const auto entry = find_hold(ticket.request_id, bytes);
  require(entry != holds_.end() && !entry->second.claimed,
          "the ticket has expired, was cancelled or used, or was not issued here; prefill again");
  Hold& hold = entry->second;
  expiries_.erase({hold.expiry, ticket.request_id});
  hold.expiry = Clock::now() + hold_time_;
  hold.claimed = true;
  expiries_.emplace(hold.expiry, ticket.request_id);
  return ticket;
}

bool CacheTransceiver::is_held(const TicketBytes& bytes) {
  const uint64_t id = Ticket::from_bytes(bytes).request_id;
  const auto locked = lock();
  return !closed_ && find_hold(id, bytes) != holds_.end();
}

void CacheTransceiver::release(const TicketBytes& bytes) {
  const uint64_t id = Ticket::from_bytes(bytes).request_id;
  const auto locked = lock();
  if (const auto hold = find_hold(id, bytes); hold != holds_.end() && !closed_) {
    end_hold(hold);
  }
}

bool CacheTransceiver::cancel(const TicketBytes& bytes) {
  const uint64_t id = Ticket::from_bytes(bytes).request_id;
  const auto locked = lock();
  return cancel_unclaimed(find_hold(id, bytes));
}

std::vector<CachePull> CacheTransceiver::next_pulls(std::chrono::nanoseconds timeout) {
  auto locked = lock();
  auto sender = senders_.end();
  const auto is_ready = [&] {
    sender =
        std::ranges::find_if(senders_, [](auto& entry) { return entry.second.num_taken == 0; });
    return closed_ || sender != senders_.end();
  };
  const Clock::time_point deadline = Clock::now() + timeout;
  while (pull_waits_.wait_until(locked, deadline, [&] { return is_ready() || expects_pull_; })) {
    expects_pull_ = false;
    if (is_ready() || Clock::now() >= deadline) {
      break;
    }
    const int64_t num_seen = num_added_pulls_;
    locked.unlock();
    spin_until(Clock::now() + kAdmissionTime, [&] { return num_added_pulls_ != num_seen; });
    locked.lock();
  }
  require_open();
  if (sender == senders_.end()) {
    return {};
  }
  std::vector<CachePull> orders;
  std::vector<Fence> fences;
  for (const uint64_t id : std::exchange(sender->second.waiting, {})) {
    Pull& pull = pulls_.at(id);
    pull.taken = true;
    orders.push_back(pull.order);
    if (pull.fence) {
      fences.push_back(std::move(pull.fence));
    }
  }
  sender->second.num_taken = orders.size();
  locked.unlock();
  for (const Fence& fence : fences) {
    fence();
  }
  return orders;
}

void CacheTransceiver::finish_pull(uint64_t request_id, std::optional<std::string> error) {
  const auto locked = lock();
  const auto entry = pulls_.find(request_id);
  require(entry != pulls_.end() && entry->second.taken, "request ", request_id,
          " has no pull under way: next_pulls did not return it, or it is finished");
  report(entry->second, std::move(error));
  const auto sender = senders_.find(entry->second.order.address);
  if (--sender->second.num_taken == 0) {
    if (sender->second.waiting.empty()) {
      senders_.erase(sender);
    } else {
      pull_waits_.notify_one();
    }
  }
  pulls_.erase(entry);
  ++num_ended_pulls_;
  transfer_ended_.notify_all();
}

int64_t CacheTransceiver::num_ended(Side side) {
  const auto locked = lock();
  return side == Side::kContext ? num_ended_holds_ : num_ended_pulls_;
}

bool CacheTransceiver::wait(Side side, int64_t target, std::chrono::nanoseconds timeout) {
  auto locked = lock();
  return transfer_ended_.wait_for(locked, timeout, [&] {
    require_open();
    return side == Side::kContext ? holds_.empty() || num_ended_holds_ >= target
                                  : pulls_.empty() || num_ended_pulls_ >= target;
  });
}

std::vector<uint64_t> CacheTransceiver::open_requests(Side side) {
  const auto locked = lock();
  return side == Side::kContext ? keys_of(holds_) : keys_of(pulls_);
}

std::unique_lock<std::mutex> CacheTransceiver::lock() {
  std::unique_lock locked(mutex_);
  expire_holds();
  return locked;
}

void CacheTransceiver::expire_holds() {
  while (!expiries_.empty() && expiries_.begin()->first <= Clock::now()) {
    end_hold(holds_.find(expiries_.begin()->second));
  }
}

CacheTransceiver::Holds::iterator CacheTransceiver::find_hold(uint64_t request_id,
                                                              const TicketBytes& bytes) {
  const auto hold = holds_.find(request_id);
  return hold != holds_.end() && same_bytes(hold->second.ticket.data, bytes.data) ? hold
                                                                                  : holds_.end();
}

bool CacheTransceiver::cancel_unclaimed(Holds::iterator hold) {
  if (hold == holds_.end() || hold->second.claimed) {
    return false;
  }
  end_hold(hold);
  return true;
}

void CacheTransceiver::end_hold(Holds::iterator hold) {
  expiries_.erase({hold->second.expiry, hold->first});
  news_.ended_holds.push_back(hold->first);
  holds_.erase(hold);
  ++num_ended_holds_;
  wake();
  transfer_ended_.notify_all();
}

void CacheTransceiver::report(const Pull& pull, std::optional<std::string> error) {
  if (pull.order.destination_blocks.empty()) {
    return;  // No request waits for a ticket to be handed back.
  }
  const auto duration =
      std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - pull.added_at);
  news_.ended_pulls.push_back({pull.order.request_id, std::move(error), duration});
  wake();
}

void CacheTransceiver::wake() const {
  if (wake_) {
    wake_();
  }
}

void CacheTransceiver::require_open() const {
  require_state(!closed_, kClosed);
}

}  // namespace twinllm
