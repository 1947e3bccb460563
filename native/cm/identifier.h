#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "cm/event-channel.h"
#include "support/resource.h"
#include "support/thread-pool.h"
#include "verbs/queue-pair.h"

namespace rdma {

// An rdma_cm identifier. It never has a queue pair in librdmacm's eyes: the library moves its own through their
// states, so any protection domain of the device will do, whichever context it came from.
class Identifier final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kIdentifier;

  // Takes over `created`.
  Identifier(Environment& environment, rdma_cm_id* created);

  rdma_cm_id* verbs() const { return shared_->id; }
  // Throws unless the identifier has a device: librdmacm would dereference a null pointer.
  rdma_cm_id* boundVerbs() const;

  void attach(QueuePair& queuePair);
  void keepAlive(bool alive);
  void observe(rdma_cm_event_type event);

  void join(const sockaddr_storage& group);
  void resolveRoute(int timeout);
  void connect(rdma_conn_param parameters, std::vector<uint8_t> privateData);

 private:
  // What a background thread may be left with.
  struct Shared {
    explicit Shared(rdma_cm_id* id) : id(id) {}
    ~Shared();
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;

    rdma_cm_id* const id;
    Handle<rdma_event_channel> channel;
    Handle<ibv_qp> queuePair;
    std::optional<sockaddr_storage> group;
    std::atomic<bool> cancelled = false;
  };

  void release() override;
  void runInBackground(ThreadPool& pool, std::function<int(rdma_cm_id*)> call);

  EventChannel& channel_;
  std::shared_ptr<Shared> shared_;
  bool keptAlive_ = false;
  // On iWARP, destroying the identifier or its queue pair waits for a connect that is under way.
  bool destroyBlocks_ = false;
};

void exportIdentifiers(Napi::Object exports);

}  // namespace rdma
