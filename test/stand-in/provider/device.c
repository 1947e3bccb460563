// The device, its port, protection domains and regions.
#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "stand-in.h"

#undef ibv_query_port
#undef ibv_reg_mr

enum { kLid = 7, kMaxPkeys = 16, kFourLanes = 2, kHundredGigabitLanes = 128, kWideSpeedWord = 13 };

static struct ibv_device standIn = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "standin0"};

static const char* infinibandTable(void) { return getenv("STAND_IN_INFINIBAND"); }

struct ibv_device** ibv_get_device_list(int* count) {
  static struct ibv_device* list[] = {&standIn, NULL};
  if (count != NULL) *count = 1;
  return list;
}

void ibv_free_device_list(struct ibv_device** list) { (void)list; }

const char* ibv_get_device_name(struct ibv_device* device) { return device->name; }

__be64 ibv_get_device_guid(struct ibv_device* device) {
  (void)device;
  return htobe64(0x0200000000000001);
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  int events[2];
  struct Context* context = calloc(1, sizeof *context);
  if (context == NULL || pipe2(events, O_CLOEXEC) != 0) {
    free(context);
    return NULL;
  }
  context->verbs.device = device;
  context->verbs.ops = getenv("STAND_IN_STRICT") != NULL ? kStrictOperations : kQuickOperations;
  context->verbs.async_fd = events[0];
  context->eventWriter = events[1];
  return &context->verbs;
}

int ibv_close_device(struct ibv_context* context) {
  close(context->async_fd);
  close(((struct Context*)context)->eventWriter);
  free(context);
  return 0;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* attributes) {
  (void)context;
  const char* vendor = getenv("STAND_IN_VENDOR");
  *attributes = (struct ibv_device_attr){
      .vendor_id = vendor != NULL ? strtoul(vendor, NULL, 0) : 0,
      .max_mr_size = UINT64_MAX,
      .max_qp = kMaxQueuePairs,
      .max_qp_wr = 1 << 14,
      .max_sge = kMaxSegments,
      .max_sge_rd = kMaxSegments,
      .max_cq = kMaxQueuePairs,
      .max_cqe = 1 << 22,
      .max_mr = 1 << 20,
      .max_pd = 1 << 20,
      .max_qp_rd_atom = 16,
      .max_qp_init_rd_atom = 16,
      .max_srq = 1,
      .max_srq_wr = 1 << 14,
      .max_srq_sge = kMaxSegments,
      .atomic_cap = IBV_ATOMIC_HCA,
      .phys_port_cnt = 1,
  };
  return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port, struct _compat_ibv_port_attr* compatible) {
  if (port != 1) return EINVAL;
  raiseRequestedEvent((struct Context*)context);
  const bool infiniband = infinibandTable() != NULL;
  struct ibv_port_attr* attributes = (struct ibv_port_attr*)compatible;
  attributes->state = ((struct Context*)context)->portDown ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  attributes->max_mtu = attributes->active_mtu = IBV_MTU_4096;
  attributes->max_msg_sz = 1U << 30;
  attributes->active_width = kFourLanes;
  attributes->active_speed = kHundredGigabitLanes;
  const char* wideSpeed = getenv("STAND_IN_WIDE_SPEED");
  if (wideSpeed != NULL) ((uint32_t*)compatible)[kWideSpeedWord] = strtoul(wideSpeed, NULL, 0);
  attributes->gid_tbl_len = 1;
  attributes->pkey_tbl_len = infiniband ? kMaxPkeys : 1;
  attributes->lid = infiniband ? kLid : 0;
  attributes->link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs chose the name.
ssize_t _ibv_query_gid_table(struct ibv_context* context, struct ibv_gid_entry* entries, size_t capacity,
                             uint32_t flags, size_t entrySize) {
  if (capacity == 0 || flags != 0 || entrySize != sizeof *entries) return -EINVAL;
  *entries = (struct ibv_gid_entry){
      .gid.global = {htobe64(0xfe80ULL << 48), ibv_get_device_guid(context->device)},
      .port_num = 1,
      .gid_type = infinibandTable() != NULL ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2,
  };
  return 1;
}

int ibv_query_pkey(struct ibv_context* context, uint8_t port, int index, __be16* pkey) {
  (void)context, (void)port;
  const char* table = infinibandTable();
  const char* rest = table != NULL ? table : "0xffff";
  for (; index >= 0; index--) {
    char* end = NULL;
    *pkey = htobe16(strtoul(rest, &end, 0));
    rest = end + strspn(end, ", ");
  }
  return 0;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  struct ibv_pd* domain = calloc(1, sizeof *domain);
  if (domain != NULL) domain->context = context;
  return domain;
}

int ibv_dealloc_pd(struct ibv_pd* domain) {
  free(domain);
  return 0;
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* start, size_t length, uint64_t address, unsigned access) {
  (void)address;
  struct Context* context = (struct Context*)domain->context;
  struct Region* region = malloc(sizeof *region);
  if (region == NULL) return NULL;
  const uint32_t key = ++context->lastKey;
  *region = (struct Region){{domain->context, domain, start, length, 0, key, key}, access, context->regions, NULL};
  if (region->next != NULL) region->next->link = &region->next;
  region->link = &context->regions;
  context->regions = region;
  return &region->verbs;
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* start, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, start, length, (uintptr_t)start, access);
}

// Like a real one, it has no address that the processor could use.
struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* domain, uint64_t offset, size_t length, uint64_t address,
                                 int descriptor, int access) {
  (void)offset, (void)descriptor;
  return ibv_reg_mr_iova2(domain, NULL, length, address, access);
}

int ibv_dereg_mr(struct ibv_mr* verbs) {
  if (getenv("STAND_IN_BUSY") != NULL && unsetenv("STAND_IN_BUSY") == 0) return EBUSY;
  struct Region* region = (struct Region*)verbs;
  *region->link = region->next;
  if (region->next != NULL) region->next->link = region->link;
  free(region);
  return 0;
}
