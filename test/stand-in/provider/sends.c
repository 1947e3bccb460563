// The send queue. A request is carried out as it is posted, unless it has to wait: for an earlier one, for a receive,
// for a silent peer, or because a test holds or delays it.
#include "stand-in.h"

enum { kForEver = 7, kTimeoutUnitNanoseconds = 4096, kNotReadyUnitNanoseconds = 10000, kDetourNanoseconds = 2000000 };

static const enum ibv_wc_opcode kCompletionOpcodes[] = {
    [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
    [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
    [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
    [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
    [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
    [IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
    [IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
};

bool isPostRefused(long index, int* result) {
  if (!faults.post.armed || faults.post.index != index) return false;
  faults.post.armed = false;
  *result = faults.post.result;
  return true;
}

void stopWaiting(struct QueuePair* queuePair) {
  if (queuePair->awaitedRing != NULL) TAILQ_REMOVE(&queuePair->awaitedRing->waiters, queuePair, waiterLink);
  queuePair->awaitedRing = NULL;
}

// The codes stand for 10, 20, 30, 40, 60, 80 microseconds and so on, and 0 for the longest.
static uint64_t notReadyDelay(unsigned code) {
  const unsigned step = code == 0 ? 32 : code;
  return (step == 1 ? 1 : (2ULL + step % 2) << (step / 2 - 1)) * kNotReadyUnitNanoseconds;
}

// Whether the request will be tried again.
static bool retries(struct QueuePair* queuePair, enum ibv_wc_status status) {
  const struct ibv_qp_attr* own = &queuePair->attributes;
  if (status == SILENCE) {
    if (queuePair->timeouts++ > own->retry_cnt) return false;
    if (own->timeout != 0) setAlarm(queuePair, now() + ((uint64_t)kTimeoutUnitNanoseconds << own->timeout));
    return true;
  }
  if (status != NOT_READY) return false;
  struct QueuePair* peer = findQueuePair(own->dest_qp_num);
  if (own->rnr_retry != kForEver) {
    if (queuePair->notReadyRetries++ >= own->rnr_retry) return false;
    setAlarm(queuePair, now() + notReadyDelay(peer->attributes.min_rnr_timer));
  }
  queuePair->awaitedRing = ringOf(peer);
  TAILQ_INSERT_TAIL(&queuePair->awaitedRing->waiters, queuePair, waiterLink);
  return true;
}

static void finish(struct QueuePair* queuePair, const struct Request* request, enum ibv_wc_status status) {
  const struct ibv_send_wr* work = &request->work;
  queuePair->timeouts = queuePair->notReadyRetries = 0;
  if (status == IBV_WC_SUCCESS && (work->send_flags & IBV_SEND_SIGNALED) == 0) return;
  const struct ibv_wc completion = {.wr_id = work->wr_id,
                                    .status = status,
                                    .opcode = kCompletionOpcodes[work->opcode],
                                    .byte_len = lengthOf(work->sg_list, work->num_sge)};
  complete(queuePair, completion, request->sequence, false);
}

static bool isPaused(const struct QueuePair* queuePair) {
  return queuePair->held || queuePair->verbs.state != IBV_QPS_RTS;
}

// Returns whether the request is over. It must be in no list meanwhile, since the queue pair can fail.
static bool attempt(struct QueuePair* queuePair, const struct Request* request) {
  if (isPaused(queuePair)) return false;
  if (request->dueTime != 0 && request->dueTime > now()) {
    setAlarm(queuePair, request->dueTime);
    return false;
  }
  const bool injected = request->injectedStatus != IBV_WC_SUCCESS;
  struct QueuePair* responder = NULL;
  const enum ibv_wc_status status = injected ? request->injectedStatus : execute(queuePair, &request->work, &responder);
  if (!injected && retries(queuePair, status)) return false;
  finish(queuePair, request, status);
  if (status != IBV_WC_SUCCESS) failQueuePair(queuePair);
  if (responder != NULL && responder->doomed) failQueuePair(responder);
  return true;
}

void advance(struct QueuePair* queuePair) {
  if (queuePair->closing) return;
  stopWaiting(queuePair);
  setAlarm(queuePair, 0);
  while (!STAILQ_EMPTY(&queuePair->waiting)) {
    struct Request* request = STAILQ_FIRST(&queuePair->waiting);
    STAILQ_REMOVE_HEAD(&queuePair->waiting, link);
    if (!attempt(queuePair, request)) {
      STAILQ_INSERT_HEAD(&queuePair->waiting, request, link);
      return;
    }
    free(request);
  }
}

void dropRequests(struct QueuePair* queuePair, bool flush) {
  stopWaiting(queuePair);
  while (!STAILQ_EMPTY(&queuePair->waiting)) {
    struct Request* request = STAILQ_FIRST(&queuePair->waiting);
    STAILQ_REMOVE_HEAD(&queuePair->waiting, link);
    if (flush) finish(queuePair, request, IBV_WC_WR_FLUSH_ERR);
    free(request);
  }
  queuePair->timeouts = queuePair->notReadyRetries = 0;
}

static void enqueue(struct QueuePair* queuePair, const struct Request* request) {
  const struct ibv_send_wr* work = &request->work;
  const bool isInline = (work->send_flags & IBV_SEND_INLINE) != 0;
  const size_t listBytes = work->num_sge * sizeof *work->sg_list;
  struct Request* copy = allocate(sizeof *copy + listBytes + (isInline ? lengthOf(work->sg_list, work->num_sge) : 0));
  *copy = *request;
  copy->work.sg_list = (struct ibv_sge*)(copy + 1);
  char* bytes = (char*)(copy + 1) + listBytes;
  for (int index = 0; index < work->num_sge; index++) {
    const struct ibv_sge range = copy->work.sg_list[index] = work->sg_list[index];
    if (!isInline || range.length == 0) continue;
    copy->work.sg_list[index].addr = (uintptr_t)memcpy(bytes, bytesAt(range.addr), range.length);
    bytes += range.length;
  }
  STAILQ_INSERT_TAIL(&queuePair->waiting, copy, link);
}

static void injectFaults(struct QueuePair* queuePair, struct Request* request) {
  if (faults.longestDelay != 0) {
    const uint64_t spread = faults.longestDelay - faults.shortestDelay + 1;
    request->dueTime = now() + faults.shortestDelay + (uint64_t)rand_r(&faults.seed) % spread;
  }
  const uint32_t chosen = faults.request.queuePair;
  if (!faults.request.armed || (chosen != 0 && chosen != queuePair->verbs.qp_num)) return;
  if (faults.request.skip-- > 0) {
    queuePair->held |= faults.request.overtakes;
    return;
  }
  faults.request.armed = false;
  request->injectedStatus = faults.request.status;
  if (!faults.request.overtakes) return;
  dropRequests(queuePair, faults.request.flushes);
  queuePair->held = false;
}

static bool hasOpcode(const struct ibv_qp* verbs, enum ibv_wr_opcode opcode) {
  const unsigned abilities = profileOf(verbs->context)->abilities;
  switch (opcode) {
    case IBV_WR_SEND:
      return true;
    case IBV_WR_SEND_WITH_IMM:
      return (abilities & kSendWithImmediate) != 0;
    case IBV_WR_RDMA_WRITE:
      return verbs->qp_type != IBV_QPT_UD;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return verbs->qp_type != IBV_QPT_UD && (abilities & kWriteWithImmediate) != 0;
    case IBV_WR_RDMA_READ:
      return verbs->qp_type == IBV_QPT_RC;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return verbs->qp_type == IBV_QPT_RC && (abilities & kAtomics) != 0;
    default:
      return opcode <= IBV_WR_SEND_WITH_INV && verbs->qp_type != IBV_QPT_UD && (abilities & kTypeOneWindows) != 0;
  }
}

static int check(const struct QueuePair* queuePair, const struct ibv_send_wr* work) {
  const struct ibv_qp* verbs = &queuePair->verbs;
  const struct ibv_qp_cap* sizes = &queuePair->attributes.cap;
  if (queuePair->sendsPosted - queuePair->sendsFreed >= sizes->max_send_wr) return ENOMEM;
  // An iWARP queue pair takes requests before it is connected.
  if (verbs->state < IBV_QPS_RTS && !isIwarp(verbs->context)) return EINVAL;
  if (!hasOpcode(verbs, work->opcode) || (uint32_t)work->num_sge > sizes->max_send_sge) return EINVAL;
  if (isEfa(verbs->context) && (work->send_flags & ~IBV_SEND_INLINE) != IBV_SEND_SIGNALED) return EINVAL;
  const bool isInline = (work->send_flags & IBV_SEND_INLINE) != 0;
  return isInline && lengthOf(work->sg_list, work->num_sge) > sizes->max_inline_data ? EINVAL : 0;
}

// The request as the provider hands it to its card.
static struct ibv_send_wr asUnderstood(const struct ibv_context* context, struct ibv_send_wr work) {
  if (hasHabit(context, kIgnoresInline)) work.send_flags &= ~IBV_SEND_INLINE;
  if (work.sg_list == NULL || work.opcode > IBV_WR_RDMA_READ) return work;
  const bool isInline = (work.send_flags & IBV_SEND_INLINE) != 0;
  if (work.opcode == IBV_WR_RDMA_READ) {
    if (work.num_sge == 0 && hasHabit(context, kReadsFirstSegment)) work.num_sge = 1;
  } else if (isInline) {
    if (hasHabit(context, kInlinesFirstSegment)) work.num_sge = 1;
  } else if (work.num_sge == 0 && (work.opcode == IBV_WR_RDMA_WRITE || work.opcode == IBV_WR_SEND)) {
    work.num_sge = hasHabit(context, work.opcode == IBV_WR_SEND ? kInlinesFirstSegment : kPostsFirstSegment);
  }
  return work;
}

static int postSends(struct ibv_qp* verbs, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
  LOCKED;
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  for (long index = 0; work != NULL; work = work->next, index++) {
    int result = check(queuePair, work);
    if (result != 0 || isPostRefused(index, &result)) {
      *refused = work;
      return result;
    }
    struct Request request = {.work = asUnderstood(verbs->context, *work), .sequence = ++queuePair->sendsPosted};
    counts.requests++;
    if (verbs->state < IBV_QPS_RTS) counts.earlyRequests++;
    if (verbs->state == IBV_QPS_ERR) {
      if (isIwarp(verbs->context)) finish(queuePair, &request, IBV_WC_WR_FLUSH_ERR);
      continue;
    }
    injectFaults(queuePair, &request);
    // EFA keeps no order: here the first of a list takes a longer way than the rest.
    const bool unordered = isEfa(verbs->context);
    if (unordered && index == 0 && work->next != NULL) request.dueTime = now() + kDetourNanoseconds;
    if ((!unordered && !STAILQ_EMPTY(&queuePair->waiting)) || !attempt(queuePair, &request))
      enqueue(queuePair, &request);
  }
  return 0;
}

static int postBind(struct ibv_qp* verbs, struct ibv_mw* window, struct ibv_mw_bind* bind) {
  struct ibv_send_wr work = {.wr_id = bind->wr_id,
                             .opcode = IBV_WR_BIND_MW,
                             .send_flags = bind->send_flags,
                             .bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info}};
  struct ibv_send_wr* refused = NULL;
  const int result = postSends(verbs, &work, &refused);
  if (result == 0) window->rkey = work.bind_mw.rkey;
  return result;
}

const struct ibv_context_ops kStrictOperations = {.post_send = postSends,
                                                  .post_recv = postReceives,
                                                  .post_srq_recv = postSharedReceives,
                                                  .poll_cq = pollCompletions,
                                                  .req_notify_cq = requestNotification,
                                                  .alloc_mw = allocateWindow,
                                                  .bind_mw = postBind,
                                                  .dealloc_mw = deallocateWindow};
