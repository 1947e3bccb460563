// Creates queue pairs, and takes them through their states.
#include "stand-in.h"

enum { kLateNanoseconds = 50000000, kClosingNanoseconds = 30000000 };
enum { kMaxDepth = 1 << 15, kBlockBytes = 64 };
enum {
  kEfaQueryMask =
      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_CAP | IBV_QP_RNR_RETRY,
  kEfaModifyMask = (kEfaQueryMask & ~IBV_QP_CAP) | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY,
};

struct QueuePair* queuePairs[kMaxQueuePairs];
static uint32_t lastIndex;

static bool hasType(const struct Profile* profile, enum ibv_qp_type type) {
  if (type == IBV_QPT_UC) return (profile->abilities & kUnreliableConnections) != 0;
  if (type == IBV_QPT_UD) return (profile->abilities & kDatagrams) != 0;
  return type == IBV_QPT_RC && profile->link != kEfa;
}

static uint32_t roundUp(uint32_t bytes, uint32_t unit) { return (bytes + unit - 1) / unit * unit; }

// A connected queue pair's requests have room for a window's bind.
static uint32_t blocksPerRequest(const struct ibv_qp_init_attr* creation) {
  const uint32_t overhead = creation->qp_type == IBV_QPT_UD ? 64 : 192;
  const uint32_t listBytes = creation->cap.max_send_sge * sizeof(struct ibv_sge);
  const uint32_t inlineBytes = creation->cap.max_inline_data > 0 ? roundUp(4 + creation->cap.max_inline_data, 16) : 0;
  return roundUp(overhead + (listBytes > inlineBytes ? listBytes : inlineBytes), kBlockBytes) / kBlockBytes;
}

static bool fits(const struct Profile* profile, const struct ibv_qp_init_attr* creation) {
  const struct ibv_qp_cap* sizes = &creation->cap;
  const uint32_t segments = profile->maxSegments;
  const uint64_t blocks = (profile->habits & kLimitsSendBytes) != 0 ? blocksPerRequest(creation) : 1;
  if (sizes->max_send_wr * blocks > kMaxDepth || sizes->max_recv_wr > kMaxDepth) return false;
  return sizes->max_inline_data <= profile->maxInlineBytes && sizes->max_send_sge <= segments &&
         sizes->max_recv_sge <= segments;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* domain, struct ibv_qp_init_attr* creation) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  if (!hasType(profileOf(domain->context), creation->qp_type)) return refuse(EOPNOTSUPP);
  if (!fits(profileOf(domain->context), creation))
    return hasHabit(domain->context, kLeavesErrno) ? NULL : refuse(EINVAL);
  if (counts.queuePairs == kMaxQueuePairs) return refuse(ENOMEM);
  while (queuePairs[lastIndex % kMaxQueuePairs] != NULL) lastIndex++;
  const uint32_t index = lastIndex++ % kMaxQueuePairs;

  struct QueuePair* queuePair = allocate(sizeof *queuePair);
  queuePair->verbs = (struct ibv_qp){.context = domain->context,
                                     .qp_context = creation->qp_context,
                                     .pd = domain,
                                     .send_cq = creation->send_cq,
                                     .recv_cq = creation->recv_cq,
                                     .srq = creation->srq,
                                     .qp_num = kFirstQueuePairNumber + index,
                                     .qp_type = creation->qp_type};
  queuePair->attributes.cap = creation->cap;
  openRing(&queuePair->receives, creation->srq != NULL ? 0 : creation->cap.max_recv_wr, creation->cap.max_recv_sge);
  STAILQ_INIT(&queuePair->waiting);
  queuePair->held = faults.holdsNew;
  queuePairs[index] = queuePair;
  counts.queuePairs++;
  return &queuePair->verbs;
}

// Those that wait for its receives now hear nothing.
static void stopAnswering(struct QueuePair* queuePair) {
  struct QueuePair* waiter = NULL;
  TAILQ_FOREACH(waiter, &ringOf(queuePair)->waiters, waiterLink) {
    if (waiter->attributes.dest_qp_num == queuePair->verbs.qp_num) setAlarm(waiter, now());
  }
  if (queuePair->connection != NULL) endIwarpConnection(queuePair->connection);
}

static void flushReceive(struct QueuePair* queuePair, uint64_t id) {
  complete(queuePair, (struct ibv_wc){.wr_id = id, .status = IBV_WC_WR_FLUSH_ERR}, 0, false);
}

