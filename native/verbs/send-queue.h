#pragma once

#include <unordered_map>

#include "verbs/block-list.h"
#include "verbs/work-queue.h"

namespace rdma {

// Bits of ibv_qp_create_send_ops_flags that older headers lack.
constexpr uint64_t kWithFlush = 1U << 11;
constexpr uint64_t kWithAtomicWrite = 1U << 12;

class SendQueue final : public WorkQueue {
 public:
  SendQueue(ProtectionDomain& domain, QueuePair& queuePair, const Shape& shape);

  // Posts every staged descriptor. One that cannot be posted fails the queue pair.
  void post();
  void close() override;

  // What descriptors with Control::kBlocks can name.
  std::unordered_map<uint32_t, BlockList> blockLists;

 private:
  bool build(uint32_t sequence, Request& request, const uint32_t* descriptor, ibv_send_wr& work);
  uint32_t buildPlain(const uint32_t* first, uint32_t count, ibv_send_wr* work);
  void postRest(const uint32_t* descriptor, uint32_t count, ibv_send_wr* work);
  bool address(uint32_t sequence, Request& request, const uint32_t* descriptor, ibv_send_wr& work);
  unsigned flagsFor(uint32_t sequence, uint32_t control);
  bool submit(ibv_send_wr* end);
  bool postAlone(uint32_t sequence, Request& request, const uint32_t* descriptor);
  bool postBlocks(uint32_t sequence, Request& request, const uint32_t* descriptor);
  void joinSegments(ibv_send_wr& work);
  int postExtended(uint32_t sequence, const uint32_t* descriptor, unsigned flags);

  const bool overtakesReads_;
  const uint32_t signalLimit_;
  uint32_t unsignaled_ = 0;
  bool readSinceFence_ = false;
  // What the last descriptor with Control::kNewRemote gave.
  uint64_t remoteAddress_ = 0;
  uint32_t remoteKey_ = 0;
  std::vector<ibv_send_wr> work_;
  std::vector<ibv_sge> lists_;
  // The inline data of each place in `work_`, made on first use.
  std::vector<uint8_t> joined_;
};

}  // namespace rdma
