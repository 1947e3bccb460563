#pragma once

#include <infiniband/umad.h>

#include "support/system-error.h"

namespace rdma::mad {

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

// Throws a SystemError for "dlopen" where libibumad is not installed.
const Library& library();

}  // namespace rdma::mad