// Drivers flush late or never, so this never does, except on iWARP, where nothing else tells that a connection is over.
void failQueuePair(struct QueuePair* queuePair) {
  if (queuePair->verbs.state == IBV_QPS_ERR) return;
  if (queuePair->closing) landReads(queuePair);
  queuePair->closing = false;
  queuePair->verbs.state = IBV_QPS_ERR;
  const bool flush = isIwarp(queuePair->verbs.context);
  dropRequests(queuePair, flush);
  for (struct ReceiveRing* ring = &queuePair->receives; flush && ring->used != ring->posted;) {
    flushReceive(queuePair, ring->entries[ring->used++ & ring->mask].id);
  }
  stopAnswering(queuePair);
  if (queuePair->holdsReceive) {
    setAlarm(queuePair, now() + kLateNanoseconds);
  } else if (queuePair->verbs.srq != NULL) {
    raiseQueuePairEvent(queuePair, IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

void beginClosing(struct QueuePair* queuePair) {
  if (!hasHabit(queuePair->verbs.context, kClosesSlowly) || queuePair->verbs.state != IBV_QPS_RTS) {
    failQueuePair(queuePair);
    return;
  }
  queuePair->closing = true;
  queuePair->verbs.state = IBV_QPS_SQD;
  setAlarm(queuePair, now() + kClosingNanoseconds);
}

void onAlarm(struct QueuePair* queuePair) {
  if (queuePair->closing) {
    failQueuePair(queuePair);
  } else if (queuePair->verbs.state != IBV_QPS_ERR) {
    advance(queuePair);
  } else if (queuePair->holdsReceive) {
    queuePair->holdsReceive = false;
    flushReceive(queuePair, queuePair->heldReceiveId);
    raiseQueuePairEvent(queuePair, IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

static void reset(struct QueuePair* queuePair) {
  queuePair->wasReset |= queuePair->verbs.state != IBV_QPS_RESET;
  queuePair->verbs.state = IBV_QPS_RESET;
  dropRequests(queuePair, false);
  stopAnswering(queuePair);
  setAlarm(queuePair, 0);
  eraseCompletions(queuePair->verbs.send_cq, queuePair->verbs.qp_num);
  eraseCompletions(queuePair->verbs.recv_cq, queuePair->verbs.qp_num);
  queuePair->attributes = (struct ibv_qp_attr){.cap = queuePair->attributes.cap};
  queuePair->receives.posted = queuePair->receives.used = queuePair->sendsPosted = queuePair->sendsFreed = 0;
  queuePair->holdsReceive = queuePair->heardFromPeer = queuePair->hasRoute = queuePair->doomed = false;
}

int ibv_destroy_qp(struct ibv_qp* verbs) {
  LOCKED;
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  if (queuePair->closing) failQueuePair(queuePair);
  reset(queuePair);
  closeRing(&queuePair->receives);
  withdrawLetters(&queuePair->unread);
  queuePairs[verbs->qp_num - kFirstQueuePairNumber] = NULL;
  free(queuePair);
  counts.queuePairs--;
  return 0;
}

static bool mayMove(const struct ibv_qp* verbs, enum ibv_qp_state to) {
  const enum ibv_qp_state from = verbs->state;
  if (isIwarp(verbs->context)) return from != IBV_QPS_ERR || to == IBV_QPS_ERR;
  switch (to) {
    case IBV_QPS_RESET:
      return true;
    case IBV_QPS_INIT:
      return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR:
      return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
      return from == IBV_QPS_RTR || from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    case IBV_QPS_SQD:
      return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    default:
      return to == IBV_QPS_ERR && from != IBV_QPS_RESET;
  }
}

static void keepAttributes(struct ibv_qp_attr* kept, const struct ibv_qp_attr* given, int mask) {
  if (mask & IBV_QP_PORT) kept->port_num = given->port_num;
  if (mask & IBV_QP_PKEY_INDEX) kept->pkey_index = given->pkey_index;
  if (mask & IBV_QP_QKEY) kept->qkey = given->qkey;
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
}

int ibv_modify_qp(struct ibv_qp* verbs, struct ibv_qp_attr* given, int mask) {
  LOCKED;
  struct QueuePair* queuePair = (struct QueuePair*)verbs;
  const struct Device* device = deviceOf(verbs->context);
  const enum ibv_qp_state state = (mask & IBV_QP_STATE) != 0 ? given->qp_state : verbs->state;
  if (injectedError(__func__) != 0) return errno;
  if (isEfa(verbs->context) && (mask & ~kEfaModifyMask) != 0) return EOPNOTSUPP;
  if (!mayMove(verbs, state) || queuePair->closing) return EINVAL;
  if (state == IBV_QPS_INIT && queuePair->wasReset && hasHabit(verbs->context, kCannotBeReused)) return EINVAL;
  if (mask & IBV_QP_AV) {
    if (!isValidRoute(verbs->context, &given->ah_attr)) return EINVAL;
    queuePair->hasRoute = leadsSomewhere(device, &given->ah_attr);
  }
  keepAttributes(&queuePair->attributes, given, mask);
  if (state == IBV_QPS_ERR) {
    failQueuePair(queuePair);
  } else if (state == IBV_QPS_RESET) {
    reset(queuePair);
  } else {
    verbs->state = state;
    if (state == IBV_QPS_SQD && given->en_sqd_async_notify) raiseQueuePairEvent(queuePair, IBV_EVENT_SQ_DRAINED);
    advance(queuePair);
  }
  return 0;
}

int ibv_query_qp(struct ibv_qp* verbs, struct ibv_qp_attr* attributes, int mask, struct ibv_qp_init_attr* creation) {
  LOCKED;
  if (injectedError(__func__) != 0) return errno;
  if (hasHabit(verbs->context, kHasNoQuery) || (isEfa(verbs->context) && (mask & ~kEfaQueryMask) != 0))
    return EOPNOTSUPP;
  *attributes = ((struct QueuePair*)verbs)->attributes;
  attributes->qp_state = attributes->cur_qp_state = verbs->state;
  *creation = (struct ibv_qp_init_attr){.cap = attributes->cap, .qp_type = verbs->qp_type};
  return 0;
}
