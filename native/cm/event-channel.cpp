#include "cm/event-channel.h"

#include <vector>

#include "cm/identifier.h"
#include "verbs/attributes.h"

namespace rdma {
namespace {

// Lets timers run between bursts of events.
constexpr int kEventsPerTurn = 16;

Napi::Object describe(Napi::Env env, const rdma_cm_event& event, const std::vector<uint8_t>& data, bool datagram) {
  Fields detail(env);
  detail.set("status", event.status);
  detail.set("privateData", copyOf(env, data.data(), data.size()));
  if (datagram) {
    detail.set("address", toObject(env, event.param.ud.ah_attr));
    detail.set("queuePairNumber", event.param.ud.qp_num);
    detail.set("queueKey", event.param.ud.qkey);
  } else {
    detail.set("readDepth", event.param.conn.initiator_depth);
    detail.set("responderDepth", event.param.conn.responder_resources);
  }
  return detail;
}

}  // namespace

EventChannel& EventChannel::of(Environment& environment) {
  auto& channel = environment.shared<EventChannel>();
  if (!channel.poller_) {
    channel.channel_ = own("rdma_create_event_channel", rdma_create_event_channel(), rdma_destroy_event_channel);
    channel.poller_ = environment.loop().watch(channel.channel_->fd, [&channel] {
      for (int count = 0; count < kEventsPerTurn && channel.readEvent();) count++;
    });
  }
  return channel;
}

bool EventChannel::readEvent() {
  rdma_cm_event* original = nullptr;
  if (rdma_get_cm_event(channel_.get(), &original) != 0) {
    // The kernel refuses a process whose credentials have changed, and the descriptor then stays readable.
    if (errno == EACCES) poller_->stop();
    return false;
  }
  const rdma_cm_event event = *original;
  const bool isRequest = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  // Both kinds of parameters begin with the private data.
  const auto* bytes = static_cast<const uint8_t*>(event.param.conn.private_data);
  const std::vector<uint8_t> data(bytes, bytes + (bytes != nullptr ? event.param.conn.private_data_len : 0));
  // An identifier that is not listed is being destroyed on another thread, and is gone once this is acknowledged.
  const auto found = identifiers.find(isRequest ? event.listen_id : event.id);
  rdma_ack_cm_event(original);
  if (found == identifiers.end()) {
    if (isRequest) rdma_destroy_id(event.id);
    return true;
  }

  Identifier& subject = *found->second;
  const bool datagram = event.id->qp_type == IBV_QPT_UD;
  subject.observe(event.event);
  subject.tell(Notice::kConnectionEvent, event.event, [&](Napi::Env env) {
    Identifier* request = isRequest ? &Resource::open<Identifier>(subject.environment(), event.id) : nullptr;
    Fields detail(describe(env, event, data, datagram));
    if (request != nullptr) detail.set("request", request->expose());
    return Napi::Object(detail);
  });
  return true;
}

}  // namespace rdma
