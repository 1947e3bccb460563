// Completion queues and their channels.
#include <sys/eventfd.h>
#include <unistd.h>

#include "stand-in.h"

enum { kVendorError = 0x88, kGarbage = 0xa7 };

struct ibv_comp_channel* ibv_create_comp_channel(struct ibv_context* context) {
  const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  if (descriptor < 0) return NULL;
  struct Channel* channel = allocate(sizeof *channel);
  channel->verbs = (struct ibv_comp_channel){.context = context, .fd = descriptor};
  return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel* channel) {
  close(channel->fd);
  free(channel);
  return 0;
}

void notify(struct CompletionQueue* queue) {
  queue->armed = false;
  eventfd_write(queue->verbs.channel->fd, 1);
}

int requestNotification(struct ibv_cq* verbs, int solicitedOnly) {
  LOCKED;
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  queue->solicitedOnly = solicitedOnly != 0 && (queue->solicitedOnly || !queue->armed);
  queue->armed = verbs->channel != NULL;
  return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel* channel, struct ibv_cq** queue, void** context) {
  eventfd_t count = 0;
  if (eventfd_read(channel->fd, &count) != 0) return -1;
  *queue = ((struct Channel*)channel)->queue;
  *context = (*queue)->cq_context;
  return 0;
}

void ibv_ack_cq_events(struct ibv_cq* queue, unsigned count) { queue->comp_events_completed += count; }

static void setDepth(struct CompletionQueue* queue, int depth) {
  const uint32_t mask = maskFor(depth);
  struct Completion* entries = allocate((mask + 1) * sizeof *entries);
  for (uint32_t at = queue->taken; at != queue->added; at++) entries[at & mask] = queue->entries[at & queue->mask];
  free(queue->entries);
  queue->entries = entries;
  queue->mask = mask;
  queue->verbs.cqe = depth;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int depth, void* owner, struct ibv_comp_channel* channel,
                             int vector) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  if (channel != NULL && hasHabit(context, kHasNoCompletionEvents)) return refuse(EOPNOTSUPP);
  struct CompletionQueue* queue = allocate(sizeof *queue);
  queue->verbs = (struct ibv_cq){.context = context, .channel = channel, .cq_context = owner};
  queue->vector = vector;
  setDepth(queue, depth);
  if (channel != NULL) ((struct Channel*)channel)->queue = &queue->verbs;
  counts.completionQueues++;
  return &queue->verbs;
}

int ibv_resize_cq(struct ibv_cq* verbs, int depth) {
  LOCKED;
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  if ((profileOf(verbs->context)->abilities & kResizing) == 0) return EOPNOTSUPP;
  if (queue->added - queue->taken > (uint32_t)depth) return EINVAL;
  setDepth(queue, depth);
  return 0;
}

int ibv_destroy_cq(struct ibv_cq* verbs) {
  LOCKED;
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  withdrawLetters(&queue->unread);
  free(queue->entries);
  free(queue);
  counts.completionQueues--;
  return 0;
}

// The fields of a failed completion that verbs leaves undefined hold garbage.
void complete(struct QueuePair* queuePair, struct ibv_wc completion, uint32_t sendsCovered, bool solicited) {
  struct ibv_cq* verbs = sendsCovered != 0 ? queuePair->verbs.send_cq : queuePair->verbs.recv_cq;
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  if (queue->added - queue->taken >= (uint32_t)verbs->cqe) {
    raiseCompletionQueueError(queue);
    return;
  }
  const bool failed = completion.status != IBV_WC_SUCCESS;
  struct Completion* entry = &queue->entries[queue->added++ & queue->mask];
  *entry = (struct Completion){completion, sendsCovered};
  if (failed) {
    memset(&entry->verbs, kGarbage, sizeof entry->verbs);
    entry->verbs.wr_id = completion.wr_id;
    entry->verbs.status = completion.status;
    entry->verbs.vendor_err = kVendorError;
  }
  entry->verbs.qp_num = queuePair->verbs.qp_num;
  if (queue->armed && (solicited || failed || !queue->solicitedOnly)) notify(queue);
}

// As mlx5 does when a queue pair is reset or destroyed.
void eraseCompletions(struct ibv_cq* verbs, uint32_t queuePairNumber) {
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  uint32_t kept = queue->taken;
  for (uint32_t at = queue->taken; at != queue->added; at++) {
    const struct Completion completion = queue->entries[at & queue->mask];
    if (completion.verbs.qp_num != queuePairNumber) queue->entries[kept++ & queue->mask] = completion;
  }
  queue->added = kept;
}

// A send slot is free only once a later completion of its queue has been polled. On EFA each frees its own.
int pollCompletions(struct ibv_cq* verbs, int limit, struct ibv_wc* completions) {
  LOCKED;
  struct CompletionQueue* queue = (struct CompletionQueue*)verbs;
  int count = 0;
  while (count < limit && queue->taken != queue->added) {
    const struct Completion* entry = &queue->entries[queue->taken++ & queue->mask];
    struct QueuePair* sender = entry->sendsCovered != 0 ? findQueuePair(entry->verbs.qp_num) : NULL;
    if (sender != NULL) sender->sendsFreed = isEfa(verbs->context) ? sender->sendsFreed + 1 : entry->sendsCovered;
    completions[count++] = entry->verbs;
  }
  return count;
}
