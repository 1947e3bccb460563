// The cards that the stand-in can pose as.
#pragma once

#include <stdint.h>

// EFA has datagrams only, no link layer and no rdma_cm.
enum Link { kRoce, kInfiniband, kIwarp, kEfa };

// What a card can do beyond reliable sends, writes and reads.
enum Ability {
  kUnreliableConnections = 1 << 0,
  kDatagrams = 1 << 1,
  kMulticast = 1 << 2,
  kAtomics = 1 << 3,
  kTypeOneWindows = 1 << 4,
  kTypeTwoWindows = 1 << 5,
  kSharedQueues = 1 << 6,
  kSendWithImmediate = 1 << 7,
  kWriteWithImmediate = 1 << 8,
  kDmabuf = 1 << 9,
  kResizing = 1 << 10,
};

// What a driver does differently, and where its source says so: in rdma-core 39 to 65 under providers/, or in Linux
// 6.12 under drivers/infiniband/.
enum Habit {
  // Its interface's address is 127.0.0.1, so that a test can give node:net the same one.
  kUsesLoopbackAddress = 1 << 0,
  // An empty read uses the first segment all the same: irdma_uk_rdma_read, erdma_push_one_sqe.
  kReadsFirstSegment = 1 << 1,
  // So do an empty write and receive: irdma_uk_rdma_write, irdma_uk_post_receive.
  kPostsFirstSegment = 1 << 2,
  // So does an empty send, and inline data is exactly the first segment: irdma_upost_send in 39.0.
  kInlinesFirstSegment = 1 << 3,
  // Any inline size is accepted, and the flag is never read: mana_ib_post_send_request.
  kIgnoresInline = 1 << 4,
  // Unused places in the GID table hold the subnet's prefix: mlx5_query_mad_ifc_gids.
  kPadsGidTable = 1 << 5,
  // A virtual function's packets need a route header: get_core_cap_flags.
  kNeedsRouteHeader = 1 << 6,
  // The port is active, but its GID table has no places: mlx5_query_port_roce.
  kHasNoGids = 1 << 7,
  // The GID table has other network namespaces' addresses, with their interface indexes: enum_all_gids_of_dev_cb.
  kSharesGidTable = 1 << 8,
  // Each address has a GID for RoCE v1 too.
  kHasBothRoceVersions = 1 << 9,
  // config_non_roce_gid_cache in Linux 6.1.
  kGidNamesNoInterface = 1 << 10,
  // Windows are advertised, and the provider has no call for them: bnxt_re_query_device.
  kOnlyAdvertisesWindows = 1 << 11,
  // A queue pair is refused with errno as it was: bnxt_re_create_qp.
  kLeavesErrno = 1 << 12,
  // A reset leaves the card's own state at error, so the queue pair cannot be initialised: irdma_modify_qp_roce.
  kCannotBeReused = 1 << 13,
  // The send queue's limit is in blocks of 64 bytes, and a request takes several: mlx5_calc_sq_size.
  kLimitsSendBytes = 1 << 14,
  // While a connection that the peer has ended is closing, the move to the error state fails: c4iw_modify_qp.
  kClosesSlowly = 1 << 15,
  // An iWARP read's answer arrives as a write: rdma_rw_init_one_mr.
  kReadsNeedRemoteWrite = 1 << 16,
  // The provider has no ibv_query_qp: mana_ctx_ops.
  kHasNoQuery = 1 << 17,
  // A completion queue cannot have a channel: create_cq of efa.
  kHasNoCompletionEvents = 1 << 18,
  // The port has no IP address, as in a pod without IPoIB.
  kHasNoIpAddress = 1 << 19,
};

struct Profile {
  const char* name;
  const char* deviceName;
  enum Link link;
  uint32_t vendorId;
  uint32_t partId;
  uint32_t maxInlineBytes;
  int maxSegments;
  int maxReadSegments;
  unsigned abilities;
  unsigned habits;
};

// The row whose name is the first `length` characters of `name`, or NULL.
__attribute__((visibility("hidden"))) const struct Profile* findProfile(const char* name, unsigned long length);
