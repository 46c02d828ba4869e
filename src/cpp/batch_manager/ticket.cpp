#include "batch_manager/ticket.h"

#include <algorithm>

#include "base/byte_stream.h"

namespace twinllm {
namespace {

constexpr ByteFormat kFormat{"a ticket", 0x4B545754, 1};  // "TWTK"
constexpr size_t kMaxLabelBytes = 512;

}  // namespace

void check_label(const char* name, const std::string& label) {
  const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  require(
      !label.empty() && label.size() <= kMaxLabelBytes && std::ranges::all_of(label, is_printable),
      name, " must be 1 to ", kMaxLabelBytes, " printable ASCII characters");
}

TicketBytes Ticket::to_bytes() const {
  ByteWriter writer(kFormat);
  writer.number(request_id);
  writer.list(secret);
  writer.list(address);
  writer.list(model_id);
  writer.list(layout);
  writer.list(cache_salt);
  writer.list(prompt);
  writer.list(blocks);
  return {writer.take()};
}

Ticket Ticket::from_bytes(const TicketBytes& bytes) {
  ByteReader reader(kFormat, bytes.data);
  Ticket ticket{.request_id = reader.number<uint64_t>(),
                .secret = reader.list<std::vector<uint32_t>>(),
                .address = reader.list<std::string>(),
                .model_id = reader.list<std::string>(),
                .layout = reader.list<std::string>(),
                .cache_salt = reader.list<std::string>(),
                .prompt = reader.list<std::vector<int32_t>>(),
                .blocks = reader.list<std::vector<int32_t>>()};
  reader.require_end();
  check_label("a ticket's address", ticket.address);
  check_label("a ticket's model id", ticket.model_id);
  check_label("a ticket's layout", ticket.layout);
  return ticket;
}

}  // namespace twinllm
