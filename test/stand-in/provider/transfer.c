// Carries out one request: checks its keys, rights and bounds at both ends, and moves its bytes.
#include "stand-in.h"

static void copy(const struct ibv_sge* to, const struct ibv_sge* from, uint32_t length) {
  counts.bytes += length;
  // NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): both lists have `length` bytes.
  for (uint32_t toOffset = 0, fromOffset = 0; length > 0;) {
    for (; toOffset == to->length; to++) toOffset = 0;
    for (; fromOffset == from->length; from++) fromOffset = 0;
    uint32_t step = to->length - toOffset < length ? to->length - toOffset : length;
    if (from->length - fromOffset < step) step = from->length - fromOffset;
    memmove(bytesAt(to->addr) + toOffset, bytesAt(from->addr) + fromOffset, step);
    toOffset += step, fromOffset += step, length -= step;
  }
  // NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult)
}

// No key is looked at for no bytes.
static bool locateAll(const struct QueuePair* queuePair, struct ibv_sge* to, const struct ibv_sge* list, int count,
                      unsigned access) {
  for (int index = 0; index < count; index++) {
    const char* bytes = list[index].length > 0 ? locate(queuePair, list[index], access) : "";
    if (bytes == NULL) return false;
    to[index] = (struct ibv_sge){(uintptr_t)bytes, list[index].length, 0};
  }
  return true;
}

