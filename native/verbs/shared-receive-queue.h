#pragma once

#include <map>

#include "verbs/receive-queue.h"

namespace rdma {

class SharedReceiveQueue final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kSharedReceiveQueue;

  SharedReceiveQueue(ProtectionDomain& domain, const WorkQueue::Shape& shape, bool datagram);

  const Handle<ibv_srq>& verbs() const { return verbs_; }
  ReceiveQueue& queue() { return queue_; }
  void post();

  // A queue pair says where it reports, which is where refused receives can be reported too.
  void attach(CompletionQueue& completions);
  void detach(CompletionQueue& completions);

 private:
  void release() override;
  void report();

  ReceiveQueue queue_;
  Handle<ibv_srq> verbs_;
  std::map<CompletionQueue*, size_t> attached_;
  // Completions that have no queue to go to yet: refusals, and what a closed queue left behind.
  std::vector<ibv_wc> unreported_;
};

}  // namespace rdma
