#include "base/data_type.h"

#include <array>
#include <ostream>

namespace twinllm {

std::ostream& operator<<(std::ostream& out, DataType type) {
  static constexpr std::array kNames = {"float32", "float16", "bfloat16",
                                        "int32",   "int64",   "uint8"};
  return out << kNames.at(static_cast<size_t>(type));
}

}  // namespace twinllm
