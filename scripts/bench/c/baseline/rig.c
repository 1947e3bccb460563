#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { kSegments = 4, kMaxGids = 1024 };

void require(bool succeeded, const char* what) {
  if (succeeded) return;
  fprintf(stderr, "baseline: %s failed (errno %d)\n", what, errno);
  exit(1);
}

static void* made(void* object, const char* what) {
  require(object != NULL, what);
  return object;
}

static struct ibv_mr* allocate(struct ibv_pd* domain, long size, int filling) {
  void* bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(bytes != MAP_FAILED, "mmap");
  memset(bytes, filling, size);
  return made(ibv_reg_mr(domain, bytes, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE), "ibv_reg_mr");
}

// An IPv4 address if there is one, which is the library's choice too.
static struct ibv_ah_attr ownAddress(struct ibv_context* context) {
  static struct ibv_gid_entry gids[kMaxGids];
  const ssize_t count = ibv_query_gid_table(context, gids, kMaxGids, 0);
  require(count > 0, "ibv_query_gid_table");
  const struct ibv_gid_entry* best = gids;
  for (ssize_t index = 0; index < count; index++) {
    if (gids[index].gid.global.subnet_prefix == 0) best = &gids[index];
  }
  return (struct ibv_ah_attr){
      .grh = {.dgid = best->gid, .sgid_index = best->gid_index, .hop_limit = 64}, .is_global = 1, .port_num = 1};
}

static struct ibv_qp* createQueuePair(struct ibv_pd* domain, struct ibv_cq* completions, long sendDepth) {
  struct ibv_qp_init_attr creation = {.send_cq = completions,
                                      .recv_cq = completions,
                                      .cap = {sendDepth, kQueueDepth, kSegments, kSegments, kInlineBytes},
                                      .qp_type = IBV_QPT_RC};
  return made(ibv_create_qp(domain, &creation), "ibv_create_qp");
}

static void connectTo(struct ibv_qp* queuePair, const struct ibv_qp* peer) {
  struct ibv_port_attr port;
  require(ibv_query_port(queuePair->context, 1, &port) == 0, "ibv_query_port");
  struct ibv_qp_attr attributes = {.port_num = 1,
                                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                   .ah_attr = ownAddress(queuePair->context),
                                   .path_mtu = port.active_mtu,
                                   .dest_qp_num = peer->qp_num,
                                   .max_rd_atomic = 1,
                                   .max_dest_rd_atomic = 1,
                                   .min_rnr_timer = 12,
                                   .timeout = 16,
                                   .retry_cnt = 7,
                                   .rnr_retry = 7};
  const int masks[] = {
      [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
      [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                      IBV_QP_MIN_RNR_TIMER,
      [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
  };
  for (attributes.qp_state = IBV_QPS_INIT; attributes.qp_state <= IBV_QPS_RTS; attributes.qp_state++) {
    require(ibv_modify_qp(queuePair, &attributes, IBV_QP_STATE | masks[attributes.qp_state]) == 0, "ibv_modify_qp");
  }
}

struct Rig createRig(long queuePairs, long regions, long size, long sendDepth) {
  struct ibv_device** devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");
  struct ibv_context* context = made(ibv_open_device(made(devices[0], "finding a device")), "ibv_open_device");
  struct ibv_pd* domain = made(ibv_alloc_pd(context), "ibv_alloc_pd");
  struct ibv_comp_channel* channel = made(ibv_create_comp_channel(context), "ibv_create_comp_channel");
  const struct Rig rig = {
      .completions = made(ibv_create_cq(context, (int)(queuePairs * 2 * (sendDepth + kQueueDepth)), NULL, channel, 0),
                          "ibv_create_cq"),
      .initiators = made(calloc(queuePairs, sizeof(void*)), "calloc"),
      .responders = made(calloc(queuePairs, sizeof(void*)), "calloc"),
      .sources = made(calloc(regions, sizeof(void*)), "calloc"),
      .target = allocate(domain, size, 0),
  };
  for (long index = 0; index < regions; index++) rig.sources[index] = allocate(domain, size, 1);
  for (long index = 0; index < queuePairs; index++) {
    rig.initiators[index] = createQueuePair(domain, rig.completions, sendDepth);
    rig.responders[index] = createQueuePair(domain, rig.completions, sendDepth);
    connectTo(rig.initiators[index], rig.responders[index]);
    connectTo(rig.responders[index], rig.initiators[index]);
  }
  return rig;
}
