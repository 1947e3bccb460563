// rdma_cm's identifiers and IP addresses. Only the addresses of the stand-in's own devices can be reached.
#include <arpa/inet.h>

#include "identifier.h"

enum { kFirstFreePort = 32768, kFreePorts = 28232, kHopLimit = 64, kAckTimeout = 14, kMulticastLid = 0xc001 };

// For connections and for datagrams.
static LIST_HEAD(Owners, Identifier) ports[2][UINT16_MAX + 1];

static union ibv_gid ipOf(const struct sockaddr* address) {
  union ibv_gid ip = {.raw = {[10] = 0xff, 0xff}};
  if (address->sa_family == AF_INET6) memcpy(ip.raw, &((const struct sockaddr_in6*)address)->sin6_addr, sizeof ip);
  if (address->sa_family == AF_INET) memcpy(ip.raw + 12, &((const struct sockaddr_in*)address)->sin_addr, 4);
  return ip;
}

static uint16_t portOf(const struct sockaddr* address) { return ntohs(((const struct sockaddr_in*)address)->sin_port); }

struct sockaddr_storage socketAddressOf(const union ibv_gid* ip, uint16_t port) {
  union {
    struct sockaddr_storage storage;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
  } address = {{.ss_family = isIpv4(ip) ? AF_INET : AF_INET6}};
  address.four.sin_port = htons(port);
  if (isIpv4(ip)) {
    memcpy(&address.four.sin_addr, ip->raw + 12, 4);
  } else {
    memcpy(&address.six.sin6_addr, ip->raw, sizeof *ip);
  }
  return address.storage;
}

static bool isWildcard(const union ibv_gid* ip) {
  static const union ibv_gid kZeros;
  return isIpv4(ip) ? memcmp(ip->raw + 12, kZeros.raw, 4) == 0 : isSameGid(ip, &kZeros);
}

static bool isMulticast(const union ibv_gid* ip) { return isIpv4(ip) ? ip->raw[12] >> 4 == 0xe : ip->raw[0] == 0xff; }

static struct Device* ownerOfAddress(const union ibv_gid* ip) {
  for (struct Device* device = devices; device < devices + deviceCount; device++) {
    for (int index = 0; index < device->addressCount; index++) {
      if (isSameGid(&device->addresses[index], ip)) return device;
    }
  }
  return NULL;
}

static struct Owners* ownersOf(const struct Identifier* identifier, uint16_t port) {
  return &ports[identifier->verbs.ps == RDMA_PS_UDP][port];
}

static bool covers(const struct Identifier* owner, const union ibv_gid* ip) {
  const union ibv_gid own = ipOf(&owner->verbs.route.addr.src_addr);
  if (isIpv4(&own) != isIpv4(ip) && (owner->oneFamilyOnly || isIpv4(&own))) return false;
  return isWildcard(&own) || isWildcard(ip) || isSameGid(&own, ip);
}

struct Identifier* findListener(const struct Identifier* client) {
  const struct sockaddr* destination = &client->verbs.route.addr.dst_addr;
  const union ibv_gid ip = ipOf(destination);
  struct Identifier* owner = NULL;
  LIST_FOREACH(owner, ownersOf(client, portOf(destination)), portLink) {
    if (owner->stage == kListening && covers(owner, &ip)) break;
  }
  return owner;
}

static void useDevice(struct Identifier* identifier, struct Device* device) {
  identifier->verbs.verbs = &device->forIdentifiers;
  identifier->verbs.port_num = 1;
}

static int bindTo(struct Identifier* identifier, union ibv_gid ip, uint16_t port) {
  static unsigned lastFreePort;
  struct Device* device = ownerOfAddress(&ip);
  if (device == NULL && !isWildcard(&ip)) return fail(EADDRNOTAVAIL);
  for (int tries = 0; port == 0; tries++) {
    if (tries == kFreePorts) return fail(EADDRNOTAVAIL);
    const uint16_t candidate = kFirstFreePort + lastFreePort++ % kFreePorts;
    if (LIST_EMPTY(ownersOf(identifier, candidate))) port = candidate;
  }
  const struct Identifier* owner = NULL;
  LIST_FOREACH(owner, ownersOf(identifier, port), portLink) {
    if (covers(owner, &ip)) return fail(EADDRINUSE);
  }
  LIST_INSERT_HEAD(ownersOf(identifier, port), identifier, portLink);
  identifier->ownsPort = true;
  identifier->stage = kBound;
  identifier->verbs.route.addr.src_storage = socketAddressOf(&ip, port);
  if (device != NULL) useDevice(identifier, device);
  return 0;
}

