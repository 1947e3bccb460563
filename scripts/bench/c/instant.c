// A library to preload, which completes large writes as they are posted and moves none of their bytes. All that is left
// of a transfer is then its initiator's cost, as an endlessly fast card would show it. All other work goes to the
// device.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { kLargeBytes = 4096, kMaxPending = 4096, kMaxQueues = 8 };

// The completions that one queue has yet to give.
struct Pending {
  struct ibv_cq* queue;
  unsigned added, taken;
  struct {
    uint64_t id;
    uint32_t queuePair;
  } entries[kMaxPending];
};

static struct ibv_context_ops device;
// A queue is polled by the thread that posts to it.
static __thread struct Pending* pendings[kMaxQueues];

static struct Pending* pendingOf(struct ibv_cq* queue) {
  for (int index = 0; index < kMaxQueues && pendings[index] != NULL; index++) {
    if (pendings[index]->queue == queue) return pendings[index];
  }
  return NULL;
}

static struct Pending* addPending(struct ibv_cq* queue) {
  for (int index = 0; index < kMaxQueues; index++) {
    if (pendings[index] != NULL) continue;
    pendings[index] = calloc(1, sizeof(struct Pending));
    if (pendings[index] == NULL) break;
    pendings[index]->queue = queue;
    return pendings[index];
  }
  fputs("instant: there is no room for another completion queue\n", stderr);
  abort();
}

static bool isLargeWrite(const struct ibv_send_wr* work) {
  return work->opcode == IBV_WR_RDMA_WRITE && work->num_sge == 1 && work->sg_list->length >= kLargeBytes;
}

// Large writes must come first in their list, and behind nothing that is unfinished, or completions would change order.
static int postSend(struct ibv_qp* queuePair, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
  for (; work != NULL && isLargeWrite(work); work = work->next) {
    if ((work->send_flags & IBV_SEND_SIGNALED) == 0) continue;
    struct Pending* pending = pendingOf(queuePair->send_cq);
    if (pending == NULL) pending = addPending(queuePair->send_cq);
    const unsigned place = pending->added++ % kMaxPending;
    pending->entries[place].id = work->wr_id;
    pending->entries[place].queuePair = queuePair->qp_num;
  }
  return work == NULL ? 0 : device.post_send(queuePair, work, refused);
}

static int pollQueue(struct ibv_cq* queue, int limit, struct ibv_wc* completions) {
  struct Pending* pending = pendingOf(queue);
  if (pending == NULL || pending->taken == pending->added) return device.poll_cq(queue, limit, completions);
  int count = 0;
  for (; count < limit && pending->taken != pending->added; count++) {
    const unsigned place = pending->taken++ % kMaxPending;
    completions[count] = (struct ibv_wc){
        .wr_id = pending->entries[place].id, .opcode = IBV_WC_RDMA_WRITE, .qp_num = pending->entries[place].queuePair};
  }
  return count;
}

struct ibv_context* ibv_open_device(struct ibv_device* wanted) {
  struct ibv_context* (*const open)(struct ibv_device*) = dlsym(RTLD_NEXT, "ibv_open_device");
  struct ibv_context* context = open(wanted);
  if (context == NULL) return NULL;
  device = context->ops;
  context->ops.post_send = postSend;
  context->ops.poll_cq = pollQueue;
  return context;
}
