#pragma once

#include <optional>
#include <vector>

#include "support/ring.h"
#include "verbs/region.h"

namespace rdma {

class CompletionQueue;
class QueuePair;

// Descriptors come in through a ring; this keeps what each posted request holds until its completion is polled.
// A request's wr_id is the queue's ticket and the request's sequence number.
class WorkQueue {
 public:
  using Table = SlotTable<WorkQueue>;

  struct Shape {
    explicit Shape(const Napi::Value& object);

    Napi::Value ring;
    uint32_t depth;
    uint32_t segments;
  };

  virtual ~WorkQueue() = default;
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  // Makes the queue reachable from completions and closing regions, and returns its slot.
  uint32_t open();
  // The device must be done with the queue.
  virtual void close();

  bool isShared() const { return queuePair_ == nullptr; }
  bool isIdle() const { return posted_ == retired_; }
  // Whether the device still owes this request a completion.
  bool awaits(uint64_t workId) const {
    const auto sequence = static_cast<uint32_t>(workId);
    return isShared() || (sequence - retired_ < posted_ - retired_ && !requests_[sequence & mask_].abandoned);
  }
  bool holds(const Held& item) const;
  // Stops the queue pair if it has work on `item`, and lets go of it.
  void revoke(Held& item);

  // Fills in a completion record. Returns false for a completion that nobody waits for.
  bool complete(const ibv_wc& completion, uint32_t* record);
  // Completes every outstanding request as failed. The device must be done with them.
  void abandonOutstanding(CompletionQueue& completions, uint32_t queuePairNumber);
  void publishHealth(uint32_t health) { (*ring_)[QueueHeader::kHealth] = health; }

 protected:
  struct Request {
    uint32_t id;
    uint32_t byteLength;
    // The key that an invalidation names, or the error number of a refusal.
    uint32_t argument;
    uint8_t operation;
    // What to report if the library has to complete it.
    uint8_t status;
    uint8_t heldCount;
    bool outstanding;
    // Whether it already has a completion of the library's making.
    bool abandoned;
  };

  // `queuePair` is null for a shared receive queue, whose requests complete in any order.
  WorkQueue(ProtectionDomain& domain, QueuePair* queuePair, const Shape& shape);

  // Empties the ring, and returns how many descriptors it had.
  uint32_t takeStaged() {
    if (!ring_) return 0;
    lastAttached_ = nullptr;
    return std::min(std::exchange((*ring_)[QueueHeader::kStaged], 0), depth_ - (posted_ - retired_));
  }

  const uint32_t* firstDescriptor() const { return ring_->words() + QueueHeader::kWords; }
  uint64_t workId(uint32_t sequence) const { return uint64_t{ticket_} << 32 | sequence; }
  Request& requestAt(uint32_t sequence) { return requests_[sequence & mask_]; }

  Request& begin(uint32_t sequence, const uint32_t* descriptor) {
    const auto operation = static_cast<uint8_t>(descriptor[Descriptor::kControl]);
    posted_++;
    return requestAt(sequence) = {descriptor[Descriptor::kId], 0, 0, operation, Status::kAbandoned, 0, true, false};
  }

  // Finds a live object and holds it for a request.
  template <typename Type>
  Type* hold(uint32_t sequence, Request& request, uint32_t ticket) {
    Held* item = domain_.held.find(ticket);
    if (item == nullptr || item->kind() != Type::kKind) return nullptr;
    item->hold();
    heldBy(sequence)[request.heldCount++] = item;
    return static_cast<Type*>(item);
  }

  // Checks and holds a descriptor's segments. Returns how many went into `list`, or -1 if one is not usable.
  [[gnu::always_inline]] int gather(uint32_t sequence, Request& request, const uint32_t* descriptor, ibv_sge* list) {
    const uint32_t control = descriptor[Descriptor::kControl];
    uint32_t remaining = control >> Control::kSegmentShift;
    if (remaining > segments_) return -1;
    int count = 0;
    uint64_t total = 0;
    for (const uint32_t* segment = descriptor + Descriptor::kWords; remaining > 0;
         remaining--, segment += Segment::kWords) {
      const uint32_t length = segment[Segment::kLength];
      // Some devices read a length of 0 as 2 GiB.
      if (length == 0) continue;
      const Region* region = hold<Region>(sequence, request, segment[Segment::kRegion]);
      const uint64_t offset = readSize(segment + Segment::kOffset);
      if (region == nullptr || !region->covers(offset, length) || !isAttached(*region)) return -1;
      if ((control & Control::kInline) != 0 && !region->isHostMemory()) return -1;
      list[count++] = {region->address() + offset, length, region->localKey()};
      total += length;
    }
    request.byteLength = static_cast<uint32_t>(std::min<uint64_t>(total, UINT32_MAX));
    return count;
  }

  // No JavaScript runs during a post, so one check holds for all of it.
  bool isAttached(const Region& region) {
    if (!region.isDetachable() || lastAttached_ == &region) return true;
    if (region.isDetached()) return false;
    lastAttached_ = &region;
    return true;
  }

  void refuse(uint32_t sequence, int error) {
    requestAt(sequence).status = Status::kRefused;
    requestAt(sequence).argument = error == 0 ? EINVAL : std::abs(error);
  }

  // The completion of a request that the device will not complete.
  ibv_wc failureOf(uint32_t sequence, uint32_t queuePairNumber);

  virtual void describeReceive(const ibv_wc& /*completion*/, uint32_t /*index*/, uint32_t* /*record*/) {}

  ProtectionDomain& domain_;
  QueuePair* const queuePair_;
  const uint32_t depth_;
  const uint32_t segments_;
  const size_t descriptorWords_;
  const uint32_t mask_;
  uint32_t posted_ = 0;
  uint32_t retired_ = 0;
  // For a shared queue, the sequence numbers not in use.
  std::vector<uint32_t> vacant_;

 private:
  Held** heldBy(uint32_t sequence) { return &held_[size_t{sequence & mask_} * heldStride_]; }
  void retire(uint32_t sequence, bool succeeded);
  void finishWindowWork(uint32_t sequence, bool succeeded);

  Table& table_;
  std::optional<Ring> ring_;
  uint32_t ticket_ = 0;
  const size_t heldStride_;
  std::vector<Request> requests_;
  std::vector<Held*> held_;
  const Region* lastAttached_ = nullptr;
};

}  // namespace rdma
