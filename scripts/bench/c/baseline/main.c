// The C side of each comparison. It takes the settings of ../../workloads.js as NAME=VALUE words, and prints the
// nanoseconds per operation of each round as JSON.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "rig.h"

enum { kPollLimit = 256, kMaxSendDepth = 256, kBlocks = 4096 };

static char** words;
static struct Rig rig;
static long depth, queuePairs, regions;
static bool armed, yields;
static struct ibv_sge sendRanges[kQueueDepth], receiveRange;
static struct ibv_send_wr sends[kQueueDepth];
static struct ibv_recv_wr receives[kQueueDepth];
static long signaledPerList;

static const char* textOf(const char* name) {
  const size_t length = strlen(name);
  for (char** word = words; *word != NULL; word++) {
    if (strncmp(*word, name, length) == 0 && (*word)[length] == '=') return *word + length + 1;
  }
  fprintf(stderr, "baseline: %s=VALUE is missing\n", name);
  exit(2);
}

static long numberOf(const char* name) { return strtol(textOf(name), NULL, 0); }

// The lists are built once, as perftest does.
static void buildLists(enum ibv_wr_opcode opcode, long size) {
  const long interval = numberOf("signalInterval");
  signaledPerList = 0;
  receiveRange = (struct ibv_sge){(uintptr_t)rig.target->addr, size, rig.target->lkey};
  for (long index = 0; index < depth; index++) {
    const bool last = index == depth - 1;
    const bool signaled = last || (index + 1) % interval == 0;
    signaledPerList += signaled;
    sendRanges[index] = (struct ibv_sge){(uintptr_t)rig.sources[0]->addr, size, rig.sources[0]->lkey};
    sends[index] = (struct ibv_send_wr){
        .wr_id = index,
        .next = last ? NULL : &sends[index + 1],
        .sg_list = &sendRanges[index],
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = (signaled ? IBV_SEND_SIGNALED : 0) | (size <= kInlineBytes ? IBV_SEND_INLINE : 0),
        .wr.rdma = {(uintptr_t)rig.target->addr, rig.target->rkey},
    };
    receives[index] = (struct ibv_recv_wr){index, last ? NULL : &receives[index + 1], &receiveRange, 1};
  }
}

// Arms the queue, so that the caller polls once more, or sleeps if it is armed already.
static void waitForEvent(void) {
  struct ibv_cq* queue = rig.completions;
  void* owner = NULL;
  if (armed) {
    require(ibv_get_cq_event(queue->channel, &queue, &owner) == 0, "ibv_get_cq_event");
    ibv_ack_cq_events(queue, 1);
  } else {
    require(ibv_req_notify_cq(queue, 0) == 0, "ibv_req_notify_cq");
  }
  armed = !armed;
}

// Returns how many came, which can be more than were wanted.
static inline long collect(const long least) {
  long wanted = least;
  static struct ibv_wc done[kPollLimit];
  while (wanted > 0) {
    int count = ibv_poll_cq(rig.completions, kPollLimit, done);
    if (count == 0 && yields && sched_yield() == 0) count = ibv_poll_cq(rig.completions, kPollLimit, done);
    if (count < 0) require(false, "ibv_poll_cq");
    if (count == 0) waitForEvent();
    for (int index = 0; index < count; index++) {
      if (done[index].status != IBV_WC_SUCCESS) require(false, ibv_wc_status_str(done[index].status));
    }
    wanted -= count;
  }
  return least - wanted;
}

static inline void postSends(struct ibv_qp* queuePair) {
  struct ibv_send_wr* refused = NULL;
  if (ibv_post_send(queuePair, sends, &refused) != 0) require(false, "ibv_post_send");
}

static void runWrites(long count) {
  for (long queuePair = 0, region = 0; count > 0; count -= depth) {
    for (long index = 0; regions > 1 && index < depth; index++) {
      sendRanges[index].addr = (uintptr_t)rig.sources[region]->addr;
      sendRanges[index].lkey = rig.sources[region]->lkey;
      if (++region == regions) region = 0;
    }
    postSends(rig.initiators[queuePair]);
    if (++queuePair == queuePairs) queuePair = 0;
    collect(signaledPerList);
  }
}

