// What the parts of rdma_cm share: identifiers.c has addresses, connections.c handshakes, and event-channel.c events.
#pragma once

#include <rdma/rdma_cma.h>

#include "stand-in.h"

#pragma GCC visibility push(hidden)

enum Stage {
  kIdle,
  kBound,
  kListening,
  kAddressResolved,
  kRouteResolved,
  kRequestSent,
  kRequestReceived,
  kReplySent,
  kReplyReceived,
  kConnected,
  kDisconnectSent,
  kDisconnectReceived,
  kOver,
};

struct Identifier {
  struct rdma_cm_id verbs;
  enum Stage stage;
  struct Identifier* peer;
  // Its place among those that have its port, if it has one of its own.
  bool ownsPort;
  LIST_ENTRY(Identifier) portLink;
  bool oneFamilyOnly;
  uint8_t typeOfService;
  uint8_t ackTimeout;
  struct ibv_sa_path_rec path;
  // What each side asked for, without the private data.
  struct rdma_conn_param own;
  struct rdma_conn_param theirs;
  struct Letters unread;
};

struct CmEvent {
  struct Letter letter;
  struct rdma_cm_event verbs;
  uint8_t privateData[UINT8_MAX];
};

struct sockaddr_storage socketAddressOf(const union ibv_gid* address, uint16_t port);
struct Identifier* findListener(const struct Identifier* client);
// The identifier that a listener gives to a client's request.
struct Identifier* addIdentifierFor(const struct Identifier* listener, const struct Identifier* client);
struct ibv_ah_attr routeOf(const struct Identifier* identifier);
// Sends an event, and returns it for the caller to fill in while it has the lock.
struct CmEvent* tell(struct Identifier* identifier, enum rdma_cm_event_type type, int status);
// Tells the peer what the kernel would, for an identifier that is going away.
void abandon(struct Identifier* identifier);

#pragma GCC visibility pop

static inline int fail(int error) {
  errno = error;
  return -1;
}
