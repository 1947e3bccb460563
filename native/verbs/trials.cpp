#include "verbs/exports.h"
#include "verbs/queue-pair.h"

// Questions that a device answers only by being tried. Each trial uses objects of its own and sends nothing.
namespace rdma {
namespace {

// Takes a device, a queue pair type, an inline size and extended operations.
Handle<ibv_qp> trialQueuePair(Call call, uint32_t sendDepth = 4, uint32_t segments = 1) {
  const Handle<ibv_context>& context = Resource::from<Device>(call[0]).verbs();
  const auto domain = own("ibv_alloc_pd", ibv_alloc_pd(context.get()), ibv_dealloc_pd);
  const auto completions = own("ibv_create_cq", ibv_create_cq(context.get(), 8, nullptr, nullptr, 0), ibv_destroy_cq);
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = completions.get();
  attributes.qp_type = integerOf<ibv_qp_type>(call[1]);
  attributes.cap = {sendDepth, 1, segments, 1, integerOf(call[2])};
  ibv_qp* created = createVerbsQueuePair(domain.get(), attributes, integerOf(call[3]));
  return own("ibv_create_qp", created, ibv_destroy_qp, domain, completions);
}

void tryQueuePair(Call call) { trialQueuePair(call); }

// Also takes a send depth and a number of segments.
void trySendQueue(Call call) { trialQueuePair(call, integerOf(call[4]), integerOf(call[5])); }

// Also takes an opcode, and returns whether the provider queues such a request on an unconnected queue pair.
bool tryPost(Call call) {
  const Handle<ibv_qp> queuePair = trialQueuePair(call);
  ibv_sge nothing{};
  ibv_send_wr work{};
  work.sg_list = &nothing;
  work.opcode = integerOf<ibv_wr_opcode>(call[4]);
  // Soft-iWARP looks the opcode up in a table without checking it.
  if (work.opcode > IBV_WR_RDMA_READ) throw SystemError("ibv_post_send", EINVAL);
  ibv_send_wr* refused = nullptr;
  ibv_post_send(queuePair.get(), &work, &refused);
  return refused == nullptr;
}

}  // namespace

void exportTrials(Napi::Object exports) {
  define(exports, "tryQueuePair", tryQueuePair);
  define(exports, "trySendQueue", trySendQueue);
  define(exports, "tryPost", tryPost);
}

}  // namespace rdma
