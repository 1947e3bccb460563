#pragma once

#include "verbs/held.h"

namespace rdma {

class AddressHandle final : public Held {
 public:
  static constexpr Kind kKind = Kind::kAddressHandle;

  AddressHandle(ProtectionDomain& domain, ibv_ah_attr address)
      : Held(domain, kKind),
        verbs_(own("ibv_create_ah", ibv_create_ah(domain.verbs().get(), &address), ibv_destroy_ah, domain.verbs())) {}

  ibv_ah* verbs() const { return verbs_.get(); }

 private:
  void destroy() override { verbs_.reset(); }

  Handle<ibv_ah> verbs_;
};

}  // namespace rdma
