// Mailboxes, and the asynchronous events that go through them.
#include <sys/eventfd.h>

#include "stand-in.h"

struct Event {
  struct Letter letter;
  struct ibv_async_event verbs;
};

bool openMailbox(struct Mailbox* mailbox) {
  TAILQ_INIT(&mailbox->letters);
  mailbox->descriptor = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  return mailbox->descriptor >= 0;
}

void sendLetter(struct Mailbox* mailbox, struct Letter* letter, struct Letters* subject) {
  letter->mailbox = mailbox;
  TAILQ_INSERT_TAIL(&mailbox->letters, letter, link);
  LIST_INSERT_HEAD(subject, letter, subjectLink);
  eventfd_write(mailbox->descriptor, 1);
}

struct Letter* takeLetter(struct Mailbox* mailbox) {
  // The descriptor still counts the letters that were withdrawn.
  for (eventfd_t count = 0; eventfd_read(mailbox->descriptor, &count) == 0;) {
    LOCKED;
    struct Letter* letter = TAILQ_FIRST(&mailbox->letters);
    if (letter == NULL) continue;
    TAILQ_REMOVE(&mailbox->letters, letter, link);
    LIST_REMOVE(letter, subjectLink);
    return letter;
  }
  return NULL;
}

void withdrawLetters(struct Letters* subject) {
  for (struct Letter *letter = LIST_FIRST(subject), *next = NULL; letter != NULL; letter = next) {
    next = LIST_NEXT(letter, subjectLink);
    TAILQ_REMOVE(&letter->mailbox->letters, letter, link);
    free(letter);
  }
  LIST_INIT(subject);
}

static void raiseEvent(struct ibv_context* context, struct Letters* subject, struct ibv_async_event verbs) {
  struct Event* event = allocate(sizeof *event);
  event->verbs = verbs;
  sendLetter(&((struct Context*)context)->events, &event->letter, subject);
}

void raiseQueuePairEvent(struct QueuePair* queuePair, enum ibv_event_type type) {
  raiseEvent(queuePair->verbs.context, &queuePair->unread, (struct ibv_async_event){{.qp = &queuePair->verbs}, type});
}

void raiseCompletionQueueError(struct CompletionQueue* queue) {
  raiseEvent(queue->verbs.context, &queue->unread, (struct ibv_async_event){{.cq = &queue->verbs}, IBV_EVENT_CQ_ERR});
}

void raiseSharedQueueEvent(struct SharedQueue* queue, enum ibv_event_type type) {
  raiseEvent(queue->verbs.context, &queue->unread, (struct ibv_async_event){{.srq = &queue->verbs}, type});
}

void raiseDeviceEvent(struct Context* context, enum ibv_event_type type) {
  raiseEvent(&context->verbs, &context->unread, (struct ibv_async_event){{.port_num = 1}, type});
}

int ibv_get_async_event(struct ibv_context* context, struct ibv_async_event* verbs) {
  struct Event* event = (struct Event*)takeLetter(&((struct Context*)context)->events);
  if (event == NULL) return -1;
  *verbs = event->verbs;
  free(event);
  return 0;
}

void ibv_ack_async_event(struct ibv_async_event* event) { (void)event; }
