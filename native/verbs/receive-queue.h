#pragma once

#include "verbs/work-queue.h"

namespace rdma {

// The receive side of a queue pair, or a shared receive queue.
class ReceiveQueue final : public WorkQueue {
 public:
  // A datagram queue receives each 40-byte route header into memory of its own.
  ReceiveQueue(ProtectionDomain& domain, QueuePair* queuePair, const Shape& shape, bool datagram);

  uint32_t deviceSegments() const { return segments_ + (headers_ ? 1 : 0); }
  void share(ibv_srq* shared) { shared_ = shared; }

  // Posts every staged descriptor. One that cannot be posted fails the queue pair.
  void post();
  // Posts to a shared queue, where a refusal concerns only that request. Returns the failures.
  std::vector<ibv_wc> postShared();
  void close() override;

 private:
  bool build(uint32_t sequence, const uint32_t* descriptor, ibv_recv_wr& work);
  void describeReceive(const ibv_wc& completion, uint32_t index, uint32_t* record) override;

  ibv_srq* shared_ = nullptr;
  std::unique_ptr<Pages> headers_;
  Pinning headerRegion_;
  std::vector<ibv_recv_wr> work_;
  std::vector<ibv_sge> lists_;
};

}  // namespace rdma
