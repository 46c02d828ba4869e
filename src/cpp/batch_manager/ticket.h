#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twinllm {

/// A ticket as it travels. Whoever has it can read the prompt and pull its blocks.
struct TicketBytes {
  std::string data;

  bool operator==(const TicketBytes&) const = default;
};

/// Refuses a model id, a layout or an address that is not short and printable.
void check_label(const char* name, const std::string& label);

/// Says where the keys and values of a prompt are held, and what they were computed from.
struct Ticket {
  uint64_t request_id = 0;
  /// Random, so that nobody can make up a ticket.
  std::vector<uint32_t> secret;
  std::string address;
  std::string model_id;
  std::string layout;
  std::string cache_salt;
  std::vector<int32_t> prompt;
  /// In the sender's pool.
  std::vector<int32_t> blocks;

  [[nodiscard]] TicketBytes to_bytes() const;
  static Ticket from_bytes(const TicketBytes& bytes);
};

}  // namespace twinllm
