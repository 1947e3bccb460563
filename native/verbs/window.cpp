#include "verbs/window.h"

#include "verbs/exports.h"

namespace rdma {

Window::Window(ProtectionDomain& domain, ibv_mw_type type)
    : Held(domain, kKind),
      verbs_(own("ibv_alloc_mw", ibv_alloc_mw(domain.verbs().get(), type), ibv_dealloc_mw, domain.verbs())) {}

void Window::setBoundKey(int64_t key) {
  const auto known = domain_.windows.find(static_cast<uint32_t>(boundKey_));
  if (known != domain_.windows.end() && known->second == this) domain_.windows.erase(known);
  boundKey_ = key;
  if (key >= 0) domain_.windows[static_cast<uint32_t>(key)] = this;
}

void Window::destroy() {
  setBoundKey(-1);
  verbs_.reset();
}

int Window::bind(Resource& queuePair, ibv_qp* verbs, Resource& region, ibv_mw_bind request) {
  binding_ = true;
  previousKey_ = verbs_->rkey;
  pendingRange_ = request.bind_info;
  region_ = region.id();
  dependOn(region);
  if (verbs_->type == IBV_MW_TYPE_1) return ibv_bind_mw(verbs, verbs_.get(), &request);

  queuePair_ = queuePair.id();
  dependOn(queuePair);
  ibv_send_wr work{};
  work.wr_id = request.wr_id;
  work.opcode = IBV_WR_BIND_MW;
  work.send_flags = request.send_flags;
  work.bind_mw = {verbs_.get(), ibv_inc_rkey(previousKey_), request.bind_info};
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(verbs, &work, &refused);
  // libibverbs leaves this to the caller for type 2, and providers find the window by it.
  verbs_->rkey = work.bind_mw.rkey;
  return result == 0 && refused != nullptr ? EINVAL : result;
}

void Window::bindFinished(bool succeeded) {
  if (!std::exchange(binding_, false)) return;
  if (succeeded) {
    setBoundKey(verbs_->rkey);
    boundRange_ = pendingRange_;
    keepOnly(region_, queuePair_);
  } else {
    // An abandoned bind may have happened all the same, so the window goes on depending on both regions.
    verbs_->rkey = previousKey_;
  }
}

void Window::invalidated(ProtectionDomain& domain, uint32_t key) {
  const auto found = domain.windows.find(key);
  if (found == domain.windows.end()) return;
  Window& window = *found->second;
  window.setBoundKey(-1);
  window.invalidating_ = false;
  if (!window.binding_) window.keepOnly(0, 0);
}

void Window::keepOnly(uint64_t region, uint64_t queuePair) {
  for (Resource* parent : std::vector(parents())) {
    if (parent != &domain_ && parent->id() != region && parent->id() != queuePair) forget(*parent);
  }
}

namespace {

Napi::Object createWindow(Call call) {
  auto& domain = Resource::from<ProtectionDomain>(call[0]);
  return Resource::open<Window>(domain, integerOf<ibv_mw_type>(call[1])).exposeWithTicket();
}

Napi::Object queryWindow(Call call) {
  const auto& window = Resource::from<Window>(call[0]);
  Fields result(call.Env());
  result.set("binding", window.isBinding());
  result.set("invalidating", window.isInvalidating());
  if (window.boundKey() >= 0) result.set("key", static_cast<uint32_t>(window.boundKey()));
  result.set("address", Napi::BigInt::New(call.Env(), window.boundRange().addr));
  result.set("length", static_cast<double>(window.boundRange().length));
  return result;
}

}  // namespace

void exportWindows(Napi::Object exports) {
  define(exports, "createWindow", createWindow);
  define(exports, "queryWindow", queryWindow);
}

}  // namespace rdma
