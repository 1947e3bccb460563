// rdma_cm's handshakes: InfiniBand's, which RoCE shares, its lookup of datagram services, and iWARP's.
#include "identifier.h"

// InfiniBand's reasons for a refusal, and those of a lookup.
enum { kTimedOut = 4, kNobodyListens = 8, kConsumer = 28, kNoService = 1, kServiceRefuses = 2 };
enum { kForEver = 7, kIwarpAckTimeout = 17 };
enum Message { kRequest, kReply, kRefusal };

static bool isLookup(const struct Identifier* identifier) { return identifier->verbs.ps == RDMA_PS_UDP; }

static bool onIwarp(const struct Identifier* identifier) { return isIwarp(identifier->verbs.verbs); }

static uint8_t roomIn(const struct Identifier* identifier, enum Message message) {
  static const uint8_t kRoom[2][3] = {{56, 196, 148}, {180, 136, 136}};
  return onIwarp(identifier) ? UINT8_MAX : kRoom[isLookup(identifier)][message];
}

// Only iWARP tells how much was sent.
static void enclose(struct CmEvent* event, const struct Identifier* sender, enum Message message, const void* data,
                    uint8_t length) {
  if (length > 0) memcpy(event->privateData, data, length);
  event->verbs.param.conn.private_data = event->privateData;
  event->verbs.param.conn.private_data_len = onIwarp(sender) ? length : roomIn(sender, message);
}

// The depths arrive as the receiver should use them.
static void offer(struct CmEvent* event, struct Identifier* sender, enum Message message,
                  const struct rdma_conn_param* parameters) {
  sender->own = sender->peer->theirs = event->verbs.param.conn = *parameters;
  event->verbs.param.conn.initiator_depth = parameters->responder_resources;
  event->verbs.param.conn.responder_resources = parameters->initiator_depth;
  enclose(event, sender, message, parameters->private_data, parameters->private_data_len);
}

static bool isCut(const struct Identifier* identifier) {
  const struct QueuePair* queuePair = findQueuePair(identifier->own.qp_num);
  return queuePair != NULL && queuePair->cut;
}

// The peer, unless it is gone or the message is lost on the way.
static struct Identifier* reach(struct Identifier* sender, const char* message) {
  struct Identifier* peer = sender->peer;
  return peer == NULL || injectedError(message) != 0 || isCut(sender) || isCut(peer) ? NULL : peer;
}

static void part(struct Identifier* identifier) {
  if (identifier->peer != NULL) identifier->peer->peer = NULL;
  identifier->peer = NULL;
  identifier->stage = kOver;
}

static void turnDown(struct Identifier* client, int reason, const void* data, uint8_t length) {
  const bool nobody = reason == kNobodyListens;
  struct CmEvent* event = NULL;
  if (isLookup(client)) {
    event = tell(client, RDMA_CM_EVENT_UNREACHABLE, nobody ? kNoService : kServiceRefuses);
  } else {
    event = tell(client, RDMA_CM_EVENT_REJECTED, !onIwarp(client) ? reason : nobody ? -ECONNREFUSED : -ECONNRESET);
  }
  enclose(event, client, kRefusal, data, length);
  part(client);
}

