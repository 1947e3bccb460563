#include "verbs/work-queue.h"

#include <algorithm>

#include "verbs/completion-queue.h"
#include "verbs/queue-pair.h"
#include "verbs/window.h"

namespace rdma {
namespace {

constexpr uint32_t kMaxDepth = 1U << 22;
constexpr uint32_t kMaxSegments = 128;

uint32_t maskFor(uint32_t depth) {
  uint32_t capacity = 1;
  while (capacity < depth) capacity *= 2;
  return capacity - 1;
}

bool isRefusalByPeer(uint32_t status) {
  return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR ||
         status == IBV_WC_RNR_RETRY_EXC_ERR;
}

}  // namespace

WorkQueue::Shape::Shape(const Napi::Value& object)
    : ring(object.As<Napi::Object>().Get("ring")),
      depth(integerOf(object.As<Napi::Object>().Get("depth"))),
      segments(integerOf(object.As<Napi::Object>().Get("segments"))) {
  if (depth > kMaxDepth || segments == 0 || segments > kMaxSegments) throw SystemError("sizing a queue", EINVAL);
}

WorkQueue::WorkQueue(ProtectionDomain& domain, QueuePair* queuePair, const Shape& shape)
    : domain_(domain),
      queuePair_(queuePair),
      depth_(shape.depth),
      segments_(shape.segments),
      descriptorWords_(Descriptor::kWords + Segment::kWords * segments_),
      mask_(maskFor(depth_)),
      table_(domain.environment().shared<Table>()),
      ring_(std::in_place, shape.ring, QueueHeader::kWords + descriptorWords_ * depth_),
      heldStride_(segments_ + 1),
      requests_(mask_ + 1),
      held_(requests_.size() * heldStride_),
      unordered_(domain.context().has(Quirk::kKeepsNoOrder)) {
  for (uint32_t sequence = depth_; isShared() && sequence > 0; sequence--) vacant_.push_back(sequence - 1);
}

uint32_t WorkQueue::open() {
  ticket_ = table_.add(this);
  return slot_ = Table::slotOf(ticket_);
}

void WorkQueue::close() {
  if (table_.find(ticket_) == this) {
    table_.clear(ticket_);
    if (isShared()) {
      table_.vacate(ticket_);
    } else {
      queuePair_->completions().keepUntilSwept(ticket_);
    }
  }
  for (uint32_t index = 0; index <= mask_; index++) {
    if (requests_[index].stage != Request::Stage::kRetired) retire(index, false);
  }
  ring_.reset();
  requests_ = std::vector<Request>();
  held_ = std::vector<Held*>();
}

void WorkQueue::revoke(Held& item) {
  // A shared queue is closed before anything that it holds.
  if (isShared()) return;
  bool found = false;
  for (uint32_t sequence = retired_; !found && sequence != posted_; sequence++) {
    eachHeld(sequence, [&](Held*& entry) { found |= entry == &item; });
  }
  if (found) queuePair_->fail(Health::kRevoked);
}

void WorkQueue::finishWindowWork(uint32_t sequence, bool succeeded) {
  const Request& request = requestAt(sequence);
  if (request.operation == Operation::kInvalidate) {
    if (succeeded) Window::invalidated(domain_, request.argument);
  } else if (const auto bind = binds_.extract(sequence)) {
    if (const auto window = domain_.environment().find(bind.mapped()))
      static_cast<Window&>(*window).bindFinished(succeeded);
  }
}

[[gnu::always_inline]] inline void WorkQueue::retire(uint32_t sequence, bool succeeded) {
  Request& request = requestAt(sequence);
  if (request.operation == Operation::kBind || request.operation == Operation::kInvalidate) {
    finishWindowWork(sequence, succeeded);
  }
  request.stage = Request::Stage::kRetired;
  eachHeld(sequence, [this](Held*& entry) {
    if (isShared()) entry->countShared(-1);
    std::exchange(entry, nullptr)->drop();
  });
  retired_++;
}

// Whether a failure shows that the requests before it succeeded. Only a peer's refusal does, since on InfiniBand and
// RoCE it acknowledges all earlier packets. Any other failure can overtake requests that were never carried out.
bool WorkQueue::acknowledgesEarlier(uint32_t sequence, uint32_t status) {
  if (!isRefusalByPeer(status) || domain_.isIwarp() || followsFailure(sequence)) return false;
  for (uint32_t earlier = retired_; earlier != sequence; earlier++) {
    const Request& request = requestAt(earlier);
    // An acknowledgement brings no data for a read or an atomic, and a signaled request would have had its completion.
    const bool onlyGivesBytes = request.operation == Operation::kWrite || request.operation == Operation::kSend;
    if (!onlyGivesBytes || request.signaled) return false;
  }
  return true;
}

// Whether the device has failed this request or an earlier one.
bool WorkQueue::followsFailure(uint32_t sequence) const {
  return firstFailed_ && *firstFailed_ - retired_ <= sequence - retired_;
}

// Keeps a failure for the request's turn among the abandoned.
void WorkQueue::postponeFailure(uint32_t sequence, uint32_t status, uint32_t vendorError) {
  if (!followsFailure(sequence)) firstFailed_ = sequence;
  Request& request = requestAt(sequence);
  if (status == IBV_WC_WR_FLUSH_ERR || request.status != Status::kAbandoned) return;
  request.status = static_cast<uint8_t>(status);
  request.argument = vendorError;
  // The requests that are flushed before its turn give it as their cause.
  Ring& ring = *ring_;
  if (ring[QueueHeader::kHealth] == Health::kGood || ring[QueueHeader::kFailedStatus] != IBV_WC_SUCCESS) return;
  ring[QueueHeader::kFailedStatus] = status;
  ring[QueueHeader::kFailedOperation] = request.operation;
  ring[QueueHeader::kFailedVendorError] = vendorError;
}

bool WorkQueue::complete(const ibv_wc& completion, uint32_t* record) {
  const auto sequence = static_cast<uint32_t>(completion.wr_id);
  uint32_t status = statusOf(completion);
  uint32_t vendorError = completion.vendor_err;
  Request& request = requestAt(sequence);

  if (isShared()) {
    if (sequence >= depth_ || request.stage == Request::Stage::kRetired) return false;
    vacant_.push_back(sequence);
  } else {
    if (sequence - retired_ >= posted_ - retired_) return false;
    if (status == IBV_WC_SUCCESS) {
      if (followsFailure(sequence)) return false;
    } else if (status == Status::kAbandoned && request.status != Status::kAbandoned) {
      status = request.status;
      vendorError = request.argument;
    } else if (status == IBV_WC_WR_FLUSH_ERR || (sequence != retired_ && !acknowledgesEarlier(sequence, status))) {
      // Drivers flush unreliably, so the library reports every abandoned request itself, in order.
      postponeFailure(sequence, status, vendorError);
      return false;
    }
    if (unordered_ && sequence != retired_) {
      if (request.stage == Request::Stage::kPosted) early_.emplace(sequence, completion);
      return false;
    }
    if (firstFailed_ == sequence) firstFailed_.reset();
    // By now the completion is known to vouch for the requests before it.
    while (retired_ != sequence) retire(retired_, true);
  }

  record[Completion::kQueue] = slot_;
  record[Completion::kId] = request.id;
  record[Completion::kStatus] = status;
  record[Completion::kControl] = request.operation;
  record[Completion::kByteLength] = request.byteLength;
  record[Completion::kQueuePairNumber] = completion.qp_num;
  if (status != IBV_WC_SUCCESS) {
    // No other field of a failed completion is defined.
    record[Completion::kArgument] = vendorError;
  } else if (request.operation == Operation::kReceive) {
    describeReceive(completion, sequence & mask_, record);
  }
  retire(sequence, status == IBV_WC_SUCCESS);
  (*ring_)[QueueHeader::kRetired] = retired_;
  if (early_.empty()) return true;
  if (const auto next = early_.extract(retired_)) queuePair_->completions().add(next.mapped());
  return true;
}

ibv_wc WorkQueue::failureOf(uint32_t sequence, uint32_t queuePairNumber) {
  const Request& request = requestAt(sequence);
  const uint32_t status = request.status;
  ibv_wc completion{};
  completion.wr_id = workId(sequence);
  std::memcpy(&completion.status, &status, sizeof status);
  completion.vendor_err = status == Status::kRefused ? request.argument : 0;
  completion.qp_num = queuePairNumber;
  return completion;
}

void WorkQueue::abandonOutstanding(CompletionQueue& completions, uint32_t queuePairNumber) {
  early_.clear();
  uint32_t first = posted_;
  while (first != retired_ && requestAt(first - 1).stage == Request::Stage::kPosted) first--;
  for (uint32_t sequence = first; sequence != posted_; sequence++) {
    requestAt(sequence).stage = Request::Stage::kAbandoned;
    completions.add(failureOf(sequence, queuePairNumber));
  }
  // Letting go now spares all that is closed later a search.
  for (uint32_t sequence = first; sequence != posted_; sequence++) {
    eachHeld(sequence, [](Held*& entry) { std::exchange(entry, nullptr)->drop(); });
  }
}

}  // namespace rdma
