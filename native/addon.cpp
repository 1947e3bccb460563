#include <napi.h>

namespace {

Napi::Object initialize(Napi::Env /*env*/, Napi::Object exports) { return exports; }

}  // namespace

NODE_API_MODULE(rdma_verbs, initialize)
