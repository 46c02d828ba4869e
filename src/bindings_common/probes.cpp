#include <thread>

#include "bindings_common/api.h"
#include "bindings_common/machinery/library.h"

namespace twinllm::bindings {
namespace {

template <typename T>
void bind_echo(Module& m, const char* name) {
  m.function(name, [](T value) { return value; }, "Converts there and back.", {"value"});
}

void bind_conversions(Module& m) {
  bind_echo<Bytes>(m, "echo_bytes");
  bind_echo<std::chrono::microseconds>(m, "echo_duration");
  bind_echo<std::string>(m, "echo_text");
  bind_echo<SharedTensor>(m, "echo_tensor");
  bind_echo<std::vector<int32_t>>(m, "echo_tokens");
  m.function("stream_of",
             [](const TensorView& tensor) { return reinterpret_cast<intptr_t>(tensor.stream); },
             "The stream on which work on this tensor would be queued.", {"tensor"});
}

void bind_timings(Module& m) {
  m.function("take_nothing", [] {}, "Does nothing.");
  m.function("take_tensor", [](const TensorView&) {}, "Only converts.", {"tensor"});
  m.function("count_tokens", [](const std::vector<int32_t>& tokens) { return tokens.size(); },
             "Converts with twinllm's caster.", {"tokens"});
  m.function(
      "count_tokens_stock",
      [](const Object& tokens) { return library::load_with_stock_caster(tokens.get()).size(); },
      "Converts with the binding library's caster.", {"tokens"});
}

void wait(std::optional<std::chrono::microseconds> timeout) {
  wait_interruptibly(timeout, [](std::chrono::nanoseconds slice) {
    std::this_thread::sleep_for(slice);
    return false;
  });
}

void bind(Module& m) {
  bind_conversions(m);
  bind_timings(m);
  m.function("count_instances", count_instances, "The objects alive, by class.");
  m.function("throw_int", [] { throw 0; }, "Throws what is not a std::exception.");
  m.function("wait", wait, "Blocks until the timeout.", {"timeout"});
}

const Registration kRegistration("_probes", bind);

}  // namespace
}  // namespace twinllm::bindings
