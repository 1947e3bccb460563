// Address handles, multicast groups, and the datagrams that go to them.
#include <arpa/inet.h>
#include <netinet/ip.h>

#include "stand-in.h"

enum { kMtuBytes = 4096, kInfinibandNextHeader = 0x1b };

struct Member {
  struct QueuePair* queuePair;
  union ibv_gid group;
  LIST_ENTRY(Member) link;
};

static LIST_HEAD(, Member) members;

struct ibv_ah* ibv_create_ah(struct ibv_pd* domain, struct ibv_ah_attr* route) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  if ((profileOf(domain->context)->abilities & kDatagrams) == 0) return refuse(EOPNOTSUPP);
  if (!isValidRoute(domain->context, route)) return refuse(EINVAL);
  struct AddressHandle* handle = allocate(sizeof *handle);
  *handle = (struct AddressHandle){{domain->context, domain, 0}, *route};
  counts.addressHandles++;
  return &handle->verbs;
}

int ibv_destroy_ah(struct ibv_ah* handle) {
  LOCKED;
  free(handle);
  counts.addressHandles--;
  return 0;
}

static struct Member* findMember(const struct ibv_qp* verbs, const union ibv_gid* group) {
  struct Member* member = NULL;
  LIST_FOREACH(member, &members, link) {
    if (&member->queuePair->verbs == verbs && isSameGid(&member->group, group)) break;
  }
  return member;
}

int ibv_attach_mcast(struct ibv_qp* verbs, const union ibv_gid* group, uint16_t lid) {
  (void)lid;
  LOCKED;
  if (injectedError(__func__) != 0) return errno;
  if (findMember(verbs, group) != NULL) return 0;
  struct Member* member = allocate(sizeof *member);
  *member = (struct Member){.queuePair = (struct QueuePair*)verbs, .group = *group};
  LIST_INSERT_HEAD(&members, member, link);
  return 0;
}

int ibv_detach_mcast(struct ibv_qp* verbs, const union ibv_gid* group, uint16_t lid) {
  (void)lid;
  LOCKED;
  struct Member* member = findMember(verbs, group);
  if (member == NULL) return EINVAL;
  LIST_REMOVE(member, link);
  free(member);
  return 0;
}

// RoCE v2 over IPv4 leaves its IP header in the second half.
static struct ibv_grh headerFor(const union ibv_gid* source, const struct ibv_global_route* route) {
  struct ibv_grh header = {0};
  if (!isIpv4(source)) {
    const uint32_t first = 6U << 28 | (uint32_t)route->traffic_class << 20 | route->flow_label;
    return (struct ibv_grh){htonl(first), 0, kInfinibandNextHeader, route->hop_limit, *source, route->dgid};
  }
  union {
    struct iphdr fields;
    uint16_t words[sizeof(struct iphdr) / 2];
  } ip = {{.version = 4, .ihl = 5, .tos = route->traffic_class, .ttl = route->hop_limit, .protocol = IPPROTO_UDP}};
  memcpy(&ip.fields.saddr, source->raw + 12, sizeof ip.fields.saddr);
  memcpy(&ip.fields.daddr, route->dgid.raw + 12, sizeof ip.fields.daddr);
  uint32_t sum = 0;
  for (size_t index = 0; index < sizeof ip / 2; index++) sum += ip.words[index];
  ip.fields.check = ~(sum % UINT16_MAX);
  memcpy((char*)&header + sizeof header - sizeof ip, &ip, sizeof ip);
  return header;
}

static void offer(struct QueuePair* receiver, const struct QueuePair* sender, const struct ibv_send_wr* work,
                  const struct ibv_sge* source) {
  if (receiver == NULL || receiver->verbs.qp_type != IBV_QPT_UD || !isListening(receiver)) return;
  const struct ReceiveRing* ring = ringOf(receiver);
  if (receiver->attributes.qkey != work->wr.ud.remote_qkey || ring->used == ring->posted) return;

  const struct ibv_ah_attr* route = &((struct AddressHandle*)work->wr.ud.ah)->route;
  const struct Device* device = deviceOf(sender->verbs.context);
  // EFA tells neither the sender's GID nor a LID.
  const bool hasHeader = route->is_global && !isEfa(sender->verbs.context);
  const struct ibv_grh header =
      hasHeader ? headerFor(&device->gids[route->grh.sgid_index].gid, &route->grh) : (struct ibv_grh){0};
  struct ibv_sge whole[1 + kMaxSegments] = {{(uintptr_t)&header, sizeof header, 0}};
  for (int index = 0; index < work->num_sge; index++) whole[1 + index] = source[index];
  struct ibv_wc arrival = arrivalOf(work, receiver, 0);
  arrival.byte_len += sizeof header;
  arrival.wc_flags |= hasHeader ? IBV_WC_GRH : 0;
  arrival.src_qp = sender->verbs.qp_num;
  arrival.slid = isEfa(sender->verbs.context) ? UINT16_MAX : device->lid;
  arrival.sl = route->sl;
  if (deliver(receiver, work, whole, arrival) != IBV_WC_SUCCESS) failQueuePair(receiver);
}

enum ibv_wc_status sendDatagram(const struct QueuePair* sender, const struct ibv_send_wr* work,
                                const struct ibv_sge* source) {
  const struct ibv_ah_attr* route = &((struct AddressHandle*)work->wr.ud.ah)->route;
  if (lengthOf(source, work->num_sge) > kMtuBytes) return IBV_WC_LOC_LEN_ERR;
  if (!isListening(sender)) return IBV_WC_SUCCESS;
  if (work->wr.ud.remote_qpn == kMulticastNumber) {
    const struct Member* member = NULL;
    LIST_FOREACH(member, &members, link) {
      if (isSameGid(&member->group, &route->grh.dgid)) offer(member->queuePair, sender, work, source);
    }
  } else if (leadsSomewhere(deviceOf(sender->verbs.context), route)) {
    offer(findQueuePair(work->wr.ud.remote_qpn), sender, work, source);
  }
  return IBV_WC_SUCCESS;
}