static inline void pass(struct ibv_qp* from, struct ibv_qp* to) {
  struct ibv_recv_wr* refused = NULL;
  if (ibv_post_recv(to, receives, &refused) != 0) require(false, "ibv_post_recv");
  postSends(from);
  collect(signaledPerList + depth);
}

static void runSends(long count) {
  for (; count > 0; count -= depth) pass(rig.initiators[0], rig.responders[0]);
}

static void runRoundTrips(long count) {
  for (; count > 0; count -= depth) {
    pass(rig.initiators[0], rig.responders[0]);
    pass(rig.responders[0], rig.initiators[0]);
  }
}

static long blockBytes, sendDepth;
static uint32_t localBlocks[kBlocks], remoteBlocks[kBlocks];
static struct ibv_sge blockRanges[kMaxSendDepth];
static struct ibv_send_wr blockWrites[kMaxSendDepth];

// Half a queue, which is filled in for each post. No two blocks are neighbours.
static void buildBlocks(void) {
  for (uint32_t index = 0; index < kBlocks; index++) {
    localBlocks[index] = index * 1031 % kBlocks;
    remoteBlocks[index] = index * 2053 % kBlocks;
  }
  for (long index = 0; index < sendDepth / 2; index++) {
    const bool last = index == sendDepth / 2 - 1;
    blockRanges[index] = (struct ibv_sge){0, blockBytes, rig.sources[0]->lkey};
    blockWrites[index] = (struct ibv_send_wr){
        .next = last ? NULL : &blockWrites[index + 1],
        .sg_list = &blockRanges[index],
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = last ? IBV_SEND_SIGNALED : 0,
        .wr.rdma = {0, rig.target->rkey},
    };
  }
}

// Keeps two halves of the queue under way.
static void runBlocks(long count) {
  const uintptr_t local = (uintptr_t)rig.sources[0]->addr;
  const uintptr_t remote = (uintptr_t)rig.target->addr;
  const long half = sendDepth / 2;
  const long bytes = blockBytes;
  for (; count > 0; count -= kBlocks) {
    long parts = 0;
    for (long first = 0; first < kBlocks; first += half, parts++) {
      if (parts == 2) parts -= collect(1);
      for (long index = 0; index < half; index++) {
        blockRanges[index].addr = local + localBlocks[first + index] * bytes;
        blockWrites[index].wr.rdma.remote_addr = remote + remoteBlocks[first + index] * bytes;
      }
      struct ibv_send_wr* refused = NULL;
      if (ibv_post_send(rig.initiators[0], blockWrites, &refused) != 0) require(false, "ibv_post_send");
    }
    collect(parts);
  }
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int count, char** arguments) {
  (void)count;
  words = arguments + 1;
  const char* work = textOf("work");
  const bool writes = strcmp(work, "write") == 0;
  const bool blocks = strcmp(work, "blocks") == 0;
  void (*run)(long) = blocks ? runBlocks : writes ? runWrites : strcmp(work, "send") == 0 ? runSends : runRoundTrips;
  const long size = numberOf("size");
  const long operations = numberOf("operations");
  yields = numberOf("yields") != 0;
  depth = numberOf("depth");
  queuePairs = numberOf("queuePairs");
  regions = numberOf("regions");
  require(depth >= 1 && depth <= kQueueDepth && operations % depth == 0, "checking depth and operations");
  sendDepth = blocks ? numberOf("sendDepth") : kQueueDepth;
  require(sendDepth >= 2 && sendDepth <= kMaxSendDepth && kBlocks % sendDepth == 0, "checking sendDepth");
  blockBytes = size;
  const long regionBytes = blocks ? size * kBlocks : size;
  rig = createRig(queuePairs, regions, regionBytes, sendDepth);
  if (blocks) buildBlocks();

  buildLists(writes ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, size);
  run(operations);
  printf("{\"rounds\":[");
  for (long round = 0; round < numberOf("rounds"); round++) {
    const double start = nanoseconds();
    run(operations);
    const double each = (nanoseconds() - start) / (double)operations;
    printf("%s%.2f", round == 0 ? "" : ",", each);
  }
  printf("],\"arrived\":%s}\n", memcmp(rig.target->addr, rig.sources[0]->addr, regionBytes) == 0 ? "true" : "false");
  return 0;
}
