#pragma once

#include <infiniband/umad.h>

#include <exception>

namespace rdma::mad {

// A failed call, with its positive error number. Carries no JavaScript state, so any thread may throw it.
struct CallError : std::exception {
  CallError(const char* syscall, int number) : syscall(syscall), number(number) {}
  const char* what() const noexcept override { return syscall; }

  const char* syscall;
  int number;
};

// The part of libibumad in use. It is loaded on first use, because many containers lack it.
struct Library {
  decltype(&umad_get_port) getPort;
  decltype(&umad_release_port) releasePort;
  decltype(&umad_open_port) openPort;
  decltype(&umad_close_port) closePort;
  decltype(&umad_register) registerAgent;
  decltype(&umad_size) headerSize;
  decltype(&umad_set_addr) setAddress;
  decltype(&umad_set_pkey) setPkeyIndex;
  decltype(&umad_status) status;
  decltype(&umad_send) send;
  decltype(&umad_poll) poll;
  decltype(&umad_recv) receive;
};

// Throws a CallError for "dlopen" where libibumad is not installed.
const Library& library();

}  // namespace rdma::mad
