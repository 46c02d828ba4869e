#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/spin.h"
#include "kernels/cpu/threads.h"
#include "userbuffers/all_reduce.h"

namespace twinllm::userbuffers::cpu {
namespace {

constexpr timespec kSleepSlice{.tv_sec = 0, .tv_nsec = 20'000'000};
/// A slice counts for no more than this, so that ranks that were suspended together, as by Ctrl-Z,
/// do not time each other out when they wake.
constexpr std::chrono::nanoseconds kLongestSlice = std::chrono::milliseconds(200);
/// Slices start on a cache line, so that no two ranks write to one.
constexpr int64_t kLineBytes = 64;

/// What a rank tells the others.
struct Signals {
  /// The meetings that it has come to.
  std::atomic<uint32_t> arrivals;
  /// The ranks that sleep until `arrivals` changes.
  std::atomic<uint32_t> sleepers;
  /// The core on which it came to its last meeting.
  std::atomic<int32_t> core;
  /// Its current call. The others read it between that call's two meetings.
  int64_t offset;
  int64_t count;
  DataType dtype;
};
static_assert(sizeof(Signals) <= kSignalBytes);

Signals& signals_of(const AllReduceArgs& args, int32_t rank) {
  return *reinterpret_cast<Signals*>(args.regions[rank]);
}

/// Not `std::atomic::wait`, which has no timeout and does not work between processes.
void futex(std::atomic<uint32_t>& word, int operation, uint32_t value, const timespec* timeout) {
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

void wait_for(Signals& peer, int32_t rank, uint32_t meeting, const WaitCheck& check) {
  // No rank can be more than one meeting behind.
  const auto has_come = [&] { return peer.arrivals != meeting - 1; };
  // Spinning on the core that the other rank needs would only keep it waiting.
  if (has_come() || (peer.core != sched_getcpu() && kernels::cpu::spin_until(has_come))) {
    return;
  }
  std::chrono::nanoseconds waited{0};
  auto last = std::chrono::steady_clock::now();
  while (true) {
    ++peer.sleepers;
    futex(peer.arrivals, FUTEX_WAIT, meeting - 1, &kSleepSlice);
    --peer.sleepers;
    if (has_come()) {
      return;
    }
    const auto now = std::chrono::steady_clock::now();
    waited += std::min<std::chrono::nanoseconds>(now - std::exchange(last, now), kLongestSlice);
    try {
      check(rank, waited);
    } catch (const std::runtime_error&) {
      if (!has_come()) {  // It may have come just now, ended its last call and left.
        throw;
      }
    }
  }
}

void meet(const AllReduceArgs& args, const WaitCheck& check) {
  Signals& own = signals_of(args, args.rank);
  own.core.store(sched_getcpu(), std::memory_order_relaxed);
  const uint32_t meeting = ++own.arrivals;
  if (own.sleepers != 0) {
    futex(own.arrivals, FUTEX_WAKE, INT_MAX, nullptr);
  }
  for (int32_t rank = 0; rank < args.num_ranks; ++rank) {
    wait_for(signals_of(args, rank), rank, meeting, check);
  }
}

void require_same_call(const AllReduceArgs& args) {
  for (int32_t rank = 0; rank < args.num_ranks; ++rank) {
    const Signals& peer = signals_of(args, rank);
    require_state(
        peer.offset == args.offset && peer.count == args.count && peer.dtype == args.dtype, "rank ",
        args.rank, " reduces ", args.count, " of ", args.dtype, " at byte ",
        args.offset - kSignalBytes, " but rank ", rank, " reduces ", peer.count, " of ", peer.dtype,
        " at byte ", peer.offset - kSignalBytes,
        "; every rank must make the same calls in the same order");
  }
}

void sum_own_slice(const AllReduceArgs& args) {
  std::array<void*, kMaxRanks> copies{};
  for (int32_t rank = 0; rank < args.num_ranks; ++rank) {
    copies[rank] = args.regions[rank] + args.offset;
  }
  const int64_t slice =
      round_up(ceil_div<int64_t>(args.count, args.num_ranks), kLineBytes / size_of(args.dtype));
  const int64_t first = args.rank * slice;
  const auto sum_copies = kernels::cpu::routines(args.dtype).sum_copies;
  kernels::cpu::parallel_for(std::min(slice, args.count - first), kernels::cpu::kElementsPerThread,
                             [&](int64_t begin, int64_t end) {
                               sum_copies(copies.data(), args.num_ranks, first + begin,
                                          first + end);
                             });
}

}  // namespace

void all_reduce(const AllReduceArgs& args, const WaitCheck& check) {
  Signals& own = signals_of(args, args.rank);
  own.offset = args.offset;
  own.count = args.count;
  own.dtype = args.dtype;
  meet(args, check);
  require_same_call(args);
  sum_own_slice(args);
  meet(args, check);
}

}  // namespace twinllm::userbuffers::cpu
