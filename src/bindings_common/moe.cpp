#include <memory>
#include <vector>

#include "bindings_common/api.h"
#include "moe/arrangement.h"
#include "moe/load_balancer.h"
#include "moe/planning.h"

namespace twinllm::bindings {
namespace {

using moe::MoeLoadBalancer;
using MetaInfo = moe::MoeLoadBalanceMetaInfo;
using Loads = std::vector<double>;

void bind_planning(Module& m) {
  ValueClass<MetaInfo>(m, "MoeLoadBalanceMetaInfo",
                       "How a layer's experts are spread. A slot holds one replica of an expert, "
                       "and slots are numbered rank by rank.")
      .field("expert_count", &MetaInfo::expert_count, "The experts of the layer.")
      .field("ep_size", &MetaInfo::ep_size, "The number of ranks.")
      .field("slot_count_per_rank", &MetaInfo::slot_count_per_rank, "The slots on each rank.")
      .field("ep_rank", &MetaInfo::ep_rank, "The rank that MoeLoadBalancer.shares speaks for.");
  m.function(
      "do_replication",
      [](const MetaInfo& meta, const Loads& loads) { return moe::do_replication(meta, loads); },
      "The number of replicas of each expert. Each gets one slot, and each spare slot goes to the "
      "highest load per replica.",
      {"meta_info", "loads"});
  m.function(
      "do_placement",
      [](const MetaInfo& meta, const Loads& loads, const std::vector<int32_t>& replicas) {
        return moe::by_rank(meta, moe::do_placement(meta, loads, replicas));
      },
      "The experts on each rank, for a low load on the busiest. An expert's replicas bear equal "
      "parts of its load and are spread evenly over the ranks.",
      {"meta_info", "loads", "replicas"});
}

void bind(Module& m) {
  bind_planning(m);
  HandleClass<MoeLoadBalancer>(
      m, "MoeLoadBalancer",
      "Follows the load on one layer's experts, which shrinks by the factor decay each step, and "
      "says which replicas to move. Given the same calls, the balancers of all ranks agree.")
      .constructor([](const MetaInfo& meta,
                      double decay) { return std::make_shared<MoeLoadBalancer>(meta, decay); },
                   {"meta_info", arg("decay", MoeLoadBalancer::kDefaultDecay)})
      .method("record",
              [](MoeLoadBalancer& self, const Loads& counts, int64_t steps) {
                self.record(counts, steps);
              },
              "Notes each expert's tokens on all ranks during the last steps.",
              {"counts", arg("steps", 1)})
      .method("rebalance", &MoeLoadBalancer::rebalance,
              "Adopts a better placement and returns the moves to make, in order. A move (source, "
              "target, is_swap) copies one slot's expert to another, or has them trade places. "
              "There are none unless they take 5% off the busiest rank's load.",
              {arg("max_moves", MoeLoadBalancer::kDefaultMoves)})
      .property("loads", &MoeLoadBalancer::loads, "The load on each expert.")
      .property("rank_loads", &MoeLoadBalancer::rank_loads, "What those put on each rank.")
      .property("placement", &MoeLoadBalancer::placement, "The experts on each rank.")
      .property("shares", &MoeLoadBalancer::shares,
                "The rows of the shares that kernels.experts takes on rank ep_rank.");
}

const Registration kRegistration("moe", bind);

}  // namespace
}  // namespace twinllm::bindings
