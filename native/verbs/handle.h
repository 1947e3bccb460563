#pragma once

#include <memory>

#include "support/system-error.h"

namespace rdma {

// A verbs object that keeps its parents alive. The last owner destroys it, on whichever thread that is.
template <typename Object>
using Handle = std::shared_ptr<Object>;

template <typename Object, typename Destroy, typename... Parents>
Handle<Object> own(const char* syscall, Object* created, Destroy destroy, Parents... parents) {
  return Handle<Object>(checkPointer(syscall, created), [destroy, parents...](Object* object) { destroy(object); });
}

// Verbs objects carry their resource's id, not its address, so that a late event finds nothing.
inline void* contextOf(uint64_t id) { return reinterpret_cast<void*>(id); }  // NOLINT(performance-no-int-to-ptr)
inline uint64_t idOf(void* context) { return reinterpret_cast<uintptr_t>(context); }

}  // namespace rdma
