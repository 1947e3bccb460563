// Completion events and asynchronous events.
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stand-in.h"

struct ibv_comp_channel* ibv_create_comp_channel(struct ibv_context* context) {
  struct Channel* channel = calloc(1, sizeof *channel);
  if (channel == NULL) return NULL;
  channel->verbs.context = context;
  channel->verbs.fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  if (channel->verbs.fd >= 0) return &channel->verbs;
  free(channel);
  return NULL;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel* channel) {
  close(channel->fd);
  free(channel);
  return 0;
}

int requestNotification(struct ibv_cq* queue, int solicitedOnly) {
  (void)solicitedOnly;
  ((struct CompletionQueue*)queue)->armed = queue->channel != NULL;
  return 0;
}

void notify(struct CompletionQueue* queue) {
  queue->armed = false;
  eventfd_write(queue->verbs.channel->fd, 1);
}

int ibv_get_cq_event(struct ibv_comp_channel* channel, struct ibv_cq** queue, void** context) {
  eventfd_t count = 0;
  if (eventfd_read(channel->fd, &count) != 0) return -1;
  *queue = ((struct Channel*)channel)->queue;
  *context = (*queue)->cq_context;
  return 0;
}

void ibv_ack_cq_events(struct ibv_cq* queue, unsigned count) { queue->comp_events_completed += count; }

void raiseEvent(struct Context* context, enum ibv_event_type type, void* subject) {
  struct ibv_async_event event = {.element.port_num = 1, .event_type = type};
  if (type == IBV_EVENT_CQ_ERR) event.element.cq = subject;
  if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_LAST_WQE_REACHED) event.element.qp = subject;
  if (type == IBV_EVENT_QP_FATAL) event.element.qp->state = IBV_QPS_ERR;
  if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE) context->portDown = type == IBV_EVENT_PORT_ERR;
  if (write(context->eventWriter, &event, sizeof event) != sizeof event) abort();
}

// An error of a completion queue or a queue pair concerns the newest one.
void raiseRequestedEvent(struct Context* context) {
  const char* requested = getenv("STAND_IN_EVENT");
  if (requested == NULL) return;
  const enum ibv_event_type type = (enum ibv_event_type)strtol(requested, NULL, 0);
  void* newestQueuePair = context->queuePairs[(context->lastIndex - 1) % kMaxQueuePairs];
  raiseEvent(context, type, type == IBV_EVENT_QP_FATAL ? newestQueuePair : context->newestCompletionQueue);
  unsetenv("STAND_IN_EVENT");
}

int ibv_get_async_event(struct ibv_context* context, struct ibv_async_event* event) {
  return read(context->async_fd, event, sizeof *event) == sizeof *event ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event* event) { (void)event; }
