#include "verbs/completion-queue.h"

#include <sched.h>

#include <algorithm>

#include "support/clock.h"
#include "verbs/exports.h"
#include "verbs/queue-pair.h"

namespace rdma {
namespace {

constexpr uint32_t kMaxSpinBackoff = 255;

}  // namespace

CompletionQueue::CompletionQueue(Device& device, int depth, int vector, const Napi::Value& ring, uint32_t capacity,
                                 std::shared_ptr<FollowUp> followUp)
    : Resource(device.environment(), kKind),
      queues_(environment().shared<WorkQueue::Table>()),
      ring_(std::in_place, ring, CompletionHeader::kWords + Completion::kWords * capacity),
      followUp_(environment().loop().runsReactions() ? std::move(followUp) : nullptr),
      channel_(own("ibv_create_comp_channel", ibv_create_comp_channel(device.verbs().get()), ibv_destroy_comp_channel,
                   device.verbs())),
      verbs_(own("ibv_create_cq", ibv_create_cq(device.verbs().get(), depth, contextOf(id()), channel_.get(), vector),
                 ibv_destroy_cq, channel_)),
      capacity_(capacity),
      taken_(capacity),
      yields_(device.context().has(Quirk::kWorksInKernelThreads)) {
  poller_ = environment().loop().watch(channel_->fd, [this] { onReadable(); });
  dependOn(device);
}

void CompletionQueue::release() {
  poller_.reset();
  verbs_.reset();
  channel_.reset();
  (*ring_)[CompletionHeader::kCount] = 0;
  ring_.reset();
  followUp_.reset();
  for (const ibv_wc& completion : std::exchange(backlog_, {})) {
    const WorkQueue* queue = queueOf(completion);
    if (queue != nullptr && queue->isShared()) queue->onOrphan(completion);
  }
  dropStale();
  taken_ = std::vector<ibv_wc>();
}

// Takes completions from the device into `taken_`.
uint32_t CompletionQueue::take(uint32_t limit) {
  const int count = ibv_poll_cq(verbs_.get(), static_cast<int>(limit), taken_.data());
  noteFailures(taken_.data(), count);
  return std::max(count, 0);
}

// A negative count is a poll that failed.
void CompletionQueue::noteFailures(const ibv_wc* completion, int count) {
  if (count < 0) {
    for (const auto& [number, queuePair] : queuePairs) {
      if (!queuePair->hasFailed()) failing_.insert(number);
    }
  }
  for (; count > 0; count--, completion++) {
    if (statusOf(*completion) == IBV_WC_SUCCESS) continue;
    // A late flush of work that was already reported must not fail a queue pair that has been reset since.
    const WorkQueue* queue = queueOf(*completion);
    if (queue != nullptr && queue->awaits(completion->wr_id)) failing_.insert(completion->qp_num);
  }
}

void CompletionQueue::failQueuePairs() {
  for (const uint32_t number : std::exchange(failing_, {})) {
    const auto found = queuePairs.find(number);
    if (found != queuePairs.end() && !found->second->hasFailed()) found->second->fail();
  }
}

void CompletionQueue::drain() {
  // One queue's worth covers all that was there at the start, however fast more arrives.
  for (int64_t remaining = verbs_->cqe; remaining >= 0; remaining -= capacity_) {
    const uint32_t count = take(capacity_);
    backlog_.insert(backlog_.end(), taken_.begin(), taken_.begin() + count);
    if (count < capacity_) break;
  }
  if (!backlog_.empty() && std::exchange(waiting_, false)) tellLater(Notice::kWake);
}

void CompletionQueue::add(const ibv_wc& completion) {
  backlog_.push_back(completion);
  if (std::exchange(waiting_, false)) tellLater(Notice::kWake);
}

void CompletionQueue::dropStale() {
  // Otherwise closing many queue pairs would go through all the others' completions each time.
  constexpr size_t kCompletionsPerQueue = 16;
  if (unswept_.size() * kCompletionsPerQueue < backlog_.size()) return;
  auto isStale = [this](const ibv_wc& completion) { return queueOf(completion) == nullptr; };
  backlog_.erase(std::remove_if(backlog_.begin(), backlog_.end(), isStale), backlog_.end());
  for (const uint32_t ticket : std::exchange(unswept_, {})) queues_.vacate(ticket);
}

void CompletionQueue::poll() {
  if (!ring_) return;
  const uint32_t limit = std::min((*ring_)[CompletionHeader::kLimit], capacity_);
  if (!failing_.empty() || !backlog_.empty()) return pollRest(limit, 0);

  const int taken = ibv_poll_cq(verbs_.get(), static_cast<int>(limit), taken_.data());
  const ibv_wc* next = taken_.data();
  const ibv_wc* const end = next + std::max(taken, 0);
  uint32_t* record = ring_->words() + CompletionHeader::kWords;
  uint32_t count = 0;
  // The last two queues, since sends and receives often take turns.
  std::pair<uint64_t, WorkQueue*> last{UINT64_MAX, nullptr};
  auto before = last;
  for (; next != end && statusOf(*next) == IBV_WC_SUCCESS; next++) {
    if (const uint64_t ticket = next->wr_id >> 32; ticket != last.first) {
      before = std::exchange(last, ticket == before.first ? before : std::pair(ticket, queueOf(*next)));
    }
    WorkQueue* const queue = last.second;
    if (queue == nullptr || !(queue->completePlain(*next, record) || queue->complete(*next, record))) continue;
    record += Completion::kWords;
    count++;
  }
  (*ring_)[CompletionHeader::kCount] = count;
  // Nothing failed or was stale.
  if (static_cast<int>(count) == taken) return;
  noteFailures(next, taken < 0 ? taken : static_cast<int>(end - next));
  backlog_.insert(backlog_.end(), next, end);
  pollRest(limit, count);
}

// Goes on from `count` completions in the ring, with those that are failing or in the backlog.
[[gnu::noinline]] void CompletionQueue::pollRest(uint32_t limit, uint32_t count) {
  uint32_t* record = ring_->words() + CompletionHeader::kWords + size_t{count} * Completion::kWords;
  auto deliver = [&](const ibv_wc& completion) {
    WorkQueue* queue = queueOf(completion);
    if (queue == nullptr) return;
    const bool plain = statusOf(completion) == IBV_WC_SUCCESS && queue->completePlain(completion, record);
    if (!plain && !queue->complete(completion, record)) return;
    record += Completion::kWords;
    count++;
  };

  // A failed completion may be reported only once its queue pair has stopped.
  for (bool more = true; more && count < limit;) {
    if (!failing_.empty()) {
      failQueuePairs();
    } else if (!backlog_.empty()) {
      deliver(backlog_.front());
      backlog_.pop_front();
    } else {
      const uint32_t wanted = limit - count;
      const uint32_t taken = take(wanted);
      if (failing_.empty()) {
        std::for_each(taken_.begin(), taken_.begin() + taken, deliver);
        more = taken == wanted;
      } else {
        backlog_.insert(backlog_.end(), taken_.begin(), taken_.begin() + taken);
      }
    }
  }
  (*ring_)[CompletionHeader::kCount] = count;
}

bool CompletionQueue::look() {
  if (((*ring_)[CompletionHeader::kWaitFlags] & Wait::kPeek) == 0) {
    poll();
  } else {
    while (!backlog_.empty() && queueOf(backlog_.front()) == nullptr) backlog_.pop_front();
    // One is enough to know, and the rest can then skip the backlog.
    if (backlog_.empty() && take(1) == 1) backlog_.push_back(taken_[0]);
    (*ring_)[CompletionHeader::kCount] = backlog_.size() + failing_.size();
  }
  return (*ring_)[CompletionHeader::kCount] != 0;
}

// Spinning pays only while completions come quickly, so each miss doubles the number of waits that go without.
bool CompletionQueue::spin() {
  const uint32_t nanoseconds = (*ring_)[CompletionHeader::kSpinNanoseconds];
  if (nanoseconds == 0) return false;
  if (spinsToSkip_ > 0) {
    spinsToSkip_--;
    return false;
  }
  const uint64_t start = nowNanoseconds();
  bool found = false;
  uint64_t spent = 0;
  while (!found && spent < nanoseconds) {
    if (yields_) sched_yield();
    found = look();
    if (yields_ || !found) spent = nowNanoseconds() - start;
  }
  // Yielding can give a whole time slice to an unrelated thread, where a sleeper would have been woken.
  constexpr uint64_t kTimeSliceNanoseconds = 1'000'000;
  if (found && spent < nanoseconds + kTimeSliceNanoseconds) {
    spinBackoff_ /= 2;
  } else {
    spinsToSkip_ = spinBackoff_ = std::min(spinBackoff_ * 2 + 1, kMaxSpinBackoff);
  }
  return found;
}

void CompletionQueue::wait() {
  if (!ring_) return;
  waiting_ = false;
  if (look() || spin()) return;
  const uint32_t flags = (*ring_)[CompletionHeader::kWaitFlags];
  const Armed wanted = (flags & Wait::kSolicitedOnly) != 0 ? Armed::kSolicited : Armed::kAny;
  if (armed_ < wanted) {
    armed_ = wanted;
    if (ibv_req_notify_cq(verbs_.get(), wanted == Armed::kSolicited ? 1 : 0) != 0) {
      environment().mailbox()->send({id(), Notice::kDeviceEvent, IBV_EVENT_CQ_ERR});
    }
    // Arming concerns only later completions.
    if (look()) return;
  }
  waiting_ = true;
  poller_->keepAlive((flags & Wait::kKeepAlive) != 0);
}

void CompletionQueue::rest() {
  waiting_ = false;
  if (poller_) poller_->keepAlive(false);
}

void CompletionQueue::onReadable() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) {
    // Destroying the queue waits until every event is acknowledged, so this comes before any JavaScript.
    ibv_ack_cq_events(queue, 1);
    armed_ = Armed::kNo;
    if (waiting_) {
      rest();
      if (!followUp_) return tell(Notice::kWake, 1);
      // A copy, since the listener may close this queue.
      std::shared_ptr(followUp_)->after([this] { tell(Notice::kWake, 1); });
    }
  } else if (errno != EAGAIN && errno != EINTR) {
    poller_->stop();
    tell(Notice::kDeviceEvent, IBV_EVENT_CQ_ERR);
  }
}

