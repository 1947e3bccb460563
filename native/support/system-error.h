#pragma once

#include <cerrno>
#include <cstdlib>
#include <exception>

namespace rdma {

// A failed call. JavaScript turns it into an RdmaError.
struct SystemError : std::exception {
  SystemError(const char* syscall, int number) : syscall(syscall), number(number == 0 ? EIO : std::abs(number)) {}
  const char* what() const noexcept override { return syscall; }

  const char* syscall;
  int number;
};

// One check for each of rdma-core's ways to report failure.

template <typename Object>
Object* checkPointer(const char* syscall, Object* result) {
  if (result == nullptr) throw SystemError(syscall, errno);
  return result;
}

inline void checkReturned(const char* syscall, int result) {
  if (result != 0) throw SystemError(syscall, result);
}

inline void checkErrno(const char* syscall, int result) {
  if (result != 0) throw SystemError(syscall, errno);
}

}  // namespace rdma
