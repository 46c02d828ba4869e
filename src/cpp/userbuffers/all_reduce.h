// An all-reduce in place, over memory that every rank can address. The ranks meet, each sums its
// slice of all the copies and writes the sums to all of them, and they meet again. So every rank
// gets the same bits.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/data_type.h"
#include "base/device.h"

namespace twinllm::userbuffers {

inline constexpr int32_t kMaxRanks = 16;
/// Every rank's pool comes after this many bytes for the ranks to meet through. They start as
/// zeros.
inline constexpr int64_t kSignalBytes = 4096;
/// A tensor to reduce starts on a multiple of this many bytes.
inline constexpr int64_t kVectorBytes = 16;

struct AllReduceArgs {
  int32_t rank;
  int32_t num_ranks;
  /// Each rank's signals and pool.
  std::array<std::byte*, kMaxRanks> regions;
  /// Of the tensor in every region, in bytes.
  int64_t offset;
  /// Elements. With none, the ranks only meet.
  int64_t count;
  DataType dtype;
};

/// Host memory through which a GPU's waits and the host give up on each other. Both use
/// atomic accesses.
struct Alarm {
  /// Set by the host: no kernel waits any more.
  int32_t raised;
  /// Set by a kernel whose time ran out: 1 more than the rank that it waited for.
  int32_t late_rank;
};

namespace cpu {

/// Called every few milliseconds of a wait for `rank`. It gives up by throwing.
using WaitCheck = std::function<void(int32_t rank, std::chrono::nanoseconds waited)>;

void all_reduce(const AllReduceArgs& args, const WaitCheck& check);

}  // namespace cpu

namespace cuda {

/// A `cudaIpcMemHandle_t`.
using IpcHandle = std::array<std::byte, 64>;

IpcHandle export_memory(Device device, void* data);
void* open_memory(Device device, const IpcHandle& handle);
void close_memory(Device device, void* data) noexcept;

/// Queues one kernel, which a graph may capture. `alarm` is pinned memory.
void all_reduce(const AllReduceArgs& args, Device device, StreamHandle stream, Alarm* alarm,
                std::chrono::nanoseconds timeout);

}  // namespace cuda

}  // namespace twinllm::userbuffers