static bool isIp(const struct sockaddr* address) {
  return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

int rdma_bind_addr(struct rdma_cm_id* verbs, struct sockaddr* address) {
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (!isIp(address)) return fail(EAFNOSUPPORT);
  return identifier->stage == kIdle ? bindTo(identifier, ipOf(address), portOf(address)) : fail(EINVAL);
}

int rdma_listen(struct rdma_cm_id* verbs, int backlog) {
  (void)backlog;
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (identifier->stage != kBound) return fail(EINVAL);
  identifier->stage = kListening;
  return 0;
}

int rdma_resolve_addr(struct rdma_cm_id* verbs, struct sockaddr* source, struct sockaddr* destination, int timeout) {
  (void)timeout;
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (!isIp(destination)) return fail(EAFNOSUPPORT);
  if (identifier->stage > kBound) return fail(EINVAL);
  if (source != NULL && identifier->stage == kIdle && bindTo(identifier, ipOf(source), portOf(source)) != 0) return -1;
  const union ibv_gid ip = ipOf(destination);
  struct Device* device = isMulticast(&ip) ? devices : ownerOfAddress(&ip);
  const int error =
      device == NULL || device->addressCount == 0 || device->portDown ? ENETUNREACH : injectedError("address");
  if (error != 0) {
    tell(identifier, RDMA_CM_EVENT_ADDR_ERROR, -error);
    return 0;
  }
  const union ibv_gid local = device->addresses[!isIpv4(&ip)];
  if (identifier->stage == kIdle && bindTo(identifier, local, 0) != 0) return -1;
  if (verbs->verbs == NULL) {
    verbs->route.addr.src_storage = socketAddressOf(&local, portOf(&verbs->route.addr.src_addr));
    useDevice(identifier, device);
  }
  verbs->route.addr.dst_storage = socketAddressOf(&ip, portOf(destination));
  identifier->stage = kAddressResolved;
  tell(identifier, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
  return 0;
}

static void findPath(struct Identifier* identifier) {
  if (isIwarp(identifier->verbs.verbs)) return;
  struct rdma_route* route = &identifier->verbs.route;
  const union ibv_gid source = ipOf(&route->addr.src_addr);
  const union ibv_gid destination = ipOf(&route->addr.dst_addr);
  const struct Device* local = deviceOf(identifier->verbs.verbs);
  const struct Device* remote = ownerOfAddress(&destination);
  const bool infiniband = local->lid != 0 && remote != NULL;
  identifier->path = (struct ibv_sa_path_rec){
      .sgid = infiniband ? local->gids[0].gid : source,
      .dgid = infiniband ? remote->gids[0].gid : destination,
      .slid = htons(local->lid),
      .dlid = htons(infiniband ? remote->lid : 0),
      .hop_limit = infiniband && !hasHabit(identifier->verbs.verbs, kNeedsRouteHeader) ? 0 : kHopLimit,
      .traffic_class = identifier->typeOfService,
      .pkey = UINT16_MAX,
      .mtu = IBV_MTU_4096,
      .rate = IBV_RATE_100_GBPS,
      .packet_life_time = identifier->ackTimeout - 1};
  route->path_rec = &identifier->path;
  route->num_paths = 1;
}

int rdma_resolve_route(struct rdma_cm_id* verbs, int timeout) {
  (void)timeout;
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  if (identifier->stage != kAddressResolved) return fail(EINVAL);
  const int error = injectedError("route");
  if (error == 0) {
    findPath(identifier);
    identifier->stage = kRouteResolved;
  }
  tell(identifier, error == 0 ? RDMA_CM_EVENT_ROUTE_RESOLVED : RDMA_CM_EVENT_ROUTE_ERROR, -error);
  return 0;
}

static uint8_t gidIndexOf(const struct Identifier* identifier) {
  const struct Device* device = deviceOf(identifier->verbs.verbs);
  const union ibv_gid source = ipOf(&identifier->verbs.route.addr.src_addr);
  int index = device->gidCount - 1;
  while (index > 0 && !isSameGid(&device->gids[index].gid, &source)) index--;
  return index;
}

struct ibv_ah_attr routeOf(const struct Identifier* identifier) {
  const struct ibv_sa_path_rec* path = &identifier->path;
  return (struct ibv_ah_attr){.grh = {path->dgid, 0, gidIndexOf(identifier), path->hop_limit, path->traffic_class},
                              .dlid = ntohs(path->dlid),
                              .is_global = path->hop_limit > 1,
                              .port_num = 1};
}

int rdma_join_multicast(struct rdma_cm_id* verbs, struct sockaddr* group, void* context) {
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (injectedError(__func__) != 0) return -1;
  const int error = injectedError("membership");
  tell(identifier, error == 0 ? RDMA_CM_EVENT_MULTICAST_JOIN : RDMA_CM_EVENT_MULTICAST_ERROR, -error)->verbs.param.ud =
      (struct rdma_ud_param){.private_data = context,
                             .ah_attr = {.grh = {ipOf(group), 0, gidIndexOf(identifier), 1, 0},
                                         .dlid = deviceOf(verbs->verbs)->lid != 0 ? kMulticastLid : 0,
                                         .is_global = 1,
                                         .port_num = 1},
                             .qp_num = kMulticastNumber,
                             .qkey = RDMA_UDP_QKEY};
  return 0;
}

int rdma_leave_multicast(struct rdma_cm_id* verbs, struct sockaddr* group) {
  (void)verbs, (void)group;
  return 0;
}

int rdma_set_option(struct rdma_cm_id* verbs, int level, int name, void* value, size_t size) {
  (void)level, (void)size;
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  if (name == RDMA_OPTION_ID_TOS) identifier->typeOfService = *(uint8_t*)value;
  if (name == RDMA_OPTION_ID_ACK_TIMEOUT) identifier->ackTimeout = *(uint8_t*)value;
  if (name == RDMA_OPTION_ID_AFONLY) identifier->oneFamilyOnly = *(int*)value != 0;
  return 0;
}

static struct Identifier* addIdentifier(struct rdma_event_channel* channel, void* context, enum rdma_port_space space) {
  struct Identifier* identifier = allocate(sizeof *identifier);
  identifier->verbs = (struct rdma_cm_id){
      .channel = channel, .context = context, .ps = space, .qp_type = space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC};
  identifier->ackTimeout = kAckTimeout;
  counts.identifiers++;
  return identifier;
}

struct Identifier* addIdentifierFor(const struct Identifier* listener, const struct Identifier* client) {
  struct Identifier* identifier = addIdentifier(listener->verbs.channel, listener->verbs.context, listener->verbs.ps);
  const struct rdma_addr* ends = &client->verbs.route.addr;
  const union ibv_gid local = ipOf(&ends->dst_addr);
  identifier->verbs.route.addr.src_storage = ends->dst_storage;
  identifier->verbs.route.addr.dst_storage = ends->src_storage;
  identifier->typeOfService = client->typeOfService;
  identifier->ackTimeout = client->ackTimeout;
  useDevice(identifier, isMulticast(&local) ? devices : ownerOfAddress(&local));
  findPath(identifier);
  return identifier;
}

int rdma_create_id(struct rdma_event_channel* channel, struct rdma_cm_id** id, void* context,
                   enum rdma_port_space space) {
  LOCKED;
  if (injectedError(__func__) != 0) return -1;
  *id = &addIdentifier(channel, context, space)->verbs;
  return 0;
}

static void destroy(struct Identifier* identifier) {
  abandon(identifier);
  withdrawLetters(&identifier->unread);
  if (identifier->ownsPort) LIST_REMOVE(identifier, portLink);
  free(identifier);
  counts.identifiers--;
}

int rdma_destroy_id(struct rdma_cm_id* verbs) {
  LOCKED;
  struct Identifier* identifier = (struct Identifier*)verbs;
  // A listener takes with it the requests that nobody has read.
  const struct Letter* letter = NULL;
  LIST_FOREACH(letter, &identifier->unread, subjectLink) {
    const struct rdma_cm_event* event = &((const struct CmEvent*)letter)->verbs;
    if (event->listen_id == verbs) destroy((struct Identifier*)event->id);
  }
  destroy(identifier);
  return 0;
}
