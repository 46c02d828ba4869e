// Plans from nothing. Loads are finite, not negative and in any unit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "moe/meta_info.h"

namespace twinllm::moe {

/// The replicas of each expert. Each gets one slot, and each spare slot goes to the highest load
/// per replica, on a tie to the higher id. With no load at all they go round from the lowest id.
std::vector<int32_t> do_replication(const MoeLoadBalanceMetaInfo& meta,
                                    std::span<const double> loads);

/// The expert in each slot. No rank has two replicas of an expert more than another rank has. With
/// up to `kMaxExactSlots` slots, no other such placement has a lower highest load.
std::vector<int32_t> do_placement(const MoeLoadBalanceMetaInfo& meta, std::span<const double> loads,
                                  std::span<const int32_t> replicas);
inline constexpr int32_t kMaxExactSlots = 12;

/// Refuses anything but `count` loads, calling them `name`.
void check_loads(const char* name, std::span<const double> loads, int64_t count);

}  // namespace twinllm::moe
