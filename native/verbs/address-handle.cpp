#include "verbs/address-handle.h"

#include "verbs/attributes.h"
#include "verbs/exports.h"

namespace rdma {
namespace {

Napi::Object createAddressHandle(Call call) {
  const ibv_ah_attr address = addressVectorFrom(call[1]);
  return Resource::open<AddressHandle>(Resource::from<ProtectionDomain>(call[0]), address).exposeWithTicket();
}

}  // namespace

void exportAddressHandles(Napi::Object exports) { define(exports, "createAddressHandle", createAddressHandle); }

}  // namespace rdma
