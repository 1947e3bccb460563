#include "verbs/region.h"

#include "verbs/exports.h"

namespace rdma {

Pinning registerMemory(const Handle<ibv_pd>& domain, void* start, size_t length, unsigned access) {
  ibv_mr* region = ibv_reg_mr_iova2(domain.get(), start, length, reinterpret_cast<uintptr_t>(start), access);
  return {"ibv_reg_mr", region, domain};
}

bool Region::Remains::deregister() {
  if (!verbs.end()) return false;
  memory.pages.reset();
  return true;
}

// Its key still works, so the memory must never be used for anything else.
void Region::Remains::leak() {
  static_cast<void>(std::make_unique<Memory>(std::move(memory)).release());
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

void Region::destroy() {
  if (postponed_) return;
  const auto untouched = handedOut_ || wasHeld() || memory_.sharesPages ? nullptr : memory_.pages;
  Remains remains = takeRemains();
  if (!remains.deregister()) return remains.leak();
  if (untouched) untouched->discard();
}

bool Region::isIntact() const {
  const napi_env env = memory_.buffer.Env();
  napi_value buffer = nullptr;
  void* start = nullptr;
  size_t length = 0;
  napi_get_reference_value(env, memory_.buffer, &buffer);
  napi_get_arraybuffer_info(env, buffer, &start, &length);
  const auto address = reinterpret_cast<uintptr_t>(start);
  return address <= memory_.address && memory_.address + memory_.length <= address + length;
}

namespace {

class DeregistrationWorker final : public Napi::AsyncWorker {
 public:
  DeregistrationWorker(Napi::Env env, Region::Remains remains)
      : AsyncWorker(env, "rdma-verbs:deregister"), remains_(std::move(remains)) {}

  const Napi::Promise::Deferred deferred{Env()};

 private:
  void Execute() override { ended_ = remains_.deregister(); }

  void OnOK() override {
    if (!ended_) remains_.leak();
    deferred.Resolve(Napi::Boolean::New(Env(), ended_));
  }

  Region::Remains remains_;
  bool ended_ = false;
};

void postponeDeregistration(Call call) {
  auto& region = Resource::from<Region>(call[0]);
  region.checkClosable();
  region.postpone();
}

// For a region that has been closed since. The promise says whether its key is dead.
Napi::Promise deregisterAsync(Call call) {
  // A worker deletes itself when it has run.
  auto* worker = new DeregistrationWorker(call.Env(), Resource::closedFrom<Region>(call[0]).takeRemains());
  const Napi::Promise promise = worker->deferred.Promise();
  worker->Queue();
  return promise;
}

void handOut(Call call) { Resource::from<Region>(call[0]).handOut(); }

// Takes a region, an offset, a length and whether the device will write.
void prefetch(Call call) {
  const auto& region = Resource::from<Region>(call[0]);
  const auto offset = integerOf<uint64_t>(call[1]);
  const auto length = integerOf<uint32_t>(call[2]);
  if (!region.covers(offset, length)) throw SystemError("ibv_advise_mr", EINVAL);
  ibv_sge range{region.address() + offset, length, region.localKey()};
  const auto advice = booleanOf(call[3]) ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE : IBV_ADVISE_MR_ADVICE_PREFETCH;
  checkReturned("ibv_advise_mr", ibv_advise_mr(region.verbs()->pd, advice, 0, &range, 1));
}

}  // namespace

void exportRegions(Napi::Object exports) {
  define(exports, "postponeDeregistration", postponeDeregistration);
  define(exports, "deregisterAsync", deregisterAsync);
  define(exports, "handOut", handOut);
  define(exports, "prefetch", prefetch);
}

}  // namespace rdma
