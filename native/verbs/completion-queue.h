#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <unordered_map>

#include "support/follow-up.h"
#include "verbs/work-queue.h"

namespace rdma {

class CompletionQueue final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kCompletionQueue;

  // `capacity` is how many completions the ring holds.
  CompletionQueue(Device& device, int depth, int vector, const Napi::Value& ring, uint32_t capacity,
                  std::shared_ptr<FollowUp> followUp);

  const Handle<ibv_cq>& verbs() const { return verbs_; }

  // Moves completions into the ring.
  void poll();
  // Polls, for a short while if need be. If there is nothing, the listener is woken when there is.
  void wait();
  // Nobody waits any more.
  void rest();

  // Empties the device's queue into the backlog, which frees its room and saves what a reset would erase.
  void drain();
  // Adds a completion of the library's making.
  void add(const ibv_wc& completion);
  // Takes over a closed queue's ticket, which must not be given out again while the backlog can still name it.
  void keepUntilSwept(uint32_t ticket) { unswept_.push_back(ticket); }
  // Removes from the backlog what it has for closed queues, once that is worth it.
  void dropStale();
  // Forgets failures seen under a queue pair number that is about to be used afresh.
  void pardon(uint32_t number) { failing_.erase(number); }

  std::unordered_map<uint32_t, QueuePair*> queuePairs;

 private:
  void release() override;
  void onReadable();
  uint32_t take(uint32_t limit);
  void noteFailures(const ibv_wc* completion, int count);
  void pollRest(uint32_t limit, uint32_t count);
  void failQueuePairs();
  bool look();
  bool spin();
  WorkQueue* queueOf(const ibv_wc& completion) const { return queues_.find(completion.wr_id >> 32); }

  WorkQueue::Table& queues_;
  std::optional<Ring> ring_;
  // Null where the event loop cannot offer one.
  std::shared_ptr<FollowUp> followUp_;
  Handle<ibv_comp_channel> channel_;
  Handle<ibv_cq> verbs_;
  std::unique_ptr<Poller> poller_;
  const uint32_t capacity_;
  std::vector<ibv_wc> taken_;
  const bool yields_;
  // Completions that come before any still in the device's queue.
  std::deque<ibv_wc> backlog_;
  std::vector<uint32_t> unswept_;
  // The numbers of queue pairs seen to have failed.
  std::set<uint32_t> failing_;
  enum class Armed : uint8_t { kNo, kSolicited, kAny } armed_ = Armed::kNo;
  bool waiting_ = false;
  uint32_t spinBackoff_ = 0;
  uint32_t spinsToSkip_ = 0;
};

}  // namespace rdma
