// A stand-in for libibverbs and a device, loaded with LD_PRELOAD. It completes work as it is posted, so all the cost
// that is left is the caller's. It has reliable queue pairs, connected within one context, and each context is for one
// thread.
//
//   STAND_IN_STRICT      Move and check data, and be as unforgiving as real cards are: see strict.c.
//   STAND_IN_INFINIBAND  Pose as a LID-routed InfiniBand port. The value is its P_Key table, as in "0xffff,0x0010".
//   STAND_IN_VENDOR      The vendor ID to report.
//   STAND_IN_WIDE_SPEED  The port's active_speed_ex, for a caller that has room for it.
//   STAND_IN_EXHAUSTED   While this is set, creating a queue fails as it does at the locked-memory limit.
//
// These are read as the program runs, and removed once they have had their effect:
//
//   STAND_IN_REFUSE  "INDEX STYLE": a strict post stops at this place in its list. STYLE is errno, negative or zero.
//   STAND_IN_EVENT   An ibv_event_type, which the next ibv_query_port raises.
//   STAND_IN_OVERTAKE  A strict post fails its last request, and never completes the others.
//   STAND_IN_BUSY    The next ibv_dereg_mr fails, and leaves the key working.
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>

enum { kMaxQueuePairs = 1 << 14, kMaxSegments = 16, kMaxInlineBytes = 256, kFirstQueuePairNumber = 0x100 };

struct Region {
  struct ibv_mr verbs;
  unsigned access;
  struct Region* next;
  struct Region** link;
};

struct Context {
  struct ibv_context verbs;
  int eventWriter;
  bool portDown;
  uint32_t lastKey;
  uint32_t lastIndex;
  struct Region* regions;
  struct CompletionQueue* newestCompletionQueue;
  struct QueuePair* queuePairs[kMaxQueuePairs];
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
};

struct Receive {
  uint64_t id;
  int count;
  struct ibv_sge list[kMaxSegments];
};

struct QueuePair {
  struct ibv_qp verbs;
  struct ibv_qp_attr attributes;
  struct Receive* receives;
  uint32_t receiveMask;
  uint32_t receivesPosted;
  uint32_t receivesUsed;
  uint32_t sendsPosted;
  uint32_t sendsFreed;
  bool stalled;
  bool flushing;
  pthread_t flusher;
};

#pragma GCC visibility push(hidden)
extern const struct ibv_context_ops kQuickOperations;
extern const struct ibv_context_ops kStrictOperations;

int requestNotification(struct ibv_cq* queue, int solicitedOnly);
void notify(struct CompletionQueue* queue);
// `subject` is the completion queue or queue pair that the event concerns, if any.
void raiseEvent(struct Context* context, enum ibv_event_type type, void* subject);
void raiseRequestedEvent(struct Context* context);
int postSharedReceives(struct ibv_srq* queue, struct ibv_recv_wr* work, struct ibv_recv_wr** refused);
void flushSharedReceiveLate(struct QueuePair* queuePair);
void awaitLateFlush(struct QueuePair* queuePair);
#pragma GCC visibility pop

static inline struct QueuePair* findQueuePair(struct ibv_context* context, uint32_t number) {
  const uint32_t index = number - kFirstQueuePairNumber;
  return index < kMaxQueuePairs ? ((struct Context*)context)->queuePairs[index] : NULL;
}

static inline struct Completion* addCompletion(struct ibv_cq* verbs) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  if (queue->armed) notify(queue);
  return &queue->entries[queue->added++ & queue->mask];
}

static inline bool needsReceive(const struct ibv_send_wr* work) {
  return work->opcode >= IBV_WR_RDMA_WRITE_WITH_IMM && work->opcode <= IBV_WR_SEND_WITH_IMM;
}

static inline uint32_t lengthOf(const struct ibv_sge* list, int count) {
  uint32_t length = 0;
  for (int index = 0; index < count; index++) length += list[index].length;
  return length;
}

// The completion of the receive that `work` has used.
static inline struct ibv_wc arrivalOf(const struct ibv_send_wr* work, const struct QueuePair* receiver, uint64_t id) {
  return (struct ibv_wc){
      .wr_id = id,
      .opcode = work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
      .byte_len = lengthOf(work->sg_list, work->num_sge),
      .imm_data = work->imm_data,
      .qp_num = receiver->verbs.qp_num,
      .wc_flags = work->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM,
  };
}
