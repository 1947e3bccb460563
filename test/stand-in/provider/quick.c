// The data path for measuring: it moves no bytes and trusts its caller.
#include "stand-in.h"

static enum ibv_wc_status deliver(const struct QueuePair* sender, const struct ibv_send_wr* work) {
  struct QueuePair* peer = findQueuePair(sender->verbs.context, sender->attributes.dest_qp_num);
  if (peer == NULL || peer->receivesUsed == peer->receivesPosted) return IBV_WC_RNR_RETRY_EXC_ERR;
  const uint64_t id = peer->receives[peer->receivesUsed++ & peer->receiveMask].id;
  addCompletion(peer->verbs.recv_cq)->verbs = arrivalOf(work, peer, id);
  return IBV_WC_SUCCESS;
}

static int postSends(struct ibv_qp* verbs, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
  (void)refused;
  for (; work != NULL; work = work->next) {
    const enum ibv_wc_status status = needsReceive(work) ? deliver((struct QueuePair*)verbs, work) : IBV_WC_SUCCESS;
    if (status == IBV_WC_SUCCESS && (work->send_flags & IBV_SEND_SIGNALED) == 0) continue;
    addCompletion(verbs->send_cq)->verbs =
        (struct ibv_wc){.wr_id = work->wr_id, .status = status, .qp_num = verbs->qp_num};
  }
  return 0;
}

static int postReceives(struct ibv_qp* verbs, struct ibv_recv_wr* work, struct ibv_recv_wr** refused) {
  (void)refused;
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  for (; work != NULL; work = work->next) {
    queuePair->receives[queuePair->receivesPosted++ & queuePair->receiveMask].id = work->wr_id;
  }
  return 0;
}

static int pollCompletions(struct ibv_cq* verbs, int limit, struct ibv_wc* completions) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  int count = 0;
  while (count < limit && queue->taken != queue->added) {
    completions[count++] = queue->entries[queue->taken++ & queue->mask].verbs;
  }
  return count;
}

const struct ibv_context_ops kQuickOperations = {.post_send = postSends,
                                                 .post_recv = postReceives,
                                                 .poll_cq = pollCompletions,
                                                 .req_notify_cq = requestNotification};
