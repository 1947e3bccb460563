#include "verbs/context.h"

#include <poll.h>

#include <atomic>
#include <map>

#include "support/clock.h"
#include "support/resource.h"

namespace rdma {
namespace {

using OpenContexts = std::map<std::string, std::weak_ptr<Context>>;

// The id of the resource that an event concerns, or 0 for a port or the whole device.
uint64_t subjectOf(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return idOf(event.element.cq->cq_context);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return idOf(event.element.srq->srq_context);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return idOf(event.element.qp->qp_context);
    default:
      return 0;
  }
}

// One count for the process, so that a context which is opened anew repeats no earlier number.
uint32_t nextChange() {
  static std::atomic<uint32_t> last{0};
  return ++last;
}

// A first queue that spans the mapping offset which Quirk::kMistakesAnOffset is about.
Handle<ibv_cq> spacerFor(const Handle<ibv_context>& context) {
  constexpr int kEntries = 32768;
  return own("ibv_create_cq", ibv_create_cq(context.get(), kEntries, nullptr, nullptr, 0), ibv_destroy_cq, context);
}

}  // namespace

DeviceList listDevices() {
  return {checkPointer("ibv_get_device_list", ibv_get_device_list(nullptr)), ibv_free_device_list};
}

std::string keyOf(ibv_device* device) {
  return std::string(ibv_get_device_name(device)) + '/' + static_cast<const char*>(device->dev_name);
}

std::shared_ptr<Context> Context::open(Environment& environment, const std::string& key) {
  std::weak_ptr<Context>& known = environment.shared<OpenContexts>()[key];
  if (auto context = known.lock(); context && !context->lost_) return context;
  const DeviceList list = listDevices();
  for (ibv_device** device = list.get(); *device != nullptr; device++) {
    if (key != keyOf(*device)) continue;
    auto context =
        std::make_shared<Context>(environment, own("ibv_open_device", ibv_open_device(*device), ibv_close_device));
    known = context;
    return context;
  }
  throw SystemError("ibv_open_device", ENODEV);
}

Context::Context(Environment& environment, Handle<ibv_context> verbs)
    : environment_(environment),
      verbs_(std::move(verbs)),
      portChanges_(nextChange()),
      poller_(environment.loop().watch(verbs_->async_fd, [this] { forwardEvent(); })) {}

void Context::setQuirks(uint32_t quirks) {
  quirks_ = quirks;
  if (has(Quirk::kMistakesAnOffset) && !spacer_) spacer_ = spacerFor(verbs_);
}

uint32_t Context::countPortChanges() {
  constexpr int kMostEvents = 1024;
  for (int count = 0; count < kMostEvents && !lost_ && forwardEvent();) count++;
  return portChanges_;
}

// Returns whether there was one.
bool Context::forwardEvent() {
  ibv_async_event event{};
  uint64_t subject = 0;
  if (ibv_get_async_event(verbs_.get(), &event) == 0) {
    subject = subjectOf(event);
    // Destroying an object waits for its events to be acknowledged.
    ibv_ack_async_event(&event);
  } else if (errno == EAGAIN || errno == EINTR) {
    return false;
  } else {
    poller_->stop();
    event.event_type = IBV_EVENT_DEVICE_FATAL;
  }

  if (event.event_type == IBV_EVENT_DEVICE_FATAL) lost_ = true;
  if (subject == 0) portChanges_ = nextChange();
  const int port = subject == 0 ? event.element.port_num : 0;
  for (const uint64_t id : subject == 0 ? devices : std::set{subject}) {
    environment_.mailbox()->send({id, Notice::kDeviceEvent, event.event_type, port});
  }
  if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && environment_.find(subject)) doneReceiving_.insert(subject);
  return true;
}

void Context::awaitLastReceive(uint64_t queuePair) {
  // Some drivers never say so, and cost the whole wait.
  const uint64_t limitNanoseconds = has(Quirk::kErasesLateReceives) ? 1'000'000'000 : 10'000'000;
  pollfd events{verbs_->async_fd, POLLIN, 0};
  const uint64_t deadline = nowNanoseconds() + limitNanoseconds;
  while (doneReceiving_.count(queuePair) == 0 && !lost_ && nowNanoseconds() < deadline) {
    if (poll(&events, 1, 1) > 0) forwardEvent();
  }
}

}  // namespace rdma
