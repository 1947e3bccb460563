#pragma once

#include <utility>

#include "verbs/completion-queue.h"
#include "verbs/send-queue.h"
#include "verbs/shared-receive-queue.h"

namespace rdma {

// Creates the verbs object; `extendedOperations` has kWithFlush and kWithAtomicWrite bits.
ibv_qp* createVerbsQueuePair(ibv_pd* domain, ibv_qp_init_attr& attributes, uint64_t extendedOperations);

class QueuePair final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kQueuePair;

  struct Options {
    explicit Options(const Napi::Object& object);

    ibv_qp_type type;
    uint32_t extendedOperations;
    uint32_t maxInlineBytes;
    WorkQueue::Shape sends;
    WorkQueue::Shape receives;
  };

  QueuePair(ProtectionDomain& domain, CompletionQueue& completions, SharedReceiveQueue* shared, const Options& options);

  // Makes the queues reachable, and returns the handle.
  Napi::Object start();

  const Handle<ibv_qp>& verbs() const { return verbs_; }
  CompletionQueue& completions() const { return completions_; }
  SendQueue& sends() { return sends_; }
  bool isDatagram() const { return type_ == IBV_QPT_UD; }
  uint32_t maxInlineBytes() const { return maxInlineBytes_; }
  uint64_t extendedOperations() const { return extendedOperations_; }
  bool hasFailed() const { return failed_; }

  // Stops the device's work on this queue pair, and then completes whatever is outstanding.
  void fail(uint32_t health = Health::kFailed);
  void modify(ibv_qp_attr attributes, int mask);
  void join(const ibv_gid& gid, uint16_t lid);
  void leave(const ibv_gid& gid, uint16_t lid);

 private:
  void release() override;
  bool enter(ibv_qp_state state);
  bool enterError();
  void stop(bool reset);
  void setHealth(uint32_t health);

  Context& context_;
  CompletionQueue& completions_;
  SharedReceiveQueue* const shared_;
  const ibv_qp_type type_;
  const bool iwarp_;
  const uint64_t extendedOperations_;
  SendQueue sends_;
  ReceiveQueue receives_;
  Handle<ibv_qp> verbs_;
  uint32_t maxInlineBytes_;
  bool failed_ = false;
  std::vector<std::pair<ibv_gid, uint16_t>> groups_;
};

}  // namespace rdma
