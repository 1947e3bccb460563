// Creates, changes and destroys completion queues and queue pairs.
#include <stdlib.h>

#include "stand-in.h"

static void* refuse(int error) {
  errno = error;
  return NULL;
}

static uint32_t maskFor(uint32_t depth) {
  uint32_t capacity = 1;
  while (capacity < depth) capacity *= 2;
  return capacity - 1;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int depth, void* owner, struct ibv_comp_channel* channel,
                             int vector) {
  if (getenv("STAND_IN_EXHAUSTED") != NULL) return refuse(ENOMEM);
  (void)vector;
  const uint32_t mask = maskFor(depth);
  struct CompletionQueue* queue = calloc(1, sizeof *queue + (mask + 1) * sizeof(struct Completion));
  if (queue == NULL) return NULL;
  queue->verbs = (struct ibv_cq){.context = context, .channel = channel, .cq_context = owner, .cqe = depth};
  queue->entries = (struct Completion*)(queue + 1);
  queue->mask = mask;
  if (channel != NULL) {
    ((struct Channel*)channel)->queue = &queue->verbs;
    ((struct Context*)context)->newestCompletionQueue = queue;
  }
  return &queue->verbs;
}

int ibv_resize_cq(struct ibv_cq* queue, int depth) {
  (void)queue, (void)depth;
  return EOPNOTSUPP;
}

int ibv_destroy_cq(struct ibv_cq* queue) {
  free(queue);
  return 0;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* domain, struct ibv_qp_init_attr* creation) {
  if (getenv("STAND_IN_EXHAUSTED") != NULL) return refuse(ENOMEM);
  if (creation->qp_type != IBV_QPT_RC) return refuse(EOPNOTSUPP);
  if (creation->cap.max_inline_data > kMaxInlineBytes) return refuse(EINVAL);
  struct Context* context = (struct Context*)domain->context;
  const uint32_t index = context->lastIndex++ % kMaxQueuePairs;
  if (context->queuePairs[index] != NULL) return refuse(ENOMEM);

  const uint32_t mask = maskFor(creation->cap.max_recv_wr);
  struct QueuePair* queuePair = calloc(1, sizeof *queuePair + (mask + 1) * sizeof(struct Receive));
  if (queuePair == NULL) return NULL;
  queuePair->verbs = (struct ibv_qp){.context = domain->context,
                                     .qp_context = creation->qp_context,
                                     .pd = domain,
                                     .send_cq = creation->send_cq,
                                     .recv_cq = creation->recv_cq,
                                     .srq = creation->srq,
                                     .qp_num = kFirstQueuePairNumber + index,
                                     .qp_type = IBV_QPT_RC};
  queuePair->attributes.cap = creation->cap;
  queuePair->receives = (struct Receive*)(queuePair + 1);
  queuePair->receiveMask = mask;
  context->queuePairs[index] = queuePair;
  return &queuePair->verbs;
}

// As mlx5 does when a queue pair is reset or destroyed.
static void eraseCompletions(struct ibv_cq* verbs, uint32_t number) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  uint32_t kept = queue->taken;
  for (uint32_t at = queue->taken; at != queue->added; at++) {
    const struct Completion completion = queue->entries[at & queue->mask];
    if (completion.verbs.qp_num != number) queue->entries[kept++ & queue->mask] = completion;
  }
  queue->added = kept;
}

static void reset(struct QueuePair* queuePair) {
  awaitLateFlush(queuePair);
  eraseCompletions(queuePair->verbs.send_cq, queuePair->verbs.qp_num);
  eraseCompletions(queuePair->verbs.recv_cq, queuePair->verbs.qp_num);
  queuePair->attributes = (struct ibv_qp_attr){.cap = queuePair->attributes.cap};
  queuePair->receivesPosted = queuePair->receivesUsed = queuePair->sendsPosted = queuePair->sendsFreed = 0;
  queuePair->stalled = false;
}

int ibv_destroy_qp(struct ibv_qp* verbs) {
  reset((struct QueuePair*)verbs);
  ((struct Context*)verbs->context)->queuePairs[verbs->qp_num - kFirstQueuePairNumber] = NULL;
  free(verbs);
  return 0;
}

int ibv_modify_qp(struct ibv_qp* verbs, struct ibv_qp_attr* given, int mask) {
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  struct ibv_qp_attr* kept = &queuePair->attributes;
  if (mask & IBV_QP_STATE) verbs->state = given->qp_state;
  if (verbs->state == IBV_QPS_ERR && verbs->srq != NULL) flushSharedReceiveLate(queuePair);
  if (verbs->state == IBV_QPS_RESET) reset(queuePair);
  if (mask & IBV_QP_PORT) kept->port_num = given->port_num;
  if (mask & IBV_QP_PKEY_INDEX) kept->pkey_index = given->pkey_index;
  if (mask & IBV_QP_ACCESS_FLAGS) kept->qp_access_flags = given->qp_access_flags;
  if (mask & IBV_QP_AV) kept->ah_attr = given->ah_attr;
  if (mask & IBV_QP_PATH_MTU) kept->path_mtu = given->path_mtu;
  if (mask & IBV_QP_DEST_QPN) kept->dest_qp_num = given->dest_qp_num;
  if (mask & IBV_QP_RQ_PSN) kept->rq_psn = given->rq_psn;
  if (mask & IBV_QP_SQ_PSN) kept->sq_psn = given->sq_psn;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) kept->max_rd_atomic = given->max_rd_atomic;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) kept->max_dest_rd_atomic = given->max_dest_rd_atomic;
  if (mask & IBV_QP_TIMEOUT) kept->timeout = given->timeout;
  if (mask & IBV_QP_RETRY_CNT) kept->retry_cnt = given->retry_cnt;
  if (mask & IBV_QP_RNR_RETRY) kept->rnr_retry = given->rnr_retry;
  if (mask & IBV_QP_MIN_RNR_TIMER) kept->min_rnr_timer = given->min_rnr_timer;
  return 0;
}

int ibv_query_qp(struct ibv_qp* verbs, struct ibv_qp_attr* attributes, int mask, struct ibv_qp_init_attr* creation) {
  (void)mask;
  *attributes = ((struct QueuePair*)verbs)->attributes;
  attributes->qp_state = attributes->cur_qp_state = verbs->state;
  *creation = (struct ibv_qp_init_attr){.cap = attributes->cap, .qp_type = verbs->qp_type};
  return 0;
}
