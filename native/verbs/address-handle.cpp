#include "verbs/address-handle.h"

#include "verbs/attributes.h"
#include "verbs/exports.h"

namespace rdma {
namespace {

Napi::Object createAddressHandle(Call call) {
  auto& domain = Resource::from<ProtectionDomain>(call[0]);
  return Resource::open<AddressHandle>(domain, addressVectorFrom(call[1])).exposeWithTicket();
}

}  // namespace

void exportAddressHandles(Napi::Object exports) { define(exports, "createAddressHandle", createAddressHandle); }

}  // namespace rdma
