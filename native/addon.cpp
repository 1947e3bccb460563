#include <napi.h>

#include "mad/exports.h"

namespace {

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  rdma::exportManagement(env, exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(rdma_verbs, initialize)
