// Receive rings: a queue pair's own, and shared ones.
#include "stand-in.h"

void openRing(struct ReceiveRing* ring, uint32_t depth, uint32_t segments) {
  const size_t capacity = (size_t)maskFor(depth) + 1;
  *ring = (struct ReceiveRing){.entries = allocate(capacity * sizeof *ring->entries),
                               .lists = allocate(capacity * segments * sizeof *ring->lists),
                               .depth = depth,
                               .segments = segments,
                               .mask = capacity - 1};
  TAILQ_INIT(&ring->waiters);
}

void closeRing(struct ReceiveRing* ring) {
  while (!TAILQ_EMPTY(&ring->waiters)) stopWaiting(TAILQ_FIRST(&ring->waiters));
  free(ring->entries);
  free(ring->lists);
}

struct ReceiveRing* ringOf(struct QueuePair* queuePair) {
  return queuePair->verbs.srq != NULL ? &((struct SharedQueue*)queuePair->verbs.srq)->receives : &queuePair->receives;
}

uint32_t takeReceive(struct QueuePair* queuePair) {
  struct ReceiveRing* ring = ringOf(queuePair);
  struct SharedQueue* shared = (struct SharedQueue*)queuePair->verbs.srq;
  const uint32_t place = ring->used++ & ring->mask;
  if (shared != NULL && ring->posted - ring->used < shared->lowWaterMark) {
    shared->lowWaterMark = 0;
    raiseSharedQueueEvent(shared, IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  return place;
}

static int post(const struct ibv_context* context, struct ReceiveRing* ring, struct ibv_recv_wr* work,
                struct ibv_recv_wr** refused) {
  int result = 0;
  for (long index = 0; work != NULL; work = work->next, index++) {
    const bool full = ring->posted - ring->used >= ring->depth;
    const int count =
        work->num_sge == 0 && work->sg_list != NULL && hasHabit(context, kPostsFirstSegment) ? 1 : work->num_sge;
    if (full || (uint32_t)count > ring->segments) result = full ? ENOMEM : EINVAL;
    if (result != 0 || isPostRefused(index, &result)) {
      *refused = work;
      break;
    }
    const size_t place = ring->posted++ & ring->mask;
    ring->entries[place] = (struct Receive){work->wr_id, count};
    for (int each = 0; each < count; each++) ring->lists[place * ring->segments + each] = work->sg_list[each];
  }
  // A card's retry comes after a delay. This one comes at once, so that costs are steady.
  while (ring->used != ring->posted && !TAILQ_EMPTY(&ring->waiters)) {
    struct QueuePair* waiter = TAILQ_FIRST(&ring->waiters);
    stopWaiting(waiter);
    advance(waiter);
  }
  return result;
}

int postReceives(struct ibv_qp* verbs, struct ibv_recv_wr* work, struct ibv_recv_wr** refused) {
  LOCKED;
  if (verbs->state != IBV_QPS_RESET) return post(verbs->context, &((struct QueuePair*)verbs)->receives, work, refused);
  *refused = work;
  return EINVAL;
}

int postSharedReceives(struct ibv_srq* verbs, struct ibv_recv_wr* work, struct ibv_recv_wr** refused) {
  LOCKED;
  return post(verbs->context, &((struct SharedQueue*)verbs)->receives, work, refused);
}

struct ibv_srq* ibv_create_srq(struct ibv_pd* domain, struct ibv_srq_init_attr* creation) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  if ((profileOf(domain->context)->abilities & kSharedQueues) == 0) return refuse(EOPNOTSUPP);
  struct SharedQueue* queue = allocate(sizeof *queue);
  queue->verbs = (struct ibv_srq){.context = domain->context, .srq_context = creation->srq_context, .pd = domain};
  openRing(&queue->receives, creation->attr.max_wr, creation->attr.max_sge);
  counts.sharedQueues++;
  return &queue->verbs;
}

int ibv_modify_srq(struct ibv_srq* verbs, struct ibv_srq_attr* attributes, int mask) {
  LOCKED;
  struct SharedQueue* queue = (struct SharedQueue*)verbs;
  if (mask != IBV_SRQ_LIMIT || attributes->srq_limit > queue->receives.depth) return EINVAL;
  queue->lowWaterMark = attributes->srq_limit;
  return 0;
}

int ibv_destroy_srq(struct ibv_srq* verbs) {
  LOCKED;
  struct SharedQueue* queue = (struct SharedQueue*)verbs;
  closeRing(&queue->receives);
  withdrawLetters(&queue->unread);
  free(queue);
  counts.sharedQueues--;
  return 0;
}
