#pragma once

#include "verbs/held.h"

namespace rdma {

// A memory window. While it may be bound it depends on the region, and for type 2 on the queue pair as well, because
// drivers refuse to destroy those first.
class Window final : public Held {
 public:
  static constexpr Kind kKind = Kind::kWindow;

  Window(ProtectionDomain& domain, ibv_mw_type type);

  ibv_mw* verbs() const { return verbs_.get(); }
  // The key of the last bind that completed, while that one stands; otherwise -1.
  int64_t boundKey() const { return boundKey_; }
  const ibv_mw_bind_info& boundRange() const { return boundRange_; }
  bool isBinding() const { return binding_; }
  bool isInvalidating() const { return invalidating_; }

  // Posts a bind, and returns an error number or 0.
  int bind(Resource& queuePair, ibv_qp* verbs, Resource& region, ibv_mw_bind request);
  void bindFinished(bool succeeded);
  // Whether an invalidation of `key` may be posted. It says yes once for each bind, whatever becomes of that request,
  // because invalidating a window that is not bound crashes Soft-RoCE's kernel.
  bool claimInvalidation(uint32_t key) { return boundKey_ == key && !std::exchange(invalidating_, true); }
  static void invalidated(ProtectionDomain& domain, uint32_t key);

 private:
  void destroy() override;
  void setBoundKey(int64_t key);
  void keepOnly(uint64_t region, uint64_t queuePair);

  Handle<ibv_mw> verbs_;
  int64_t boundKey_ = -1;
  ibv_mw_bind_info boundRange_{};
  ibv_mw_bind_info pendingRange_{};
  bool binding_ = false;
  bool invalidating_ = false;
  uint32_t previousKey_ = 0;
  uint64_t region_ = 0;
  uint64_t queuePair_ = 0;
};

}  // namespace rdma
