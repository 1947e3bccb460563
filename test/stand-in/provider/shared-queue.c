// A shared receive queue that takes no messages. It shows one thing: a queue pair that fails has the newest receive in
// hand, and reports it late. The caller must leave the context alone until IBV_EVENT_QP_LAST_WQE_REACHED.
#include <stdlib.h>
#include <unistd.h>

#include "stand-in.h"

enum { kLateMicroseconds = 50000 };

struct SharedQueue {
  struct ibv_srq verbs;
  uint64_t newestId;
  bool hasReceive;
};

struct ibv_srq* ibv_create_srq(struct ibv_pd* domain, struct ibv_srq_init_attr* creation) {
  struct SharedQueue* queue = calloc(1, sizeof *queue);
  if (queue == NULL) return NULL;
  queue->verbs = (struct ibv_srq){.context = domain->context, .srq_context = creation->srq_context, .pd = domain};
  return &queue->verbs;
}

int ibv_destroy_srq(struct ibv_srq* queue) {
  free(queue);
  return 0;
}

int postSharedReceives(struct ibv_srq* verbs, struct ibv_recv_wr* work, struct ibv_recv_wr** refused) {
  (void)refused;
  struct SharedQueue* queue = (struct SharedQueue*)verbs;
  for (; work != NULL; work = work->next) queue->newestId = work->wr_id;
  queue->hasReceive = true;
  return 0;
}

static void* flush(void* argument) {
  struct ibv_qp* queuePair = argument;
  struct SharedQueue* queue = (struct SharedQueue*)queuePair->srq;
  usleep(kLateMicroseconds);
  if (queue->hasReceive) {
    const struct ibv_wc flushed = {
        .wr_id = queue->newestId, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = queuePair->qp_num};
    *addCompletion(queuePair->recv_cq) = (struct Completion){flushed, 0};
  }
  queue->hasReceive = false;
  raiseEvent((struct Context*)queuePair->context, IBV_EVENT_QP_LAST_WQE_REACHED, queuePair);
  return NULL;
}

void flushSharedReceiveLate(struct QueuePair* queuePair) {
  if (!queuePair->flushing) queuePair->flushing = pthread_create(&queuePair->flusher, NULL, flush, queuePair) == 0;
}

void awaitLateFlush(struct QueuePair* queuePair) {
  if (queuePair->flushing) pthread_join(queuePair->flusher, NULL);
  queuePair->flushing = false;
}
