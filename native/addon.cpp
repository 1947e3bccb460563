#include <napi.h>

#include "cm/identifier.h"
#include "mad/exports.h"
#include "support/resource.h"
#include "verbs/exports.h"

namespace {

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  rdma::Environment::install(env);
  rdma::exportResources(exports);
  rdma::exportDevices(exports);
  rdma::exportProtectionDomains(exports);
  rdma::exportRegistrations(exports);
  rdma::exportRegions(exports);
  rdma::exportBudget(exports);
  rdma::exportWindows(exports);
  rdma::exportAddressHandles(exports);
  rdma::exportCompletionQueues(exports);
  rdma::exportSharedReceiveQueues(exports);
  rdma::exportQueuePairs(exports);
  rdma::exportBlockLists(exports);
  rdma::exportTrials(exports);
  rdma::exportRouteTrials(exports);
  rdma::exportIdentifiers(exports);
  rdma::exportManagement(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(rdma_verbs, initialize)
