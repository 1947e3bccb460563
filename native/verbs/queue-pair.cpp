#include "verbs/queue-pair.h"

#include <algorithm>
#include <thread>

#include "support/clock.h"
#include "verbs/attributes.h"
#include "verbs/exports.h"

namespace rdma {

ibv_qp* createVerbsQueuePair(ibv_pd* domain, ibv_qp_init_attr& attributes, uint64_t extendedOperations) {
  // Some providers refuse sizes without setting it.
  errno = EINVAL;
  if (extendedOperations == 0) return ibv_create_qp(domain, &attributes);
  ibv_qp_init_attr_ex extended{};
  extended.qp_context = attributes.qp_context;
  extended.send_cq = attributes.send_cq;
  extended.recv_cq = attributes.recv_cq;
  extended.srq = attributes.srq;
  extended.cap = attributes.cap;
  extended.qp_type = attributes.qp_type;
  extended.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  extended.pd = domain;
  extended.send_ops_flags = extendedOperations;
  return ibv_create_qp_ex(domain->context, &extended);
}

QueuePair::Options::Options(const Napi::Object& object)
    : type(integerOf<ibv_qp_type>(object.Get("type"))),
      extendedOperations(integerOf(object.Get("extendedOperations"))),
      maxInlineBytes(integerOf(object.Get("maxInlineBytes"))),
      sends(object.Get("sends")),
      receives(object.Get("receives")) {}

QueuePair::QueuePair(ProtectionDomain& domain, CompletionQueue& completions, SharedReceiveQueue* shared,
                     const Options& options)
    : Resource(domain.environment(), kKind),
      context_(domain.context()),
      completions_(completions),
      shared_(shared),
      type_(options.type),
      iwarp_(domain.isIwarp()),
      extendedOperations_(options.extendedOperations),
      sends_(domain, *this, options.sends),
      receives_(domain, this, options.receives, isDatagram()),
      maxInlineBytes_(options.maxInlineBytes) {
  const Handle<ibv_srq> sharedVerbs = shared != nullptr ? shared->verbs() : nullptr;
  ibv_qp_init_attr attributes{};
  attributes.qp_context = contextOf(id());
  attributes.send_cq = attributes.recv_cq = completions.verbs().get();
  attributes.srq = sharedVerbs.get();
  attributes.qp_type = type_;
  attributes.cap = {options.sends.depth, options.receives.depth, options.sends.segments, receives_.deviceSegments(),
                    maxInlineBytes_};
  verbs_ = own("ibv_create_qp", createVerbsQueuePair(domain.verbs().get(), attributes, extendedOperations_),
               ibv_destroy_qp, domain.verbs(), completions.verbs(), sharedVerbs);

  dependOn(domain);
  dependOn(completions);
  if (shared != nullptr) dependOn(*shared);
}

Napi::Object QueuePair::start() {
  completions_.queuePairs[verbs_->qp_num] = this;
  if (shared_ != nullptr) shared_->attach(completions_);
  Fields handle(expose());
  handle.set("number", verbs_->qp_num);
  handle.set("sendSlot", sends_.open());
  handle.set("receiveSlot", receives_.open());
  handle.set("postSends", bind<SendQueue, &SendQueue::post>(&sends_));
  handle.set("postReceives", bind<ReceiveQueue, &ReceiveQueue::post>(&receives_));
  return handle;
}

bool QueuePair::enter(ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return ibv_modify_qp(verbs_.get(), &attributes, IBV_QP_STATE) == 0;
}

// On most drivers this fails only when there is nothing to stop: in the reset state, or with the device gone.
bool QueuePair::enterError() {
  constexpr uint64_t kLimitNanoseconds = 2'000'000'000;
  const uint64_t deadline = nowNanoseconds() + kLimitNanoseconds;
  const bool mayBeRefused = context_.has(Quirk::kRefusesToStop) && !(sends_.isIdle() && receives_.isIdle());
  while (!enter(IBV_QPS_ERR)) {
    if (!mayBeRefused || nowNanoseconds() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void QueuePair::setHealth(uint32_t health) {
  failed_ = health != Health::kGood;
  sends_.publishHealth(health);
  receives_.publishHealth(health);
}

void QueuePair::stop(bool reset) {
  const bool stopped = !failed_ && enterError();
  // A receive that it has taken from a shared queue is flushed in the device's own time, and a reset would lose it.
  if (stopped && shared_ != nullptr && !iwarp_) context_.awaitLastReceive(id());
  completions_.drain();
  // A device flushes late, or never; only a reset says that it is done with the memory. On iWARP the error state
  // cannot be left, and entering it ends the connection and flushes at once.
  if (reset && !iwarp_) {
    enter(IBV_QPS_RESET);
    completions_.drain();
  }
}

void QueuePair::fail(uint32_t health) {
  if (!failed_) {
    stop(!sends_.isIdle() || !receives_.isIdle());
    setHealth(health);
    tellLater(Notice::kFailed);
  }
  sends_.abandonOutstanding(completions_, verbs_->qp_num);
  receives_.abandonOutstanding(completions_, verbs_->qp_num);
}

void QueuePair::modify(ibv_qp_attr attributes, int mask) {
  const bool changesState = (mask & IBV_QP_STATE) != 0;
  if (changesState && attributes.qp_state == IBV_QPS_ERR) return fail();
  const bool resets = changesState && attributes.qp_state == IBV_QPS_RESET;
  if (resets) fail();
  checkReturned("ibv_modify_qp", ibv_modify_qp(verbs_.get(), &attributes, mask));
  if (resets) {
    completions_.drain();
    completions_.pardon(verbs_->qp_num);
    context_.forgetLastReceive(id());
    setHealth(Health::kGood);
  }
}

void QueuePair::join(const ibv_gid& gid, uint16_t lid) {
  checkReturned("ibv_attach_mcast", ibv_attach_mcast(verbs_.get(), &gid, lid));
  groups_.emplace_back(gid, lid);
}

void QueuePair::leave(const ibv_gid& gid, uint16_t lid) {
  auto isSame = [&](const auto& group) {
    return std::memcmp(&group.first, &gid, sizeof gid) == 0 && group.second == lid;
  };
  const auto found = std::find_if(groups_.begin(), groups_.end(), isSame);
  if (found == groups_.end()) return;
  groups_.erase(found);
  // The kernel does not count attachments.
  if (std::none_of(groups_.begin(), groups_.end(), isSame)) ibv_detach_mcast(verbs_.get(), &gid, lid);
}

void QueuePair::release() {
  for (const auto& [gid, lid] : groups_) ibv_detach_mcast(verbs_.get(), &gid, lid);
  // Destroying alone is not enough: a connecting thread may hold the verbs object for a while yet, and rxe can take
  // 50 s to destroy a queue pair that has packets queued.
  stop(true);
  const uint32_t number = verbs_->qp_num;
  completions_.queuePairs.erase(number);
  verbs_.reset();
  sends_.close();
  receives_.close();
  completions_.drain();
  completions_.dropStale();
  if (shared_ != nullptr) shared_->detach(completions_);
  completions_.pardon(number);
  context_.forgetLastReceive(id());
}

namespace {

// Takes a domain, a completion queue, a shared receive queue or undefined, and options.
Napi::Object createQueuePair(Call call) {
  const QueuePair::Options options(call[3].As<Napi::Object>());
  auto& domain = Resource::from<ProtectionDomain>(call[0]);
  auto& completions = Resource::from<CompletionQueue>(call[1]);
  auto* shared = call[2].IsUndefined() ? nullptr : &Resource::from<SharedReceiveQueue>(call[2]);
  return Resource::open<QueuePair>(domain, completions, shared, options).start();
}

void modifyQueuePair(Call call) {
  const ibv_qp_attr attributes = queuePairAttributesFrom(call[1]);
  Resource::from<QueuePair>(call[0]).modify(attributes, integerOf<int>(call[2]));
}

Napi::Object queryQueuePair(Call call) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr creation{};
  ibv_qp* verbs = Resource::from<QueuePair>(call[0]).verbs().get();
  checkReturned("ibv_query_qp", ibv_query_qp(verbs, &attributes, integerOf<int>(call[1]), &creation));
  return toObject(call.Env(), attributes);
}

void attachMulticast(Call call) {
  Resource::from<QueuePair>(call[0]).join(gidFrom(call[1]), integerOf<uint16_t>(call[2]));
}

void detachMulticast(Call call) {
  Resource::from<QueuePair>(call[0]).leave(gidFrom(call[1]), integerOf<uint16_t>(call[2]));
}

}  // namespace

void exportQueuePairs(Napi::Object exports) {
  define(exports, "createQueuePair", createQueuePair);
  define(exports, "modifyQueuePair", modifyQueuePair);
  define(exports, "queryQueuePair", queryQueuePair);
  define(exports, "attachMulticast", attachMulticast);
  define(exports, "detachMulticast", detachMulticast);
}

}  // namespace rdma
