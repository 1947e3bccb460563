// rdma_cm's channels and their events.
#include <unistd.h>

#include "identifier.h"

struct EventChannel {
  struct rdma_event_channel verbs;
  struct Mailbox events;
};

struct rdma_event_channel* rdma_create_event_channel(void) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  struct EventChannel* channel = allocate(sizeof *channel);
  if (!openMailbox(&channel->events)) {
    free(channel);
    return NULL;
  }
  channel->verbs.fd = channel->events.descriptor;
  return &channel->verbs;
}

void rdma_destroy_event_channel(struct rdma_event_channel* channel) {
  close(channel->fd);
  free(channel);
}

struct CmEvent* tell(struct Identifier* identifier, enum rdma_cm_event_type type, int status) {
  struct CmEvent* event = allocate(sizeof *event);
  event->verbs = (struct rdma_cm_event){.id = &identifier->verbs, .event = type, .status = status};
  sendLetter(&((struct EventChannel*)identifier->verbs.channel)->events, &event->letter, &identifier->unread);
  return event;
}

int rdma_get_cm_event(struct rdma_event_channel* channel, struct rdma_cm_event** verbs) {
  struct CmEvent* event = (struct CmEvent*)takeLetter(&((struct EventChannel*)channel)->events);
  if (event == NULL) return -1;
  *verbs = &event->verbs;
  return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event* verbs) {
  free((char*)verbs - offsetof(struct CmEvent, verbs));
  return 0;
}
