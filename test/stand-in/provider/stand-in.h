// A stand-in for libibverbs, librdmacm and a card, loaded with LD_PRELOAD. It connects the contexts and threads of one
// process, and nothing that it does leaves the process.
//
// STAND_IN_PROFILE names its devices, as rows of profiles.c with commas between them. They move and check data, under
// one lock. Without it there is one device, whose data path is that of quick.c.
#pragma once

#include <stdlib.h>

#include "objects.h"

#pragma GCC visibility push(hidden)

extern struct Device devices[kMaxDevices];
extern int deviceCount;
extern struct QueuePair* queuePairs[kMaxQueuePairs];
extern struct Faults faults;
extern struct Counts counts;
extern const struct ibv_context_ops kQuickOperations;
extern const struct ibv_context_ops kStrictOperations;

// clock.c
int lock(void);
void unlock(const int* guard);
// Holds the one lock until the end of the block.
#define LOCKED __attribute__((cleanup(unlock), unused)) const int guard = lock()
uint64_t now(void);
// Has `onAlarm` called from another thread, at a time in nanoseconds. 0 cancels.
void setAlarm(struct QueuePair* queuePair, uint64_t time);

// control.c: counts a call or a message of rdma_cm, and returns the errno that a test wants it to fail with, or 0.
int injectedError(const char* name);

// events.c
bool openMailbox(struct Mailbox* mailbox);
// A letter starts a block from malloc. `subject` lists it until it is taken.
void sendLetter(struct Mailbox* mailbox, struct Letter* letter, struct Letters* subject);
// Takes the lock itself.
struct Letter* takeLetter(struct Mailbox* mailbox);
void withdrawLetters(struct Letters* subject);
void raiseQueuePairEvent(struct QueuePair* queuePair, enum ibv_event_type type);
void raiseCompletionQueueError(struct CompletionQueue* queue);
void raiseSharedQueueEvent(struct SharedQueue* queue, enum ibv_event_type type);
void raiseDeviceEvent(struct Context* context, enum ibv_event_type type);

// device.c
void raiseOnDevice(struct Device* device, enum ibv_event_type type);
bool isValidRoute(const struct ibv_context* context, const struct ibv_ah_attr* route);
bool leadsSomewhere(const struct Device* device, const struct ibv_ah_attr* route);

// interfaces.c
void giveAddresses(struct Device* device);

// memory.c
// Where the processor finds a range, or NULL unless its key grants `access` to this queue pair.
char* locate(const struct QueuePair* queuePair, struct ibv_sge range, unsigned access);
enum ibv_wc_status bindWindow(const struct QueuePair* queuePair, const struct ibv_send_wr* work);
bool invalidateWindow(const struct QueuePair* queuePair, uint32_t key);
struct ibv_mw* allocateWindow(struct ibv_pd* domain, enum ibv_mw_type type);
int deallocateWindow(struct ibv_mw* window);

// completion-queue.c
int requestNotification(struct ibv_cq* queue, int solicitedOnly);
void notify(struct CompletionQueue* queue);
void complete(struct QueuePair* queuePair, struct ibv_wc completion, uint32_t sendsCovered, bool solicited);
void eraseCompletions(struct ibv_cq* queue, uint32_t queuePairNumber);
int pollCompletions(struct ibv_cq* queue, int limit, struct ibv_wc* completions);

// queue-pair.c
void failQueuePair(struct QueuePair* queuePair);
void beginClosing(struct QueuePair* queuePair);
void onAlarm(struct QueuePair* queuePair);

// receives.c
void openRing(struct ReceiveRing* ring, uint32_t depth, uint32_t segments);
void closeRing(struct ReceiveRing* ring);
struct ReceiveRing* ringOf(struct QueuePair* queuePair);
// Takes the oldest receive, and returns its place in the ring.
uint32_t takeReceive(struct QueuePair* queuePair);
int postReceives(struct ibv_qp* queuePair, struct ibv_recv_wr* work, struct ibv_recv_wr** refused);
int postSharedReceives(struct ibv_srq* queue, struct ibv_recv_wr* work, struct ibv_recv_wr** refused);

// sends.c
bool isPostRefused(long index, int* result);
// Carries out the requests that wait, as far as they can go.
void advance(struct QueuePair* queuePair);
void stopWaiting(struct QueuePair* queuePair);
void dropRequests(struct QueuePair* queuePair, bool flush);

// transfer.c
// Two outcomes that are no completion: the peer has no receive, or says nothing.
#define NOT_READY IBV_WC_RNR_RETRY_EXC_ERR
#define SILENCE IBV_WC_RETRY_EXC_ERR
// Sets `responder` to the connected queue pair that the request has reached.
enum ibv_wc_status execute(struct QueuePair* queuePair, const struct ibv_send_wr* work, struct QueuePair** responder);
bool isListening(const struct QueuePair* queuePair);
// Fills the receiver's oldest receive from located segments, and completes it.
enum ibv_wc_status deliver(struct QueuePair* receiver, const struct ibv_send_wr* work, const struct ibv_sge* source,
                           struct ibv_wc arrival);

// Fills the destinations of the reads that wait, as their answers would.
void landReads(const struct QueuePair* queuePair);

// datagrams.c
enum ibv_wc_status sendDatagram(const struct QueuePair* sender, const struct ibv_send_wr* work,
                                const struct ibv_sge* source);

// connections.c
void endIwarpConnection(struct Identifier* identifier);

#pragma GCC visibility pop

static inline struct Device* deviceOf(const struct ibv_context* context) { return (struct Device*)context->device; }

static inline const struct Profile* profileOf(const struct ibv_context* context) { return deviceOf(context)->profile; }

static inline bool hasHabit(const struct ibv_context* context, enum Habit habit) {
  return (profileOf(context)->habits & habit) != 0;
}

static inline bool isIwarp(const struct ibv_context* context) { return profileOf(context)->link == kIwarp; }

static inline bool isEfa(const struct ibv_context* context) { return profileOf(context)->link == kEfa; }

static inline void* refuse(int error) {
  errno = error;
  return NULL;
}

// A stand-in that runs out of memory has nothing to show.
static inline void* allocate(size_t size) {
  void* block = calloc(1, size > 0 ? size : 1);
  if (block == NULL) abort();
  return block;
}

static inline uint32_t maskFor(uint32_t depth) {
  uint32_t capacity = 1;
  while (capacity < depth) capacity *= 2;
  return capacity - 1;
}

static inline bool isSameGid(const union ibv_gid* first, const union ibv_gid* second) {
  return memcmp(first->raw, second->raw, sizeof first->raw) == 0;
}

static inline bool isIpv4(const union ibv_gid* gid) {
  static const uint8_t kMapped[12] = {[10] = 0xff, 0xff};
  return memcmp(gid->raw, kMapped, sizeof kMapped) == 0;
}

static inline struct QueuePair* findQueuePair(uint32_t number) {
  const uint32_t index = number - kFirstQueuePairNumber;
  return index < kMaxQueuePairs ? queuePairs[index] : NULL;
}

// Apart from a send that invalidates, which the quick path does not know.
static inline bool needsReceive(const struct ibv_send_wr* work) {
  return work->opcode >= IBV_WR_RDMA_WRITE_WITH_IMM && work->opcode <= IBV_WR_SEND_WITH_IMM;
}

static inline uint32_t lengthOf(const struct ibv_sge* list, int count) {
  uint32_t length = 0;
  for (int index = 0; index < count; index++) length += list[index].length;
  return length;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): verbs passes addresses as integers.
static inline char* bytesAt(uint64_t address) { return (char*)(uintptr_t)address; }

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
