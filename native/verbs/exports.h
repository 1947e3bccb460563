#pragma once

#include <napi.h>

namespace rdma {

void exportDevices(Napi::Object exports);
void exportProtectionDomains(Napi::Object exports);
void exportRegistrations(Napi::Object exports);
void exportRegions(Napi::Object exports);
void exportBudget(Napi::Object exports);
void exportWindows(Napi::Object exports);
void exportAddressHandles(Napi::Object exports);
void exportCompletionQueues(Napi::Object exports);
void exportSharedReceiveQueues(Napi::Object exports);
void exportQueuePairs(Napi::Object exports);
void exportBlockLists(Napi::Object exports);
void exportTrials(Napi::Object exports);
void exportRouteTrials(Napi::Object exports);

}  // namespace rdma
