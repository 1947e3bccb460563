// The data path for testing. It does what real cards do and Soft-RoCE does not:
//
// - A send slot is free only once a later completion of its queue has been polled.
// - A list can be refused halfway.
// - The fields of a failed completion that verbs leaves undefined hold garbage.
// - A failed queue pair flushes nothing, and never completes what is posted to it.
//
// A send that finds no receive waits for ever, as does all that follows it.
#include <stdlib.h>

#include "stand-in.h"

enum { kVendorError = 0x88, kGarbage = 0xa7 };

// Whether STAND_IN_REFUSE stops a list at `index`, and with which result.
static bool isRefused(long index, int* result) {
  const char* rule = getenv("STAND_IN_REFUSE");
  char* style = NULL;
  if (rule == NULL || strtol(rule, &style, 0) != index) return false;
  *result = strstr(style, "zero") != NULL ? 0 : strstr(style, "negative") != NULL ? -EINVAL : EINVAL;
  unsetenv("STAND_IN_REFUSE");
  return true;
}

static void complete(struct QueuePair* queuePair, struct ibv_wc completion, uint32_t sendsCovered) {
  struct ibv_cq* verbs = sendsCovered != 0 ? queuePair->verbs.send_cq : queuePair->verbs.recv_cq;
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  if (queue->added - queue->taken >= (uint32_t)verbs->cqe) {
    raiseEvent((struct Context*)verbs->context, IBV_EVENT_CQ_ERR, queue);
    return;
  }
  struct Completion* entry = addCompletion(verbs);
  *entry = (struct Completion){completion, sendsCovered};
  if (completion.status != IBV_WC_SUCCESS) {
    memset(&entry->verbs, kGarbage, sizeof entry->verbs);
    entry->verbs.wr_id = completion.wr_id;
    entry->verbs.status = completion.status;
    entry->verbs.vendor_err = kVendorError;
    queuePair->verbs.state = IBV_QPS_ERR;
  }
  entry->verbs.qp_num = queuePair->verbs.qp_num;
}

static bool isGranted(const struct QueuePair* queuePair, struct ibv_sge range, unsigned access) {
  const struct Region* region = ((struct Context*)queuePair->verbs.context)->regions;
  while (region != NULL && region->verbs.lkey != range.lkey) region = region->next;
  if (region == NULL || region->verbs.pd != queuePair->verbs.pd || (region->access & access) != access) return false;
  const uint64_t offset = range.addr - (uintptr_t)region->verbs.addr;
  return offset <= region->verbs.length && range.length <= region->verbs.length - offset;
}

static bool areGranted(const struct QueuePair* queuePair, const struct ibv_sge* list, int count, unsigned access) {
  while (count > 0 && isGranted(queuePair, list[count - 1], access)) count--;
  return count == 0;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): verbs passes addresses as integers.
static char* bytesAt(uint64_t address) { return (char*)(uintptr_t)address; }

static void copy(const struct ibv_sge* to, const struct ibv_sge* from, uint32_t length) {
  for (uint32_t toOffset = 0, fromOffset = 0; length > 0; length--) {
    for (; toOffset == to->length; to++) toOffset = 0;
    for (; fromOffset == from->length; from++) fromOffset = 0;
    bytesAt(to->addr)[toOffset++] = bytesAt(from->addr)[fromOffset++];
  }
}

static enum ibv_wc_status transfer(struct QueuePair* peer, const struct ibv_send_wr* work, uint32_t length) {
  const struct ibv_sge remote = {work->wr.rdma.remote_addr, length, work->wr.rdma.rkey};
  const bool read = work->opcode == IBV_WR_RDMA_READ;
  if (length > 0 && !isGranted(peer, remote, read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE)) {
    return IBV_WC_REM_ACCESS_ERR;
  }
  copy(read ? work->sg_list : &remote, read ? &remote : work->sg_list, length);
  return IBV_WC_SUCCESS;
}

static enum ibv_wc_status applyAtomic(struct QueuePair* peer, const struct ibv_send_wr* work) {
  const struct ibv_sge remote = {work->wr.atomic.remote_addr, sizeof(uint64_t), work->wr.atomic.rkey};
  if (!isGranted(peer, remote, IBV_ACCESS_REMOTE_ATOMIC)) return IBV_WC_REM_ACCESS_ERR;
  copy(work->sg_list, &remote, remote.length);
  uint64_t* word = (uint64_t*)bytesAt(remote.addr);
  if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    *word += work->wr.atomic.compare_add;
  } else if (*word == work->wr.atomic.compare_add) {
    *word = work->wr.atomic.swap;
  }
  return IBV_WC_SUCCESS;
}