namespace {

// Takes a device, a depth, a ring, the ring's capacity, a follow-up and a completion vector.
Napi::Object createCompletionQueue(Call call) {
  auto followUp = std::make_shared<FollowUp>(call[4].As<Napi::Object>());
  if (integerOf(call[3]) == 0) throw SystemError("sizing a queue", EINVAL);
  auto& device = Resource::from<Device>(call[0]);
  auto& queue = Resource::open<CompletionQueue>(device, integerOf<int>(call[1]), integerOf<int>(call[5]), call[2],
                                                integerOf(call[3]), std::move(followUp));
  Fields handle(queue.expose());
  handle.set("poll", queue.bind<CompletionQueue, &CompletionQueue::poll>(&queue));
  handle.set("wait", queue.bind<CompletionQueue, &CompletionQueue::wait>(&queue));
  handle.set("rest", queue.bind<CompletionQueue, &CompletionQueue::rest>(&queue));
  return handle;
}

void resizeCompletionQueue(Call call) {
  auto& queue = Resource::from<CompletionQueue>(call[0]);
  queue.drain();
  checkReturned("ibv_resize_cq", ibv_resize_cq(queue.verbs().get(), integerOf<int>(call[1])));
}

}  // namespace

void exportCompletionQueues(Napi::Object exports) {
  define(exports, "createCompletionQueue", createCompletionQueue);
  define(exports, "resizeCompletionQueue", resizeCompletionQueue);
}

}  // namespace rdma
