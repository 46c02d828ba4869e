#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "batch_manager/llm_request.h"
#include "batch_manager/ticket.h"

namespace twinllm {

/// An order to fetch the last blocks of a ticket. With no blocks, the ticket is only handed back.
struct CachePull {
  uint64_t request_id = 0;
  std::string address;
  TicketBytes ticket;
  std::vector<int32_t> source_blocks;
  std::vector<int32_t> destination_blocks;

  bool operator==(const CachePull&) const = default;
};

struct PullOutcome {
  uint64_t request_id = 0;
  /// Empty if the blocks are written.
  std::optional<std::string> error;
  std::chrono::microseconds duration{0};
};

/// The transfers that have ended since the step loop last asked.
struct TransferNews {
  /// Requests whose blocks need be held no longer.
  std::vector<uint64_t> ended_holds;
  std::vector<PullOutcome> ended_pulls;
};

/// The state of the transfers of one executor. A hold lasts from the issue of a ticket until its
/// release, cancellation or expiry; a pull from a request's admission until its blocks are written.
/// A transport moves the bytes, on threads of its own. Every method is safe from any thread.
class CacheTransceiver {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Side : uint8_t { kContext, kGeneration };
  /// Returns once the device has done the earlier work on a pull's blocks. May be null.
  using Fence = std::function<void()>;

  /// `address` is where receivers find the transport, and empty if it only receives.
  CacheTransceiver(std::string model_id, std::optional<std::string> address,
                   std::chrono::nanoseconds hold_time);

  // For the executor.

  /// `wake` says that there is news. It is called under this object's lock, until `detach`.
  void attach(std::string layout, std::function<void()> wake);
  [[nodiscard]] bool can_send() const { return address_.has_value(); }
  /// Refuses a ticket that is damaged, or comes from another model or layout.
  [[nodiscard]] Ticket read_ticket(const TicketBytes& bytes) const;
  /// Starts the hold of a request whose prompt is written to its blocks.
  TicketBytes issue_ticket(const LlmRequest& request);
  /// Ends a hold, unless a receiver may be reading it. False if nothing was ended.
  bool cancel_hold(uint64_t request_id);
  /// Wakes a caller of `next_pulls` while a request with a ticket is being admitted.
  void expect_pull();
  void add_pull(CachePull order, Fence fence);
  /// Ends a pull that no transport has taken yet, and has its ticket handed back.
  void cancel_pull(uint64_t request_id);
  TransferNews take_news();
  [[nodiscard]] Clock::time_point next_expiry() const;
  /// The executor has stopped. Also closes.
  void detach();

  /// The transport is stopping: its waiting and later calls throw, and pulls that it has not taken
  /// fail. Holds last until they expire, since a receiver may still be reading.
  void close();

  // For the sender's transport.

  /// Lets one receiver read a ticket's blocks for `hold_time` from now. Returns the ticket, or
  /// refuses one that is not held or is claimed already.
  Ticket claim(const TicketBytes& bytes);
  [[nodiscard]] bool is_held(const TicketBytes& bytes);
  /// The receiver has stopped reading. Does nothing for a ticket that is not held.
  void release(const TicketBytes& bytes);
  /// As `cancel_hold`.
  bool cancel(const TicketBytes& bytes);
  [[nodiscard]] std::chrono::nanoseconds hold_time() const { return hold_time_; }

  // For the receiver's transport.

  /// Takes all waiting pulls of one sender, none of whose other pulls is under way. Their blocks
  /// may be written until `finish_pull`. Empty once `timeout` has passed.
  std::vector<CachePull> next_pulls(std::chrono::nanoseconds timeout);
  void finish_pull(uint64_t request_id, std::optional<std::string> error);

  // Status.

  [[nodiscard]] int64_t num_ended(Side side);
  /// Waits until no transfer is open, or `num_ended` has reached `target`. False on timeout.
  bool wait(Side side, int64_t target, std::chrono::nanoseconds timeout);
  [[nodiscard]] std::vector<uint64_t> open_requests(Side side);

 private:
  struct Hold {
    TicketBytes ticket;
    Clock::time_point expiry;
    bool claimed = false;
  };
  struct Pull {
    CachePull order;
    Fence fence;
    Clock::time_point added_at;
    bool taken = false;
  };
  struct Sender {
    std::vector<uint64_t> waiting;
    size_t num_taken = 0;
  };
  using Holds = std::map<uint64_t, Hold>;

  /// Also ends the holds that have expired, so that no caller sees one.
  [[nodiscard]] std::unique_lock<std::mutex> lock();
  void expire_holds();
  Holds::iterator find_hold(uint64_t request_id, const TicketBytes& bytes);
  bool cancel_unclaimed(Holds::iterator hold);
  void end_hold(Holds::iterator hold);
  void report(const Pull& pull, std::optional<std::string> error);
  void wake() const;
  void require_open() const;

  std::string model_id_;
  std::optional<std::string> address_;
  std::chrono::nanoseconds hold_time_;
  /// Set once, before the executor takes any request.
  std::string layout_;

  mutable std::mutex mutex_;
  std::condition_variable pull_waits_;
  std::condition_variable transfer_ended_;
  std::function<void()> wake_;
  bool closed_ = false;
  bool expects_pull_ = false;
  std::atomic<int64_t> num_added_pulls_ = 0;
  Holds holds_;
  std::set<std::pair<Clock::time_point, uint64_t>> expiries_;
  std::map<uint64_t, Pull> pulls_;
  /// By address. Only those that have pulls.
  std::map<std::string, Sender> senders_;
  int64_t num_ended_holds_ = 0;
  int64_t num_ended_pulls_ = 0;
  TransferNews news_;
};

}  // namespace twinllm
