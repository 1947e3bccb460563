#include "verbs/shared-receive-queue.h"

#include "verbs/completion-queue.h"
#include "verbs/exports.h"

namespace rdma {

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, const WorkQueue::Shape& shape, bool datagram)
    : Resource(domain.environment(), kKind), queue_(domain, nullptr, shape, datagram) {
  ibv_srq_init_attr attributes{contextOf(id()), {shape.depth, queue_.deviceSegments(), 0}};
  verbs_ = own("ibv_create_srq", ibv_create_srq(domain.verbs().get(), &attributes), ibv_destroy_srq, domain.verbs());
  queue_.share(verbs_.get());
  queue_.onOrphan = [this](const ibv_wc& completion) {
    unreported_.push_back(completion);
    report();
  };
  dependOn(domain);
}

void SharedReceiveQueue::post() {
  for (const ibv_wc& failure : queue_.postShared()) unreported_.push_back(failure);
  report();
}

void SharedReceiveQueue::attach(CompletionQueue& completions) {
  attached_[&completions]++;
  report();
}

void SharedReceiveQueue::detach(CompletionQueue& completions) {
  if (--attached_[&completions] == 0) attached_.erase(&completions);
}

void SharedReceiveQueue::report() {
  if (unreported_.empty() || attached_.empty()) return;
  for (const ibv_wc& failure : std::exchange(unreported_, {})) attached_.begin()->first->add(failure);
}

void SharedReceiveQueue::release() {
  verbs_.reset();
  queue_.close();
}

namespace {

Napi::Object createSharedReceiveQueue(Call call) {
  const WorkQueue::Shape shape(call[1]);
  auto& domain = Resource::from<ProtectionDomain>(call[0]);
  auto& shared = Resource::open<SharedReceiveQueue>(domain, shape, booleanOf(call[2]));
  Fields handle(shared.expose());
  handle.set("slot", shared.queue().open());
  handle.set("post", shared.bind<SharedReceiveQueue, &SharedReceiveQueue::post>(&shared));
  return handle;
}

void setLowWaterMark(Call call) {
  ibv_srq_attr attributes{0, 0, integerOf(call[1])};
  ibv_srq* shared = Resource::from<SharedReceiveQueue>(call[0]).verbs().get();
  checkReturned("ibv_modify_srq", ibv_modify_srq(shared, &attributes, IBV_SRQ_LIMIT));
}

}  // namespace

void exportSharedReceiveQueues(Napi::Object exports) {
  define(exports, "createSharedReceiveQueue", createSharedReceiveQueue);
  define(exports, "setLowWaterMark", setLowWaterMark);
}

}  // namespace rdma
