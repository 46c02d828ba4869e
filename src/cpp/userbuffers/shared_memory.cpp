#include "userbuffers/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "base/entropy.h"
#include "base/error.h"

namespace twinllm::userbuffers {
namespace {

void check_call(bool succeeded, const char* action) {
  if (!succeeded) {
    throw std::system_error(errno, std::generic_category(), action);
  }
}

// With the process, since a path in /proc works as well with the id of any of its threads.
std::string name_of(const SharedMemoryAddress& address) {
  const auto& token = address.token;
  return concat("twinllm-", address.process, '-', std::hex, token[0], '-', token[1], '-', token[2],
                '-', token[3]);
}

std::string path_of(const SharedMemoryAddress& address) {
  return concat("/proc/", address.process, "/fd/", address.descriptor);
}

}  // namespace

bool SharedMemoryAddress::is_offered() const {
  std::array<char, 128> target{};
  const ssize_t length = readlink(path_of(*this).c_str(), target.data(), target.size());
  return length > 0 &&
         std::string_view(target.data(), length).starts_with("/memfd:" + name_of(*this));
}

SharedMemory::Descriptor::Descriptor(int opened, const char* action) : number(opened) {
  check_call(opened >= 0, action);
}

SharedMemory::Descriptor::~Descriptor() {
  close(number);
}

SharedMemory::SharedMemory(size_t bytes) : bytes_(bytes) {
  fill_with_entropy(std::span(address_.token));
  address_.process = getpid();
  const Descriptor& file = offered_.emplace(memfd_create(name_of(address_).c_str(), MFD_CLOEXEC),
                                            "creating shared memory");
  address_.descriptor = file.number;
  check_call(fchmod(file.number, S_IRUSR | S_IWUSR) == 0, "making shared memory private");
  check_call(ftruncate(file.number, static_cast<off_t>(bytes)) == 0, "sizing shared memory");
  map(file);
}

SharedMemory::SharedMemory(const SharedMemoryAddress& address, size_t bytes)
    : address_(address), bytes_(bytes) {
  const Descriptor file(open(path_of(address).c_str(), O_RDWR | O_CLOEXEC),
                        "opening another rank's memory");
  struct stat facts{};
  check_call(fstat(file.number, &facts) == 0, "measuring another rank's memory");
  require(facts.st_size == static_cast<off_t>(bytes), "another rank's memory has ", facts.st_size,
          " bytes and not ", bytes);
  map(file);
}

SharedMemory::~SharedMemory() {
  munmap(data_, bytes_);
}

void SharedMemory::map(const Descriptor& file) {
  void* const data = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file.number, 0);
  if (data == MAP_FAILED) {
    fail<OutOfMemory>("the host has no room to map ", bytes_, " bytes of shared memory");
  }
  data_ = static_cast<std::byte*>(data);
}

}  // namespace twinllm::userbuffers
