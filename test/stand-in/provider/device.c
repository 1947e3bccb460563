// The devices and their one port each.
#include <endian.h>
#include <stdio.h>
#include <unistd.h>

#include "stand-in.h"

#undef ibv_query_port

enum { kFirstLid = 7, kFourLanes = 2, kHundredGigabitLanes = 128, kWideSpeedWord = 13, kCompletionVectors = 63 };

static const uint16_t kPkeys[16] = {0xffff, 0x0010, 0x8001};

struct Device devices[kMaxDevices];
int deviceCount;
static bool quick;
static LIST_HEAD(, Context) contexts;

static void addDevice(const char* name, size_t length) {
  const struct Profile* profile = findProfile(name, length);
  if (profile == NULL || deviceCount == kMaxDevices) {
    fprintf(stderr, "STAND_IN_PROFILE takes up to %d names from profiles.c, but has '%s'.\n", kMaxDevices, name);
    _exit(1);
  }
  struct Device* device = &devices[deviceCount];
  device->profile = profile;
  device->verbs.node_type = profile->link == kIwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
  device->verbs.transport_type = profile->link == kIwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  if (profile->link == kEfa) {
    device->verbs.node_type = IBV_NODE_UNSPECIFIED;
    device->verbs.transport_type = IBV_TRANSPORT_UNSPECIFIED;
  }
  snprintf(device->verbs.name, sizeof device->verbs.name, "%s%d", profile->deviceName, deviceCount);
  device->forIdentifiers.device = &device->verbs;
  device->lid = profile->link == kInfiniband ? kFirstLid + deviceCount : 0;
  deviceCount++;
  giveAddresses(device);
}

__attribute__((constructor)) static void addDevices(void) {
  const char* names = getenv("STAND_IN_PROFILE");
  quick = names == NULL;
  for (const char* name = quick ? "roce" : names; *name != '\0'; name += strspn(name, ",")) {
    const size_t length = strcspn(name, ",");
    addDevice(name, length);
    name += length;
  }
}

struct ibv_device** ibv_get_device_list(int* count) {
  struct ibv_device** list = allocate((deviceCount + 1) * sizeof(void*));
  for (int index = 0; index < deviceCount; index++) list[index] = &devices[index].verbs;
  if (count != NULL) *count = deviceCount;
  return list;
}

void ibv_free_device_list(struct ibv_device** list) { free(list); }

const char* ibv_get_device_name(struct ibv_device* device) { return device->name; }

__be64 ibv_get_device_guid(struct ibv_device* device) {
  return htobe64(0x0200000000000001 + ((struct Device*)device - devices));
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  struct Context* context = allocate(sizeof *context);
  if (!openMailbox(&context->events)) {
    free(context);
    return NULL;
  }
  context->verbs.device = device;
  context->verbs.ops = quick ? kQuickOperations : kStrictOperations;
  context->verbs.async_fd = context->events.descriptor;
  context->verbs.num_comp_vectors = kCompletionVectors;
  LIST_INSERT_HEAD(&contexts, context, link);
  counts.contexts++;
  return &context->verbs;
}

int ibv_close_device(struct ibv_context* verbs) {
  LOCKED;
  struct Context* context = (struct Context*)verbs;
  LIST_REMOVE(context, link);
  withdrawLetters(&context->unread);
  close(verbs->async_fd);
  free(context);
  counts.contexts--;
  return 0;
}

