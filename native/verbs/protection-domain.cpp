#include "verbs/protection-domain.h"

#include "verbs/exports.h"

namespace rdma {
namespace {

Napi::Object createProtectionDomain(Call call) {
  return Resource::open<ProtectionDomain>(Resource::from<Device>(call[0])).expose();
}

}  // namespace

void exportProtectionDomains(Napi::Object exports) {
  define(exports, "createProtectionDomain", createProtectionDomain);
}

}  // namespace rdma
