// Carries out what a test asks for through control.js.
#include "control.h"

#include "stand-in.h"

enum { kMaxCalls = 64, kLongestName = 40 };

struct Call {
  char name[kLongestName];
  long count;
  long skip;
  long times;
  int error;
};

struct Faults faults;
struct Counts counts;
static struct Call calls[kMaxCalls];

static struct Call* findCall(const char* name) {
  struct Call* call = calls;
  while (call->name[0] != '\0' && strncmp(call->name, name, kLongestName - 1) != 0) {
    if (++call == calls + kMaxCalls) abort();
  }
  if (call->name[0] == '\0') strncat(call->name, name, kLongestName - 1);
  return call;
}

int injectedError(const char* name) {
  struct Call* call = findCall(name);
  call->count++;
  if (call->times == 0 || call->skip-- > 0) return 0;
  call->times--;
  return errno = call->error;
}

static void setHeld(struct QueuePair* queuePair, bool held) {
  const bool wasHeld = queuePair->held;
  queuePair->held = held;
  if (wasHeld && !held) advance(queuePair);
}

// Those that are released together go in the order of their numbers.
static void setAllHeld(bool held) {
  faults.holdsNew = held;
  for (size_t index = 0; index < kMaxQueuePairs; index++) {
    if (queuePairs[index] != NULL) setHeld(queuePairs[index], held);
  }
}

static void setCut(struct QueuePair* queuePair, bool cut) {
  struct QueuePair* peer = findQueuePair(queuePair->attributes.dest_qp_num);
  struct QueuePair* ends[] = {queuePair, peer != NULL ? peer : queuePair};
  for (int end = 0; end < 2; end++) {
    ends[end]->cut = cut;
    if (ends[end]->awaitedRing != NULL) setAlarm(ends[end], now());
  }
}

static bool interruptReceive(struct QueuePair* queuePair) {
  const struct ReceiveRing* ring = ringOf(queuePair);
  if (queuePair->verbs.srq == NULL || ring->used == ring->posted) return false;
  queuePair->heldReceiveId = ring->entries[takeReceive(queuePair)].id;
  return queuePair->holdsReceive = true;
}

static void raiseAbout(struct QueuePair* queuePair, enum ibv_event_type type) {
  if (type == IBV_EVENT_CQ_ERR) {
    raiseCompletionQueueError((struct CompletionQueue*)queuePair->verbs.send_cq);
  } else if (type == IBV_EVENT_SRQ_ERR && queuePair->verbs.srq != NULL) {
    raiseSharedQueueEvent((struct SharedQueue*)queuePair->verbs.srq, type);
  } else if (type != IBV_EVENT_SRQ_ERR) {
    raiseQueuePairEvent(queuePair, type);
  }
  if (type == IBV_EVENT_QP_FATAL) failQueuePair(queuePair);
}

static long nextQueuePair(long after) {
  for (long number = after < kFirstQueuePairNumber ? kFirstQueuePairNumber : after + 1;
       number < kFirstQueuePairNumber + kMaxQueuePairs; number++) {
    if (findQueuePair(number) != NULL) return number;
  }
  return 0;
}

static bool is(const char* command, const char* name) { return strcmp(command, name) == 0; }

static long controlQueuePair(const char* command, struct QueuePair* queuePair, long value) {
  if (queuePair == NULL) return -1;
  if (is(command, "hold")) setHeld(queuePair, value != 0);
  if (is(command, "cut")) setCut(queuePair, value != 0);
  if (is(command, "raise")) raiseAbout(queuePair, (enum ibv_event_type)value);
  if (is(command, "interruptReceive")) return interruptReceive(queuePair) ? 0 : -1;
  if (is(command, "vector")) return ((struct CompletionQueue*)queuePair->verbs.send_cq)->vector;
  return is(command, "peer") ? queuePair->attributes.dest_qp_num : 0;
}

long standInControl(const char* command, const char* name, const long* values) {
  LOCKED;
  if (is(command, "count")) return ((const long*)&counts)[(size_t)values[0] % (sizeof counts / sizeof(long))];
  if (is(command, "calls")) return findCall(name)->count;
  if (is(command, "nextQueuePair")) return nextQueuePair(values[0]);
  if (is(command, "failCall")) {
    struct Call* call = findCall(name);
    call->error = (int)values[0], call->skip = values[1], call->times = values[2];
  } else if (is(command, "failRequest")) {
    faults.request = (struct RequestFault){true, values[0], values[1], values[2], values[3] != 0, values[4] != 0};
  } else if (is(command, "refusePost")) {
    faults.post = (struct PostFault){true, values[0], (int)values[1]};
  } else if (is(command, "delay")) {
    faults.shortestDelay = values[0], faults.longestDelay = values[1], faults.seed = values[2];
  } else if (is(command, "limitPinning")) {
    faults.pinLimit = values[0];
  } else if (is(command, "holdAll")) {
    setAllHeld(values[0] != 0);
  } else if (is(command, "raiseOnDevice")) {
    raiseOnDevice(&devices[values[0] % deviceCount], (enum ibv_event_type)values[1]);
  } else if (is(command, "restore")) {
    faults = (struct Faults){0};
    for (struct Call* call = calls; call < calls + kMaxCalls; call++) call->times = 0;
    setAllHeld(false);
  } else {
    return controlQueuePair(command, findQueuePair(values[0]), values[1]);
  }
  return 0;
}
