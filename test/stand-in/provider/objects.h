// What the stand-in keeps for each verbs object. Each starts with the part that its caller sees.
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "profiles.h"

enum {
  kMaxDevices = 4,
  kMaxGids = 16,
  kMaxQueuePairs = 1 << 16,
  kMaxSegments = 16,
  kFirstQueuePairNumber = 0x100,
  kMulticastNumber = 0xffffff,
};

struct Device {
  struct ibv_device verbs;
  const struct Profile* profile;
  struct ibv_context forIdentifiers;
  // Its interface's addresses, with IPv4 mapped into IPv6. There are none if the profile gives it no interface.
  union ibv_gid addresses[2];
  struct ibv_gid_entry gids[kMaxGids];
  int addressCount;
  int gidCount;
  uint16_t lid;
  bool portDown;
};

// Events that wait to be read, and a descriptor that is readable while there may be one.
struct Letter {
  TAILQ_ENTRY(Letter) link;
  struct Mailbox* mailbox;
  LIST_ENTRY(Letter) subjectLink;
};
LIST_HEAD(Letters, Letter);
struct Mailbox {
  int descriptor;
  TAILQ_HEAD(, Letter) letters;
};

struct Context {
  struct ibv_context verbs;
  struct Mailbox events;
  struct Letters unread;
  LIST_ENTRY(Context) link;
};

// It serves one completion queue.
struct Channel {
  struct ibv_comp_channel verbs;
  struct ibv_cq* queue;
};

struct Completion {
  struct ibv_wc verbs;
  // For a send, how many requests its queue had taken with it; otherwise 0.
  uint32_t sendsCovered;
};

struct CompletionQueue {
  struct ibv_cq verbs;
  struct Completion* entries;
  uint32_t mask;
  uint32_t added;
  uint32_t taken;
  bool armed;
  bool solicitedOnly;
  int vector;
  struct Letters unread;
};

struct Receive {
  uint64_t id;
  int count;
};

struct ReceiveRing {
  struct Receive* entries;
  // `segments` for each entry.
  struct ibv_sge* lists;
  uint32_t depth;
  uint32_t segments;
  uint32_t mask;
  uint32_t posted;
  uint32_t used;
  // The senders that found it empty.
  TAILQ_HEAD(, QueuePair) waiters;
};

struct SharedQueue {
  struct ibv_srq verbs;
  struct ReceiveRing receives;
  uint32_t lowWaterMark;
  struct Letters unread;
};

struct AddressHandle {
  struct ibv_ah verbs;
  struct ibv_ah_attr route;
};

// A posted request. One that has to wait is copied, with its segments and inline bytes behind it.
struct Request {
  struct ibv_send_wr work;
  uint32_t sequence;
  uint64_t dueTime;
  enum ibv_wc_status injectedStatus;
  STAILQ_ENTRY(Request) link;
};

struct QueuePair {
  struct ibv_qp verbs;
  struct ibv_qp_attr attributes;
  struct ReceiveRing receives;
  uint32_t sendsPosted;
  uint32_t sendsFreed;
  STAILQ_HEAD(, Request) waiting;
  // Of the first request that waits.
  uint32_t timeouts;
  uint32_t notReadyRetries;
  struct ReceiveRing* awaitedRing;
  TAILQ_ENTRY(QueuePair) waiterLink;
  uint64_t alarmTime;
  LIST_ENTRY(QueuePair) alarmLink;
  // Whether its address vector leads from one of our ports to another.
  bool hasRoute;
  bool heardFromPeer;
  bool wasReset;
  // Its connection is over, but the card has yet to let go of its requests.
  bool closing;
  // It has refused a request, and fails as soon as the sender has its answer.
  bool doomed;
  bool held;
  bool cut;
  // A receive that it has taken from its shared queue, and not completed.
  bool holdsReceive;
  uint64_t heldReceiveId;
  // On iWARP, where the two live and die together.
  struct Identifier* connection;
  struct Letters unread;
};

// What a test has asked for: see control.js.
struct Faults {
  // Whether new queue pairs start out held.
  bool holdsNew;
  uint64_t shortestDelay;
  uint64_t longestDelay;
  unsigned seed;
  // The most bytes that regions may pin, or 0.
  long pinLimit;
  struct RequestFault {
    bool armed;
    uint32_t queuePair;
    long skip;
    enum ibv_wc_status status;
    bool overtakes;
    bool flushes;
  } request;
  struct PostFault {
    bool armed;
    long index;
    int result;
  } post;
};

// What `standIn.counts()` reports, in this order.
struct Counts {
  long contexts, domains, completionQueues, queuePairs, sharedQueues, regions, windows, addressHandles, identifiers;
  long requests, bytes, earlyRequests, pinnedBytes;
};
