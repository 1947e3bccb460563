#include "support/thread-pool.h"
#include "verbs/attributes.h"
#include "verbs/device.h"
#include "verbs/exports.h"

namespace rdma {
namespace {

ThreadPool& trialPool() {
  static auto* const pool = new ThreadPool(64);
  return *pool;
}

// Returns 0 or an error number. It uses objects of its own, so any thread may call it.
int tryAddress(const Handle<ibv_context>& context, ibv_ah_attr address) {
  try {
    const auto domain = own("ibv_alloc_pd", ibv_alloc_pd(context.get()), ibv_dealloc_pd);
    own("ibv_create_ah", ibv_create_ah(domain.get(), &address), ibv_destroy_ah);
    return 0;
  } catch (const SystemError& failure) {
    return failure.number;
  }
}

// Has the kernel find a RoCE peer's hardware address on another thread, since that takes a second if nobody answers.
class RouteTrial final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kRouteTrial;

  RouteTrial(Device& device, const ibv_ah_attr& address) : Resource(device.environment(), kKind) {
    // A job that is still queued must not keep a closed device open.
    auto job = [weak = std::weak_ptr(device.verbs()), address, mailbox = environment().mailbox(), id = id()] {
      const Handle<ibv_context> context = weak.lock();
      if (context) mailbox->send({id, Notice::kCallEnded, tryAddress(context, address)});
    };
    if (!trialPool().run(std::move(job))) throw SystemError("pthread_create", EAGAIN);
    dependOn(device);
  }

 private:
  void release() override {}
};

Napi::Object startRouteTrial(Call call) {
  const ibv_ah_attr address = addressVectorFrom(call[1]);
  return Resource::open<RouteTrial>(Resource::from<Device>(call[0]), address).expose();
}

}  // namespace

void exportRouteTrials(Napi::Object exports) { define(exports, "startRouteTrial", startRouteTrial); }

}  // namespace rdma
