#pragma once

#include <rdma/rdma_cma.h>

#include "verbs/handle.h"

// On Soft-RoCE, a connection message that cannot be routed fails the kernel's own management queue pair, and nobody can
// connect through the device until it is made anew. So no message is sent for an identifier that is cut off.
namespace rdma {

// Whether this is a Soft-RoCE connection whose port, address or route has gone.
bool isStranded(rdma_cm_id* id);

// Destroying an identifier tells its peer, so a stranded one is kept for later. Any thread may call this.
void destroyIdentifier(rdma_cm_id* id, Handle<rdma_event_channel> channel);

// Destroys kept identifiers whose way has come back. It stops at the first that is still cut off.
void releaseStranded();

}  // namespace rdma
