#pragma once

#include <unordered_map>

#include "support/slot-table.h"
#include "verbs/device.h"

namespace rdma {

class Held;
class Window;

class ProtectionDomain final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kProtectionDomain;

  explicit ProtectionDomain(Device& device)
      : Resource(device.environment(), kKind),
        context_(device.context()),
        verbs_(own("ibv_alloc_pd", ibv_alloc_pd(device.verbs().get()), ibv_dealloc_pd, device.verbs())) {
    dependOn(device);
  }

  const Handle<ibv_pd>& verbs() const { return verbs_; }
  Context& context() const { return context_; }
  bool isIwarp() const { return verbs_->context->device->transport_type == IBV_TRANSPORT_IWARP; }

  // What descriptors on this domain's queues can name.
  SlotTable<Held> held;
  // The windows that are bound, by their keys.
  std::unordered_map<uint32_t, Window*> windows;

 private:
  void release() override { verbs_.reset(); }

  Context& context_;
  Handle<ibv_pd> verbs_;
};

}  // namespace rdma
