#include "cm/stranded.h"

#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <mutex>
#include <utility>

#include "verbs/vendor.h"

namespace rdma {
namespace {

struct Kept {
  std::mutex mutex;
  std::deque<std::pair<rdma_cm_id*, Handle<rdma_event_channel>>> identifiers;
};

// For the whole process and never destroyed, so that the end of a worker sends nothing.
Kept& kept() {
  static auto* const instance = new Kept();
  return *instance;
}

// Connecting a UDP socket asks the routing table, and sends nothing.
bool hasRoute(const sockaddr_storage& destination) {
  const int probe = socket(destination.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return true;
  const bool routed = connect(probe, reinterpret_cast<const sockaddr*>(&destination), sizeof destination) == 0 ||
                      (errno != ENETUNREACH && errno != EHOSTUNREACH);
  close(probe);
  return routed;
}

}  // namespace

bool isStranded(rdma_cm_id* id) {
  if (id->verbs == nullptr || vendorOf(id->verbs) != Vendor::kSoftRoce) return false;
  // The kernel gives these attributes only while it has a peer to tell.
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  int mask = 0;
  if (rdma_init_qp_attr(id, &attributes, &mask) != 0 || (mask & IBV_QP_AV) == 0) return false;

  ibv_port_attr port{};
  ibv_gid_entry source{};
  if (ibv_query_port(id->verbs, id->port_num, &port) != 0) return false;
  // By index, because an address that comes back gets another entry.
  return port.state != IBV_PORT_ACTIVE ||
         ibv_query_gid_ex(id->verbs, id->port_num, attributes.ah_attr.grh.sgid_index, &source, 0) != 0 ||
         !hasRoute(id->route.addr.dst_storage);
}

void destroyIdentifier(rdma_cm_id* id, Handle<rdma_event_channel> channel) {
  if (!isStranded(id)) return static_cast<void>(rdma_destroy_id(id));
  const std::lock_guard lock(kept().mutex);
  kept().identifiers.emplace_back(id, std::move(channel));
}

void releaseStranded() {
  const std::lock_guard lock(kept().mutex);
  for (auto& identifiers = kept().identifiers; !identifiers.empty();) {
    auto oldest = std::move(identifiers.front());
    identifiers.pop_front();
    if (isStranded(oldest.first)) return identifiers.push_back(std::move(oldest));
    rdma_destroy_id(oldest.first);
  }
}

}  // namespace rdma
