#pragma once

#include "batch_manager/ticket.h"
#include "bindings_common/api.h"

namespace twinllm::bindings {

template <>
struct Convert<TicketBytes> : Convert<Bytes> {
  static TicketBytes load(PyObject* source, Call& call) {
    return {Convert<Bytes>::load(source, call).data};
  }
  static Object dump(const TicketBytes& value) { return Convert<Bytes>::dump({value.data}); }
};

}  // namespace twinllm::bindings
