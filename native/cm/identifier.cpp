#include "cm/identifier.h"

namespace rdma {
namespace {

// Separate pools, so that silent iWARP peers cannot hold up routes on other transports.
ThreadPool& connectPool() {
  static auto* const pool = new ThreadPool(64);
  return *pool;
}

ThreadPool& routePool() {
  static auto* const pool = new ThreadPool(4);
  return *pool;
}

bool isIwarp(const rdma_cm_id* id) { return id->verbs->device->transport_type == IBV_TRANSPORT_IWARP; }

}  // namespace

Identifier::Identifier(Environment& environment, rdma_cm_id* created)
    : Resource(environment, kKind),
      channel_(EventChannel::of(environment)),
      shared_(std::make_shared<Shared>(created)) {
  shared_->channel = channel_.verbs();
  channel_.identifiers[created] = this;
}

Identifier::Shared::~Shared() {
  // librdmacm frees its record of a membership only here.
  if (group) rdma_leave_multicast(id, reinterpret_cast<sockaddr*>(&*group));
  rdma_destroy_id(id);
}

rdma_cm_id* Identifier::boundVerbs() const {
  if (verbs()->verbs == nullptr) throw SystemError("rdma_resolve_addr", ENODEV);
  return verbs();
}

void Identifier::join(const sockaddr_storage& group) {
  sockaddr_storage address = group;
  checkErrno("rdma_join_multicast", rdma_join_multicast(boundVerbs(), reinterpret_cast<sockaddr*>(&address), nullptr));
  shared_->group = group;
}

void Identifier::attach(QueuePair& queuePair) {
  shared_->queuePair = queuePair.verbs();
  dependOn(queuePair);
}

void Identifier::keepAlive(bool alive) {
  if (std::exchange(keptAlive_, alive) != alive) channel_.countKeptAlive(alive ? 1 : -1);
}

void Identifier::observe(rdma_cm_event_type event) {
  if (event >= RDMA_CM_EVENT_CONNECT_RESPONSE && event <= RDMA_CM_EVENT_DISCONNECTED) destroyBlocks_ = false;
}

void Identifier::release() {
  keepAlive(false);
  channel_.identifiers.erase(verbs());
  shared_->cancelled = true;
  if (destroyBlocks_) connectPool().run([last = std::move(shared_)] {});
  shared_.reset();
}

void Identifier::runInBackground(ThreadPool& pool, std::function<int(rdma_cm_id*)> call) {
  // A job that is still queued must not keep a closed identifier's kernel objects.
  auto job = [weak = std::weak_ptr(shared_), call = std::move(call), mailbox = environment().mailbox(), id = id()] {
    const std::shared_ptr<Shared> shared = weak.lock();
    if (shared && !shared->cancelled && call(shared->id) != 0) mailbox->send({id, Notice::kCallFailed, errno});
  };
  if (!pool.run(std::move(job))) throw SystemError("pthread_create", EAGAIN);
}

void Identifier::resolveRoute(int timeout) {
  if (isIwarp(boundVerbs())) return checkErrno("rdma_resolve_route", rdma_resolve_route(verbs(), timeout));
  // librdmacm asks ibacm, where that runs, and waits for the answer.
  runInBackground(routePool(), [timeout](rdma_cm_id* id) { return rdma_resolve_route(id, timeout); });
}

void Identifier::connect(rdma_conn_param parameters, std::vector<uint8_t> privateData) {
  auto call = [parameters, data = std::move(privateData)](rdma_cm_id* id) mutable {
    parameters.private_data = data.data();
    return rdma_connect(id, &parameters);
  };
  if (!isIwarp(boundVerbs())) return checkErrno("rdma_connect", call(verbs()));
  // Soft-iWARP makes its TCP connection inside the call.
  destroyBlocks_ = true;
  runInBackground(connectPool(), std::move(call));
}

}  // namespace rdma