int rdma_connect(struct rdma_cm_id* verbs, struct rdma_conn_param* parameters) {
  LOCKED;
  struct Identifier* client = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (client->stage != kRouteResolved || parameters->private_data_len > roomIn(client, kRequest)) return fail(EINVAL);
  client->stage = kRequestSent;
  if (injectedError("request") != 0) return 0;
  struct Identifier* listener = findListener(client);
  if (listener == NULL) {
    turnDown(client, kNobodyListens, NULL, 0);
    return 0;
  }
  struct Identifier* server = client->peer = addIdentifierFor(listener, client);
  server->peer = client;
  server->stage = kRequestReceived;
  struct CmEvent* event = tell(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  event->verbs.listen_id = &listener->verbs;
  event->verbs.id = &server->verbs;
  offer(event, client, kRequest, parameters);
  return 0;
}

// On iWARP the driver connects the queue pair.
static void startIwarp(struct Identifier* identifier) {
  struct QueuePair* queuePair = findQueuePair(identifier->own.qp_num);
  identifier->stage = kConnected;
  queuePair->connection = identifier;
  queuePair->hasRoute = true;
  queuePair->attributes.dest_qp_num = identifier->theirs.qp_num;
  queuePair->attributes.timeout = kIwarpAckTimeout;
  queuePair->attributes.retry_cnt = kForEver;
  queuePair->attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  queuePair->verbs.state = IBV_QPS_RTS;
  setAlarm(queuePair, STAILQ_EMPTY(&queuePair->waiting) ? 0 : now());
}

static bool canStartIwarp(uint32_t number) {
  const struct QueuePair* queuePair = findQueuePair(number);
  return queuePair != NULL && queuePair->verbs.state < IBV_QPS_RTS;
}

int rdma_accept(struct rdma_cm_id* verbs, struct rdma_conn_param* parameters) {
  LOCKED;
  struct Identifier* server = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (server->stage != kRequestReceived || parameters->private_data_len > roomIn(server, kReply)) return fail(EINVAL);
  const bool iwarp = onIwarp(server);
  if (iwarp && !(canStartIwarp(parameters->qp_num) && canStartIwarp(server->theirs.qp_num))) return fail(ECONNRESET);
  server->stage = kReplySent;
  struct Identifier* client = reach(server, "reply");
  if (client == NULL) return 0;

  if (isLookup(server)) {
    struct CmEvent* event = tell(client, RDMA_CM_EVENT_ESTABLISHED, 0);
    event->verbs.param.ud =
        (struct rdma_ud_param){.ah_attr = routeOf(client), .qp_num = parameters->qp_num, .qkey = RDMA_UDP_QKEY};
    enclose(event, server, kReply, parameters->private_data, parameters->private_data_len);
    client->stage = kOver;
    part(server);
    return 0;
  }
  offer(tell(client, iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0), server, kReply,
        parameters);
  client->stage = kReplyReceived;
  if (!iwarp) return 0;
  startIwarp(server);
  startIwarp(client);
  tell(server, RDMA_CM_EVENT_ESTABLISHED, 0);
  return 0;
}

static void confirm(struct Identifier* server) {
  if (server == NULL || server->stage != kReplySent) return;
  server->stage = kConnected;
  tell(server, RDMA_CM_EVENT_ESTABLISHED, 0);
}

int rdma_establish(struct rdma_cm_id* verbs) {
  LOCKED;
  struct Identifier* client = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (client->stage != kReplyReceived) return fail(EINVAL);
  client->stage = kConnected;
  confirm(reach(client, "confirmation"));
  return 0;
}

int rdma_notify(struct rdma_cm_id* verbs, enum ibv_event_type event) {
  LOCKED;
  struct Identifier* server = (struct Identifier*)verbs;
  if (event != IBV_EVENT_COMM_EST || server->stage != kReplySent) return fail(EISCONN);
  confirm(server);
  return 0;
}

static void refusePeer(struct Identifier* identifier, int reason, const void* data, uint8_t length) {
  struct Identifier* peer = reach(identifier, "refusal");
  if (peer != NULL) turnDown(peer, reason, data, length);
  part(identifier);
}

int rdma_reject(struct rdma_cm_id* verbs, const void* data, uint8_t length) {
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  const bool open = identifier->stage >= kRequestReceived && identifier->stage <= kReplyReceived;
  if (!open || length > roomIn(identifier, kRefusal)) return fail(EINVAL);
  refusePeer(identifier, kConsumer, data, length);
  return 0;
}

static struct QueuePair* stopIwarp(struct Identifier* identifier) {
  struct QueuePair* queuePair = findQueuePair(identifier->own.qp_num);
  queuePair->connection = NULL;
  part(identifier);
  tell(identifier, RDMA_CM_EVENT_DISCONNECTED, 0);
  return queuePair;
}

void endIwarpConnection(struct Identifier* identifier) {
  if (identifier->stage != kConnected) return;
  struct Identifier* peer = reach(identifier, "disconnect");
  failQueuePair(stopIwarp(identifier));
  if (peer != NULL) beginClosing(stopIwarp(peer));
}

// The side that asks hears that it is disconnected only once the other has answered, by asking too or by closing.
static void disconnect(struct Identifier* identifier) {
  if (onIwarp(identifier)) {
    endIwarpConnection(identifier);
    return;
  }
  if (identifier->stage != kConnected && identifier->stage != kDisconnectReceived) return;
  identifier->stage = identifier->stage == kConnected ? kDisconnectSent : kOver;
  struct Identifier* peer = reach(identifier, "disconnect");
  if (peer == NULL || peer->stage == kOver) return;
  peer->stage = peer->stage == kDisconnectSent ? kOver : kDisconnectReceived;
  tell(peer, RDMA_CM_EVENT_DISCONNECTED, 0);
}

int rdma_disconnect(struct rdma_cm_id* verbs) {
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (identifier->stage < kConnected) return fail(EINVAL);
  disconnect(identifier);
  return 0;
}

void abandon(struct Identifier* identifier) {
  const enum Stage stage = identifier->stage;
  if (stage >= kConnected) {
    disconnect(identifier);
  } else if (stage > kRequestSent || (stage == kRequestSent && !isLookup(identifier))) {
    refusePeer(identifier, stage == kRequestSent ? kTimedOut : kConsumer, NULL, 0);
  }
  part(identifier);
}

int rdma_init_qp_attr(struct rdma_cm_id* verbs, struct ibv_qp_attr* attributes, int* mask) {
  LOCKED;
  const struct Identifier* identifier = (struct Identifier*)verbs;
  const enum ibv_qp_state state = attributes->qp_state;
  const bool active = identifier->ownsPort;
  if (injectedError(__func__) != 0) return -1;
  if (identifier->stage == kOver) return fail(EINVAL);
  *attributes = (struct ibv_qp_attr){.qp_state = state,
                                     .port_num = 1,
                                     .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                                     .path_mtu = identifier->path.mtu,
                                     .dest_qp_num = identifier->theirs.qp_num,
                                     .max_rd_atomic = identifier->theirs.responder_resources,
                                     .max_dest_rd_atomic = identifier->theirs.initiator_depth,
                                     .timeout = identifier->ackTimeout,
                                     .retry_cnt = (active ? identifier->own : identifier->theirs).retry_count,
                                     .rnr_retry = identifier->theirs.rnr_retry_count};
  if (onIwarp(identifier)) {
    *mask = IBV_QP_PORT | (state == IBV_QPS_RTS ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
  } else if (state == IBV_QPS_INIT) {
    *mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  } else if (identifier->stage < kRequestReceived) {
    return fail(EINVAL);
  } else if (state == IBV_QPS_RTR) {
    attributes->ah_attr = routeOf(identifier);
    *mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER;
  } else {
    *mask =
        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return 0;
}
