#include "mad/library.h"

#include <dlfcn.h>

#include <cerrno>

namespace rdma::mad {
namespace {

template <typename Function>
void resolve(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (function == nullptr) throw SystemError("dlopen", ENOSYS);
}

Library load() {
  // Never unloaded: ports stay open for the life of the process.
  void* handle = dlopen("libibumad.so.3", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw SystemError("dlopen", ENOENT);
  Library functions{};
  resolve(handle, "umad_get_port", functions.getPort);
  resolve(handle, "umad_release_port", functions.releasePort);
  resolve(handle, "umad_open_port", functions.openPort);
  resolve(handle, "umad_close_port", functions.closePort);
  resolve(handle, "umad_register", functions.registerAgent);
  resolve(handle, "umad_size", functions.headerSize);
  resolve(handle, "umad_set_addr", functions.setAddress);
  resolve(handle, "umad_set_pkey", functions.setPkeyIndex);
  resolve(handle, "umad_status", functions.status);
  resolve(handle, "umad_send", functions.send);
  resolve(handle, "umad_poll", functions.poll);
  resolve(handle, "umad_recv", functions.receive);
  return functions;
}

}  // namespace

const Library& library() {
  static const Library functions = load();
  return functions;
}

}  // namespace rdma::mad
