#include "moe/meta_info.h"

#include "base/error.h"

namespace twinllm::moe {

void MoeLoadBalanceMetaInfo::validate() const {
  require(ep_size >= 1 && ep_size <= kMaxRanks, "ep_size must be from 1 to ", kMaxRanks, ", not ",
          ep_size);
  require(ep_rank >= 0 && ep_rank < ep_size, "ep_rank must be from 0 to ", ep_size - 1, ", not ",
          ep_rank);
  require(slot_count_per_rank >= 1 && slot_count_per_rank <= kMaxSlots / ep_size,
          "slot_count_per_rank must be from 1 to ", kMaxSlots / ep_size, " with ", ep_size,
          " ranks, not ", slot_count_per_rank);
  require(expert_count >= 1 && expert_count <= slot_count(), "expert_count must be from 1 to the ",
          slot_count(), " slots of all ranks, not ", expert_count);
}

}  // namespace twinllm::moe
