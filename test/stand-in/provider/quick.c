// The data path for measuring. It completes work as it is posted, so all the cost that is left is the caller's. It
// moves no bytes, takes no lock and trusts its caller, whose queue pairs are reliable and connected within one thread.
#include "stand-in.h"

static inline struct Completion* addCompletion(struct ibv_cq* verbs) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  if (queue->armed) notify(queue);
  return &queue->entries[queue->added++ & queue->mask];
}

static int arm(struct ibv_cq* queue, int solicitedOnly) {
  (void)solicitedOnly;
  ((struct CompletionQueue*)queue)->armed = queue->channel != NULL;
  return 0;
}

static enum ibv_wc_status useReceive(const struct QueuePair* sender, const struct ibv_send_wr* work) {
  struct QueuePair* peer = findQueuePair(sender->attributes.dest_qp_num);
  if (peer == NULL || peer->receives.used == peer->receives.posted) return IBV_WC_RNR_RETRY_EXC_ERR;
  const uint64_t id = peer->receives.entries[peer->receives.used++ & peer->receives.mask].id;
  addCompletion(peer->verbs.recv_cq)->verbs = arrivalOf(work, peer, id);
  return IBV_WC_SUCCESS;
}

static int completeSends(struct ibv_qp* verbs, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
  (void)refused;
  for (; work != NULL; work = work->next) {
    const enum ibv_wc_status status = needsReceive(work) ? useReceive((struct QueuePair*)verbs, work) : IBV_WC_SUCCESS;
    if (status == IBV_WC_SUCCESS && (work->send_flags & IBV_SEND_SIGNALED) == 0) continue;
    addCompletion(verbs->send_cq)->verbs =
        (struct ibv_wc){.wr_id = work->wr_id, .status = status, .qp_num = verbs->qp_num};
  }
  return 0;
}

static int countReceives(struct ibv_qp* verbs, struct ibv_recv_wr* work, struct ibv_recv_wr** refused) {
  (void)refused;
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  for (; work != NULL; work = work->next) {
    queuePair->receives.entries[queuePair->receives.posted++ & queuePair->receives.mask].id = work->wr_id;
  }
  return 0;
}

static int takeCompletions(struct ibv_cq* verbs, int limit, struct ibv_wc* completions) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  int count = 0;
  while (count < limit && queue->taken != queue->added) {
    completions[count++] = queue->entries[queue->taken++ & queue->mask].verbs;
  }
  return count;
}

const struct ibv_context_ops kQuickOperations = {
    .post_send = completeSends, .post_recv = countReceives, .poll_cq = takeCompletions, .req_notify_cq = arm};