static enum ibv_wc_status deliver(struct QueuePair* peer, const struct ibv_send_wr* work, uint32_t length) {
  const struct Receive* receive = &peer->receives[peer->receivesUsed++ & peer->receiveMask];
  struct ibv_wc arrival = arrivalOf(work, peer, receive->id);
  if (work->opcode != IBV_WR_RDMA_WRITE_WITH_IMM) {
    if (length > lengthOf(receive->list, receive->count)) {
      arrival.status = IBV_WC_LOC_LEN_ERR;
    } else if (!areGranted(peer, receive->list, receive->count, IBV_ACCESS_LOCAL_WRITE)) {
      arrival.status = IBV_WC_LOC_PROT_ERR;
    } else {
      copy(receive->list, work->sg_list, length);
    }
  }
  complete(peer, arrival, 0);
  return arrival.status == IBV_WC_SUCCESS ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR;
}

static enum ibv_wc_status execute(struct QueuePair* queuePair, const struct ibv_send_wr* work) {
  struct QueuePair* peer = findQueuePair(queuePair->verbs.context, queuePair->attributes.dest_qp_num);
  const uint32_t length = lengthOf(work->sg_list, work->num_sge);
  if ((work->send_flags & IBV_SEND_INLINE) == 0 && !areGranted(queuePair, work->sg_list, work->num_sge, 0)) {
    return IBV_WC_LOC_PROT_ERR;
  }
  if (peer == NULL || peer->verbs.state < IBV_QPS_RTR || peer->verbs.state == IBV_QPS_ERR) return IBV_WC_RETRY_EXC_ERR;
  queuePair->stalled = needsReceive(work) && peer->receivesUsed == peer->receivesPosted;
  if (queuePair->stalled) return IBV_WC_SUCCESS;
  if (work->opcode > IBV_WR_RDMA_READ) return applyAtomic(peer, work);

  const bool send = work->opcode == IBV_WR_SEND || work->opcode == IBV_WR_SEND_WITH_IMM;
  const enum ibv_wc_status status = send ? IBV_WC_SUCCESS : transfer(peer, work, length);
  return status == IBV_WC_SUCCESS && needsReceive(work) ? deliver(peer, work, length) : status;
}

static int postSends(struct ibv_qp* verbs, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  for (long index = 0; work != NULL; work = work->next, index++) {
    const bool full = queuePair->sendsPosted - queuePair->sendsFreed >= queuePair->attributes.cap.max_send_wr;
    int result = full ? ENOMEM : EINVAL;
    if (full || verbs->state < IBV_QPS_RTS || work->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || isRefused(index, &result)) {
      *refused = work;
      return result;
    }
    queuePair->sendsPosted++;
    if (verbs->state == IBV_QPS_ERR || queuePair->stalled) continue;
    const bool overtake = getenv("STAND_IN_OVERTAKE") != NULL;
    if (overtake && (work->next != NULL || unsetenv("STAND_IN_OVERTAKE") != 0)) continue;
    const enum ibv_wc_status status = overtake ? IBV_WC_LOC_QP_OP_ERR : execute(queuePair, work);
    if (status != IBV_WC_SUCCESS || ((work->send_flags & IBV_SEND_SIGNALED) != 0 && !queuePair->stalled)) {
      complete(queuePair, (struct ibv_wc){.wr_id = work->wr_id, .status = status}, queuePair->sendsPosted);
    }
  }
  return 0;
}

static int postReceives(struct ibv_qp* verbs, struct ibv_recv_wr* work, struct ibv_recv_wr** refused) {
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  for (long index = 0; work != NULL; work = work->next, index++) {
    const bool full = queuePair->receivesPosted - queuePair->receivesUsed >= queuePair->attributes.cap.max_recv_wr;
    int result = full ? ENOMEM : EINVAL;
    if (full || verbs->state == IBV_QPS_RESET || work->num_sge > kMaxSegments || isRefused(index, &result)) {
      *refused = work;
      return result;
    }
    struct Receive* receive = &queuePair->receives[queuePair->receivesPosted++ & queuePair->receiveMask];
    receive->id = work->wr_id;
    receive->count = work->num_sge;
    memcpy(receive->list, work->sg_list, work->num_sge * sizeof *work->sg_list);
  }
  return 0;
}

static int pollCompletions(struct ibv_cq* verbs, int limit, struct ibv_wc* completions) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  int count = 0;
  while (count < limit && queue->taken != queue->added) {
    const struct Completion* entry = &queue->entries[queue->taken++ & queue->mask];
    if (entry->sendsCovered != 0) findQueuePair(verbs->context, entry->verbs.qp_num)->sendsFreed = entry->sendsCovered;
    completions[count++] = entry->verbs;
  }
  return count;
}

const struct ibv_context_ops kStrictOperations = {.post_send = postSends,
                                                  .post_recv = postReceives,
                                                  .post_srq_recv = postSharedReceives,
                                                  .poll_cq = pollCompletions,
                                                  .req_notify_cq = requestNotification};
