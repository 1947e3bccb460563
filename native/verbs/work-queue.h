#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "support/ring.h"
#include "verbs/region.h"

namespace rdma {

class CompletionQueue;
class QueuePair;

// As a number, since the library's own statuses, and a newer driver's, are outside the enumeration.
inline uint32_t statusOf(const ibv_wc& completion) {
  uint32_t status = 0;
  std::memcpy(&status, &completion.status, sizeof status);
  return status;
}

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
    return isShared() ||
           (sequence - retired_ < posted_ - retired_ && requests_[sequence & mask_].stage == Request::Stage::kPosted);
  }
  // Fails the queue pair if it has work on `item`, which lets go of it.
  void revoke(Held& item);

  // Fills in a completion record. Returns false for a completion that nobody waits for.
  bool complete(const ibv_wc& completion, uint32_t* record);
  // The short way, for the success of the oldest request. Returns false, having done nothing, if that is not plain.
  bool completePlain(const ibv_wc& completion, uint32_t* record);
  // Completes every outstanding request as failed. The device must be done with them.
  void abandonOutstanding(CompletionQueue& completions, uint32_t queuePairNumber);
  // For a shared queue: takes back a completion that its completion queue was closed on.
  std::function<void(const ibv_wc&)> onOrphan;
  void publishHealth(uint32_t health) {
    (*ring_)[QueueHeader::kHealth] = health;
    (*ring_)[QueueHeader::kFailedStatus] = IBV_WC_SUCCESS;
  }

 protected:
  struct Request {
    // All that a plain request holds, which spares it the list of others. Null for any other.
    Held* plainRegion;
    uint32_t id;
    uint32_t byteLength;
    // The key that an invalidation names, or the error number that goes with `status`.
    uint32_t argument;
    uint8_t operation;
    // What to report if the library has to complete it.
    uint8_t status;
    uint8_t heldCount;
    // Abandoned once it has a completion of the library's making.
    enum class Stage : uint8_t { kRetired, kPosted, kAbandoned } stage;
    // Whether a request of a send queue asked for a completion.
    bool signaled = false;
  };

  // `queuePair` is null for a shared receive queue, whose requests complete in any order.
  WorkQueue(ProtectionDomain& domain, QueuePair* queuePair, const Shape& shape);

  // Empties the ring, and returns how many descriptors it had.
  uint32_t takeStaged() {
    if (!ring_) return 0;
    lastAttached_ = nullptr;
    return std::min(std::exchange((*ring_)[QueueHeader::kStaged], 0), depth_ - (posted_ - retired_));
  }

  static bool isPlain(const uint32_t* descriptor) { return (descriptor[Descriptor::kControl] & Control::kPlain) != 0; }
  const uint32_t* firstDescriptor() const { return ring_->words() + QueueHeader::kWords; }
  uint64_t workId(uint32_t sequence) const { return uint64_t{ticket_} << 32 | sequence; }
  Request& requestAt(uint32_t sequence) { return requests_[sequence & mask_]; }

  Request& begin(uint32_t sequence, const uint32_t* descriptor) {
    const auto operation = static_cast<uint8_t>(descriptor[Descriptor::kControl]);
    posted_++;
    return requestAt(sequence) = {nullptr,   descriptor[Descriptor::kId], 0, 0,
                                  operation, Status::kAbandoned,          0, Request::Stage::kPosted};
  }

  // Finds a live object and holds it for a request.
  template <typename Type>
  Type* hold(uint32_t sequence, Request& request, uint32_t ticket) {
    Held* item = domain_.held.find(ticket);
    if (item == nullptr || item->kind() != Type::kKind) return nullptr;
    item->noteHolder(slot_);
    item->hold();
    heldBy(sequence)[request.heldCount++] = item;
    return static_cast<Type*>(item);
  }

  // Visits the place of each thing that a request holds.
  template <typename Visit>
  [[gnu::always_inline]] void eachHeld(uint32_t sequence, Visit visit) {
    Request& request = requestAt(sequence);
    if (request.plainRegion != nullptr) visit(request.plainRegion);
    Held** held = heldBy(sequence);
    for (Held** const end = held + request.heldCount; held != end; held++) {
      if (*held != nullptr) visit(*held);
    }
  }

  // How many segments to give a read or receive of no bytes.
  int emptyCount() const { return domain_.context().has(Quirk::kNeedsASegment) ? 1 : 0; }

  // Checks and holds a descriptor's segments. Returns how many went into `list`, or -1 if one is not usable.
  [[gnu::always_inline]] int gather(uint32_t sequence, Request& request, const uint32_t* descriptor, ibv_sge* list) {
    const bool fills = request.operation != Operation::kSend && request.operation != Operation::kWrite;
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
      // Some providers fill it with the processor.
      if (fills && !region->isWritable()) return -1;
      list[count++] = {region->address() + offset, length, region->localKey()};
      total += length;
    }
    // Some providers use the first entry even when there is none.
    if (count == 0) *list = {};
    request.byteLength = static_cast<uint32_t>(std::min<uint64_t>(total, UINT32_MAX));
    return count;
  }

  // `begin` and `gather` for the plain descriptors from `descriptor` on, which get consecutive sequence numbers from
  // `sequence`. `finish(descriptor, sequence, range)` makes each one's work request. Returns how many it took: it stops
  // at `count`, and before one that is not plain, not usable, or that `accepts` turns down.
  template <typename Accepts, typename Finish>
  [[gnu::always_inline]] uint32_t beginPlain(const uint32_t* descriptor, uint32_t count, uint32_t sequence,
                                             Accepts accepts, Finish finish) {
    // Copies, since the compiler must assume that each store into a request changes the members.
    const uint32_t first = sequence;
    const uint32_t mask = mask_;
    Request* const requests = requests_.data();
    uint64_t ticket = UINT64_MAX;
    Region* region = nullptr;
    for (const uint32_t end = first + count; sequence != end; sequence++, descriptor += descriptorWords_) {
      const uint32_t control = descriptor[Descriptor::kControl];
      const uint32_t* segment = descriptor + Descriptor::kWords;
      const uint32_t length = segment[Segment::kLength];
      const uint32_t offset = segment[Segment::kOffset];
      if ((control & Control::kPlain) == 0 || length == 0 || !accepts(control, length)) break;
      if (segment[Segment::kRegion] != ticket) {
        ticket = segment[Segment::kRegion];
        region = findPlain(segment[Segment::kRegion]);
        if (region == nullptr) break;
      }
      if (!region->covers(offset, length)) break;
      region->hold();
      requests[sequence & mask] = {region, descriptor[Descriptor::kId],   length,
                                   0,      static_cast<uint8_t>(control), Status::kAbandoned,
                                   0,      Request::Stage::kPosted};
      finish(descriptor, sequence, ibv_sge{region->address() + offset, length, region->localKey()});
    }
    posted_ += sequence - first;
    return sequence - first;
  }

  // Sends a plain request's completion the long way.
  void makeGeneral(uint32_t sequence) {
    Request& request = requestAt(sequence);
    heldBy(sequence)[request.heldCount++] = std::exchange(request.plainRegion, nullptr);
  }

  // No JavaScript runs during a post, so one check holds for all of it.
  bool isAttached(const Region& region) {
    if (!region.isDetachable() || lastAttached_ == &region) return true;
    if (!region.isIntact()) return false;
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
  // The ids of the windows that have to hear how their binds end, by sequence number.
  std::map<uint32_t, uint64_t> binds_;

 private:
  Held** heldBy(uint32_t sequence) { return &held_[size_t{sequence & mask_} * heldStride_]; }
  void retire(uint32_t sequence, bool succeeded);
  void finishWindowWork(uint32_t sequence, bool succeeded);
  bool acknowledgesEarlier(uint32_t sequence, uint32_t status);
  bool followsFailure(uint32_t sequence) const;
  void postponeFailure(uint32_t sequence, uint32_t status, uint32_t vendorError);
  Region* findPlain(uint32_t ticket) {
    Held* item = domain_.held.find(ticket);
    if (item == nullptr || item->kind() != Kind::kRegion) return nullptr;
    auto* region = static_cast<Region*>(item);
    if (!region->isPlain() || !isAttached(*region)) return nullptr;
    region->noteHolder(slot_);
    return region;
  }

  Table& table_;
  std::optional<Ring> ring_;
  uint32_t ticket_ = 0;
  uint32_t slot_ = 0;
  const size_t heldStride_;
  std::vector<Request> requests_;
  std::vector<Held*> held_;
  const Region* lastAttached_ = nullptr;
  const bool unordered_;
  // The oldest request that the device has failed or flushed, until the library has reported it.
  std::optional<uint32_t> firstFailed_;
  // Where the device keeps no order: the completions that wait for their turn, by their sequence numbers.
  std::map<uint32_t, ibv_wc> early_;
};

[[gnu::always_inline]] inline bool WorkQueue::completePlain(const ibv_wc& completion, uint32_t* record) {
  const uint32_t sequence = retired_;
  Request& request = requestAt(sequence);
  Held* const region = request.plainRegion;
  if (static_cast<uint32_t>(completion.wr_id) != sequence || region == nullptr || isShared()) return false;
  const uint32_t operation = request.operation;
  uint32_t byteLength = request.byteLength;
  if (operation == Operation::kReceive) {
    if ((completion.wc_flags & ~IBV_WC_GRH) != 0) return false;
    byteLength = completion.byte_len;
  }
  record[Completion::kQueue] = slot_;
  record[Completion::kId] = request.id;
  record[Completion::kStatus] = IBV_WC_SUCCESS;
  record[Completion::kControl] = operation;
  record[Completion::kByteLength] = byteLength;
  record[Completion::kQueuePairNumber] = completion.qp_num;
  request.plainRegion = nullptr;
  request.stage = Request::Stage::kRetired;
  (*ring_)[QueueHeader::kRetired] = retired_ = sequence + 1;
  region->drop();
  return true;
}

}  // namespace rdma