void raiseOnDevice(struct Device* device, enum ibv_event_type type) {
  if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE) device->portDown = type == IBV_EVENT_PORT_ERR;
  struct Context* context = NULL;
  LIST_FOREACH(context, &contexts, link) {
    if (deviceOf(&context->verbs) == device) raiseDeviceEvent(context, type);
  }
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* attributes) {
  LOCKED;
  if (injectedError(__func__) != 0) return errno;
  const struct Profile* profile = profileOf(context);
  const bool boasts = hasHabit(context, kOnlyAdvertisesWindows);
  const unsigned windows = (boasts || (profile->abilities & kTypeOneWindows) != 0 ? IBV_DEVICE_MEM_WINDOW : 0) |
                           (boasts || (profile->abilities & kTypeTwoWindows) != 0 ? IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0);
  const int readDepth = isEfa(context) ? 0 : 16;
  *attributes = (struct ibv_device_attr){
      .fw_ver = "1.0",
      .vendor_id = profile->vendorId,
      .vendor_part_id = profile->partId,
      .device_cap_flags = windows,
      .max_mr_size = UINT64_MAX,
      .max_qp = kMaxQueuePairs,
      .max_qp_wr = 1 << 15,
      .max_sge = profile->maxSegments,
      .max_sge_rd = profile->maxReadSegments,
      .max_cq = kMaxQueuePairs,
      .max_cqe = 1 << 22,
      .max_mr = 1 << 20,
      .max_mw = windows != 0 ? 1 << 20 : 0,
      .max_pd = 1 << 20,
      .max_ah = (profile->abilities & kDatagrams) != 0 ? 1 << 20 : 0,
      .max_mcast_grp = (profile->abilities & kMulticast) != 0 ? 1 << 10 : 0,
      .max_qp_rd_atom = readDepth,
      .max_qp_init_rd_atom = readDepth,
      .max_srq = (profile->abilities & kSharedQueues) != 0 ? 1 << 10 : 0,
      .max_srq_wr = 1 << 15,
      .max_srq_sge = profile->maxSegments,
      .atomic_cap = (profile->abilities & kAtomics) != 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
      .phys_port_cnt = 1,
  };
  return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port, struct _compat_ibv_port_attr* compatible) {
  LOCKED;
  if (injectedError(__func__) != 0) return errno;
  if (port != 1) return EINVAL;
  const struct Device* device = deviceOf(context);
  const bool infiniband = device->profile->link == kInfiniband;
  struct ibv_port_attr* attributes = (struct ibv_port_attr*)compatible;
  attributes->state = device->portDown ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  attributes->max_mtu = attributes->active_mtu = IBV_MTU_4096;
  attributes->max_msg_sz = isEfa(context) ? 4096 : 1U << 30;
  attributes->active_width = kFourLanes;
  attributes->active_speed = kHundredGigabitLanes;
  // active_speed_ex, for a caller that has room for it.
  const char* wideSpeed = getenv("STAND_IN_WIDE_SPEED");
  if (wideSpeed != NULL) ((uint32_t*)compatible)[kWideSpeedWord] = strtoul(wideSpeed, NULL, 0);
  attributes->gid_tbl_len = hasHabit(context, kHasNoGids) ? 0 : kMaxGids;
  attributes->flags = hasHabit(context, kNeedsRouteHeader) ? IBV_QPF_GRH_REQUIRED : 0;
  attributes->pkey_tbl_len = infiniband ? sizeof kPkeys / sizeof *kPkeys : 1;
  attributes->lid = device->lid;
  attributes->link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  if (isEfa(context)) attributes->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs chose the name.
ssize_t _ibv_query_gid_table(struct ibv_context* context, struct ibv_gid_entry* entries, size_t capacity,
                             uint32_t flags, size_t entrySize) {
  LOCKED;
  if (injectedError("ibv_query_gid_table") != 0) return -errno;
  const struct Device* device = deviceOf(context);
  if (capacity == 0 || capacity < (size_t)device->gidCount || flags != 0 || entrySize != sizeof *entries)
    return -EINVAL;
  memcpy(entries, device->gids, device->gidCount * sizeof *entries);
  return device->gidCount;
}

int ibv_query_pkey(struct ibv_context* context, uint8_t port, int index, __be16* pkey) {
  (void)context, (void)port;
  *pkey = htobe16(kPkeys[(size_t)index % (sizeof kPkeys / sizeof *kPkeys)]);
  return 0;
}

static struct Device* ownerOfGid(const union ibv_gid* gid) {
  for (struct Device* device = devices; device < devices + deviceCount; device++) {
    for (int index = 0; index < device->gidCount; index++) {
      if (isSameGid(&device->gids[index].gid, gid) && gid->global.interface_id != 0) return device;
    }
  }
  return NULL;
}

bool isValidRoute(const struct ibv_context* context, const struct ibv_ah_attr* route) {
  const struct Device* device = deviceOf(context);
  if (route->is_global) return route->grh.sgid_index < device->gidCount;
  return device->profile->link == kInfiniband && !hasHabit(context, kNeedsRouteHeader);
}

bool leadsSomewhere(const struct Device* device, const struct ibv_ah_attr* route) {
  const bool infiniband = device->profile->link == kInfiniband;
  if (infiniband && (route->dlid < kFirstLid || route->dlid >= kFirstLid + deviceCount)) return false;
  return route->is_global ? ownerOfGid(&route->grh.dgid) != NULL : infiniband;
}