// An unreliable connection drops what it cannot take. A reliable one fails at both ends.
static enum ibv_wc_status deny(struct QueuePair* responder, enum ibv_wc_status status) {
  if (responder->verbs.qp_type != IBV_QPT_RC) return status;
  raiseQueuePairEvent(responder, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  responder->doomed = true;
  return status;
}

static bool locateRemote(struct QueuePair* responder, struct ibv_sge* range, unsigned right) {
  const bool allowed = (responder->attributes.qp_access_flags & right) != 0;
  return allowed && locateAll(responder, range, range, 1, right);
}

enum ibv_wc_status deliver(struct QueuePair* receiver, const struct ibv_send_wr* work, const struct ibv_sge* source,
                           struct ibv_wc arrival) {
  const struct ReceiveRing* ring = ringOf(receiver);
  const size_t place = takeReceive(receiver);
  const struct ibv_sge* list = &ring->lists[place * ring->segments];
  const int count = ring->entries[place].count;
  struct ibv_sge destination[kMaxSegments];
  arrival.wr_id = ring->entries[place].id;
  if (work->opcode == IBV_WR_SEND_WITH_INV) {
    arrival.wc_flags = IBV_WC_WITH_INV;
    if (!invalidateWindow(receiver, work->invalidate_rkey)) arrival.status = IBV_WC_LOC_ACCESS_ERR;
  }
  if (work->opcode != IBV_WR_RDMA_WRITE_WITH_IMM && arrival.status == IBV_WC_SUCCESS) {
    if (arrival.byte_len > lengthOf(list, count)) {
      arrival.status = IBV_WC_LOC_LEN_ERR;
    } else if (!locateAll(receiver, destination, list, count, IBV_ACCESS_LOCAL_WRITE)) {
      arrival.status = IBV_WC_LOC_PROT_ERR;
    } else {
      copy(destination, source, arrival.byte_len);
    }
  }
  complete(receiver, arrival, 0, (work->send_flags & IBV_SEND_SOLICITED) != 0);
  if (arrival.status == IBV_WC_SUCCESS) return IBV_WC_SUCCESS;
  receiver->doomed = true;
  return arrival.status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

static enum ibv_wc_status applyAtomic(struct QueuePair* responder, const struct ibv_send_wr* work,
                                      const struct ibv_sge* local) {
  struct ibv_sge remote = {work->wr.atomic.remote_addr, sizeof(uint64_t), work->wr.atomic.rkey};
  if (lengthOf(local, work->num_sge) != remote.length) return IBV_WC_LOC_LEN_ERR;
  if (remote.addr % sizeof(uint64_t) != 0) return deny(responder, IBV_WC_REM_INV_REQ_ERR);
  if (!locateRemote(responder, &remote, IBV_ACCESS_REMOTE_ATOMIC)) return deny(responder, IBV_WC_REM_ACCESS_ERR);
  uint64_t* word = (uint64_t*)bytesAt(remote.addr);
  const uint64_t before = *word;
  if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    *word += work->wr.atomic.compare_add;
  } else if (before == work->wr.atomic.compare_add) {
    *word = work->wr.atomic.swap;
  }
  copy(local, &(struct ibv_sge){(uintptr_t)&before, sizeof before, 0}, sizeof before);
  return IBV_WC_SUCCESS;
}

static bool isAtomic(const struct ibv_send_wr* work) {
  return work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static enum ibv_wc_status respond(struct QueuePair* responder, const struct ibv_send_wr* work,
                                  const struct ibv_sge* local) {
  const bool takesReceive = needsReceive(work) || work->opcode == IBV_WR_SEND_WITH_INV;
  const struct ReceiveRing* ring = ringOf(responder);
  if (responder->verbs.state == IBV_QPS_RTR && !responder->heardFromPeer) {
    raiseQueuePairEvent(responder, IBV_EVENT_COMM_EST);
  }
  responder->heardFromPeer = true;
  if (takesReceive && ring->used == ring->posted) {
    // iWARP has no way to ask for a retry.
    return isIwarp(responder->verbs.context) ? deny(responder, IBV_WC_REM_OP_ERR) : NOT_READY;
  }
  if (isAtomic(work)) return applyAtomic(responder, work, local);

  const bool read = work->opcode == IBV_WR_RDMA_READ;
  if (read || work->opcode == IBV_WR_RDMA_WRITE || work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    struct ibv_sge remote = {work->wr.rdma.remote_addr, lengthOf(local, work->num_sge), work->wr.rdma.rkey};
    if (!locateRemote(responder, &remote, read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE)) {
      return deny(responder, IBV_WC_REM_ACCESS_ERR);
    }
    copy(read ? local : &remote, read ? &remote : local, remote.length);
  }
  return takesReceive ? deliver(responder, work, local, arrivalOf(work, responder, 0)) : IBV_WC_SUCCESS;
}

void landReads(const struct QueuePair* queuePair) {
  const struct Request* request = NULL;
  STAILQ_FOREACH(request, &queuePair->waiting, link) {
    if (request->work.opcode != IBV_WR_RDMA_READ || request->work.num_sge == 0) continue;
    char* bytes = locate(queuePair, *request->work.sg_list, IBV_ACCESS_LOCAL_WRITE);
    if (bytes != NULL) memset(bytes, 0x5a, request->work.sg_list->length);
  }
}

bool isListening(const struct QueuePair* queuePair) {
  const enum ibv_qp_state state = queuePair->verbs.state;
  return state >= IBV_QPS_RTR && state != IBV_QPS_ERR && !queuePair->cut &&
         !deviceOf(queuePair->verbs.context)->portDown;
}

static struct QueuePair* responderOf(const struct QueuePair* queuePair) {
  struct QueuePair* peer = findQueuePair(queuePair->attributes.dest_qp_num);
  const bool connected = peer != NULL && peer->attributes.dest_qp_num == queuePair->verbs.qp_num &&
                         peer->verbs.qp_type == queuePair->verbs.qp_type && queuePair->hasRoute && peer->hasRoute;
  return connected && isListening(queuePair) && isListening(peer) ? peer : NULL;
}

enum ibv_wc_status execute(struct QueuePair* queuePair, const struct ibv_send_wr* work, struct QueuePair** responder) {
  if (work->opcode == IBV_WR_BIND_MW) return bindWindow(queuePair, work);
  if (work->opcode == IBV_WR_LOCAL_INV) {
    return invalidateWindow(queuePair, work->invalidate_rkey) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
  }
  struct ibv_sge located[kMaxSegments];
  const bool fills = work->opcode == IBV_WR_RDMA_READ || isAtomic(work);
  const bool isInline = !fills && (work->send_flags & IBV_SEND_INLINE) != 0;
  const bool asWrite = work->opcode == IBV_WR_RDMA_READ && hasHabit(queuePair->verbs.context, kReadsNeedRemoteWrite);
  const unsigned access = (fills ? IBV_ACCESS_LOCAL_WRITE : 0) | (asWrite ? IBV_ACCESS_REMOTE_WRITE : 0);
  if (!isInline && !locateAll(queuePair, located, work->sg_list, work->num_sge, access)) return IBV_WC_LOC_PROT_ERR;
  const struct ibv_sge* local = isInline ? work->sg_list : located;
  if (queuePair->verbs.qp_type == IBV_QPT_UD) return sendDatagram(queuePair, work, local);

  *responder = responderOf(queuePair);
  const enum ibv_wc_status status = *responder != NULL ? respond(*responder, work, local) : SILENCE;
  return queuePair->verbs.qp_type == IBV_QPT_RC ? status : IBV_WC_SUCCESS;
}
