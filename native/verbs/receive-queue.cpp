#include "verbs/receive-queue.h"

#include <endian.h>

#include "verbs/queue-pair.h"
#include "verbs/window.h"

namespace rdma {
namespace {

constexpr uint32_t kHeaderBytes = sizeof(ibv_grh);
static_assert(kHeaderBytes == (Completion::kWords - Completion::kRouteHeader) * sizeof(uint32_t));

// rxe passes on the kernel's own bit for an invalidation, which in libibverbs is about the checksums of datagrams.
constexpr unsigned kInvalidatedFlags = IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK;

constexpr auto isReceive = [](uint32_t control, uint32_t) {
  return (control & Control::kOperationMask) == Operation::kReceive;
};

}  // namespace

ReceiveQueue::ReceiveQueue(ProtectionDomain& domain, QueuePair* queuePair, const Shape& shape, bool datagram)
    : WorkQueue(domain, queuePair, shape), work_(depth_) {
  if (datagram && depth_ > 0) {
    headers_ = std::make_unique<Pages>((size_t{mask_} + 1) * kHeaderBytes);
    headerRegion_ = registerMemory(domain.verbs(), headers_->data(), headers_->length(), IBV_ACCESS_LOCAL_WRITE);
  }
  lists_.resize(size_t{depth_} * deviceSegments());
  for (size_t index = 0; index < depth_; index++) work_[index].sg_list = &lists_[index * deviceSegments()];
}

void ReceiveQueue::close() {
  WorkQueue::close();
  headerRegion_.end();
  headers_.reset();
  work_ = std::vector<ibv_recv_wr>();
  lists_ = std::vector<ibv_sge>();
}

bool ReceiveQueue::build(uint32_t sequence, const uint32_t* descriptor, ibv_recv_wr& work) {
  int hidden = 0;
  if (headers_) {
    const uint8_t* header = headers_->data() + size_t{sequence & mask_} * kHeaderBytes;
    work.sg_list[hidden++] = {reinterpret_cast<uintptr_t>(header), kHeaderBytes, headerRegion_.get()->lkey};
  }
  int count = 1;
  auto keepRange = [&](const uint32_t*, uint32_t, const ibv_sge& range) { work.sg_list[hidden] = range; };
  if (beginPlain(descriptor, 1, sequence, isReceive, keepRange) == 0) {
    Request& request = begin(sequence, descriptor);
    request.operation = Operation::kReceive;
    count = isPlain(descriptor) ? -1 : gather(sequence, request, descriptor, work.sg_list + hidden);
    if (count < 0) {
      request.status = Status::kRegionGone;
      return false;
    }
  } else if (hidden != 0) {
    // Its completion has a route header to copy.
    makeGeneral(sequence);
  }
  work.wr_id = workId(sequence);
  work.next = &work + 1;
  work.num_sge = hidden + count;
  if (work.num_sge == 0) work.num_sge = emptyCount();
  return true;
}

void ReceiveQueue::post() {
  const uint32_t count = takeStaged();
  if (count == 0) return;
  bool healthy = !queuePair_->hasFailed();
  auto finish = [work = work_.data(), base = workId(0)](const uint32_t*, uint32_t sequence,
                                                        const ibv_sge& range) mutable {
    *work->sg_list = range;
    work->wr_id = base + sequence;
    work->num_sge = 1;
    work->next = work + 1;
    work++;
  };
  // Most posts are plain throughout.
  uint32_t index = headers_ ? 0 : beginPlain(firstDescriptor(), count, posted_, isReceive, finish);
  for (; index < count; index++) healthy &= build(posted_, firstDescriptor() + index * descriptorWords_, work_[index]);
  if (healthy) {
    work_[count - 1].next = nullptr;
    ibv_recv_wr* refused = nullptr;
    const int result = ibv_post_recv(queuePair_->verbs().get(), work_.data(), &refused);
    if (refused != nullptr) refuse(static_cast<uint32_t>(refused->wr_id), result);
    healthy = result == 0 && refused == nullptr;
  }
  if (!healthy) queuePair_->fail();
}

std::vector<ibv_wc> ReceiveQueue::postShared() {
  std::vector<ibv_wc> failures;
  uint32_t count = takeStaged();
  if (count == 0) return failures;
  ibv_recv_wr* end = work_.data();
  for (const uint32_t* descriptor = firstDescriptor(); count > 0; count--, descriptor += descriptorWords_) {
    const uint32_t sequence = vacant_.back();
    vacant_.pop_back();
    const bool built = build(sequence, descriptor, *end);
    eachHeld(sequence, [](Held*& entry) { entry->countShared(1); });
    if (built) {
      end++;
    } else {
      failures.push_back(failureOf(sequence, 0));
    }
  }
  if (end == work_.data()) return failures;

  (end - 1)->next = nullptr;
  ibv_recv_wr* refused = nullptr;
  const int result = ibv_post_srq_recv(shared_, work_.data(), &refused);
  for (; refused != nullptr; refused = refused->next) {
    const auto sequence = static_cast<uint32_t>(refused->wr_id);
    refuse(sequence, result);
    failures.push_back(failureOf(sequence, 0));
  }
  return failures;
}

void ReceiveQueue::describeReceive(const ibv_wc& completion, uint32_t index, uint32_t* record) {
  uint32_t& control = record[Completion::kControl];
  record[Completion::kByteLength] = completion.byte_len;
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
    control |= Control::kImmediate;
    if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) control |= Outcome::kRemoteWrite;
    record[Completion::kArgument] = be32toh(completion.imm_data);
  } else if (!headers_ && (completion.wc_flags & kInvalidatedFlags) != 0) {
    control |= Control::kInvalidate;
    record[Completion::kArgument] = completion.invalidated_rkey;
    Window::invalidated(domain_, completion.invalidated_rkey);
  }
  if (!headers_) return;

  control |= Outcome::kDatagram | ((completion.wc_flags & IBV_WC_GRH) != 0 ? Outcome::kRouteHeader : 0);
  record[Completion::kByteLength] -= std::min(completion.byte_len, kHeaderBytes);
  record[Completion::kSenderNumber] = completion.src_qp;
  record[Completion::kSenderLid] = completion.slid;
  record[Completion::kSenderServiceLevel] = completion.sl;
  std::memcpy(record + Completion::kRouteHeader, headers_->data() + size_t{index} * kHeaderBytes, kHeaderBytes);
}

}  // namespace rdma
