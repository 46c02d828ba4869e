#include "batch_manager/cache_transceiver.h"

#include <limits>

#include "base/error.h"
#include "bindings_common/api.h"
#include "bindings_common/batch_manager/ticket_bytes.h"

namespace twinllm::bindings {
namespace {

using std::chrono::nanoseconds;
using Side = CacheTransceiver::Side;
using Timeout = std::optional<nanoseconds>;

constexpr nanoseconds kDefaultHoldTime = std::chrono::seconds(60);

template <Side kSide>
std::vector<uint64_t> check_status(CacheTransceiver& self, std::optional<int32_t> at_least,
                                   Timeout timeout) {
  require(at_least.value_or(0) >= 0, "at_least must not be negative");
  const int64_t target =
      at_least ? self.num_ended(kSide) + *at_least : std::numeric_limits<int64_t>::max();
  wait_interruptibly(timeout, [&](nanoseconds slice) { return self.wait(kSide, target, slice); });
  return self.open_requests(kSide);
}

std::vector<CachePull> next_pulls(CacheTransceiver& self, Timeout timeout) {
  std::vector<CachePull> pulls;
  wait_interruptibly(timeout, [&](nanoseconds slice) {
    pulls = self.next_pulls(slice);
    return !pulls.empty();
  });
  return pulls;
}

void bind(Module& m) {
  ValueClass<CachePull>(m, "CachePull",
                        "An order to fetch the last blocks of a ticket. With no blocks, the ticket "
                        "is only handed back.")
      .field("request_id", &CachePull::request_id, "The request that presented the ticket.")
      .field("address", &CachePull::address, "That of the sender's transceiver.")
      .field("ticket", &CachePull::ticket, "For the sender's `claim`.")
      .field("source_blocks", &CachePull::source_blocks, "In the sender's pool.")
      .field("destination_blocks", &CachePull::destination_blocks, "In the receiver's pool.");

  HandleClass<CacheTransceiver>(
      m, "CacheTransceiver",
      "The state of one executor's transfers of KV blocks. A transport, such as "
      "twinllm.transfer's, moves the bytes. Only executors with the same `model_id` take each "
      "other's tickets, and without an `address` this one only receives.")
      .constructor(
          [](const std::string& model_id, const std::optional<std::string>& address,
             nanoseconds hold_time) {
            return std::make_shared<CacheTransceiver>(model_id, address, hold_time);
          },
          {"model_id", arg("address", std::nullopt), arg("hold_time", kDefaultHoldTime)})
      .property("hold_time", &CacheTransceiver::hold_time,
                "How long blocks are held for a claim, and then again for the pull.")
      .method("check_context_transfer_status", check_status<Side::kContext>,
              "Waits until `at_least` more holds have ended, or all have, and returns the requests "
              "whose blocks are still held. None waits for all, and 0 only polls.",
              {arg("at_least", std::nullopt), arg("timeout", std::nullopt)})
      .method("check_gen_transfer_status", check_status<Side::kGeneration>,
              "The same for the pulls of requests that have been admitted.",
              {arg("at_least", std::nullopt), arg("timeout", std::nullopt)})
      .method("cancel", &CacheTransceiver::cancel,
              "Frees a ticket's blocks. False if they are not held, or are being pulled.",
              {"ticket"})
      .method("claim",
              [](CacheTransceiver& self, const TicketBytes& bytes) {
                Ticket ticket = self.claim(bytes);
                return std::pair(std::move(ticket.blocks), std::ssize(ticket.prompt));
              },
              "Lets one receiver read a ticket's blocks for `hold_time`, and returns them with the "
              "number of tokens in them. Raises ValueError for a ticket that is not on offer.",
              {"ticket"})
      .method("is_held", &CacheTransceiver::is_held,
              "Whether a ticket's blocks still hold its prompt.", {"ticket"})
      .method("release", &CacheTransceiver::release,
              "Frees a ticket's blocks once its receiver has stopped reading them.", {"ticket"})
      .method("next_pulls", next_pulls,
              "Takes the waiting pulls of one sender, once its earlier ones are finished. Returns "
              "[] on timeout.",
              {arg("timeout", std::nullopt)})
      .method("finish_pull", &CacheTransceiver::finish_pull,
              "Says that a pull's blocks are written, or fails its request with `error`. Nothing "
              "may write to them afterwards.",
              {"request_id", arg("error", std::nullopt)})
      .method("close", &CacheTransceiver::close,
              "Makes tickets void, and fails the pulls that have not begun. Waiting calls raise. "
              "The executor's shutdown does it too.");
}

const Registration kRegistration("batch_manager", bind);

}  // namespace
}  // namespace twinllm::bindings
