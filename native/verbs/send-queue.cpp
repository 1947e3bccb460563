#include "verbs/send-queue.h"

#include <endian.h>

#include <array>

#include "verbs/address-handle.h"
#include "verbs/queue-pair.h"
#include "verbs/window.h"

namespace rdma {
namespace {

constexpr unsigned kSendFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
static_assert(Control::kFence >> Control::kFlagShift == IBV_SEND_FENCE &&
              Control::kSignaled >> Control::kFlagShift == IBV_SEND_SIGNALED &&
              Control::kSolicited >> Control::kFlagShift == IBV_SEND_SOLICITED &&
              Control::kInline >> Control::kFlagShift == IBV_SEND_INLINE);

// The slots that follow wr_abort in newer releases of ibv_qp_ex. In an older library they hold other data, so they
// may be read only on a queue pair that was created with the operation's flag.
struct NewerOperations {
  void (*atomicWrite)(ibv_qp_ex*, uint32_t key, uint64_t address, const void* value);
  void (*flush)(ibv_qp_ex*, uint32_t key, uint64_t address, size_t length, uint8_t type, uint8_t level);
};

const NewerOperations& newerOperationsOf(const ibv_qp_ex* queuePair) {
  const char* slots = reinterpret_cast<const char*>(queuePair) + offsetof(ibv_qp_ex, wr_abort) + sizeof(void*);
  return *reinterpret_cast<const NewerOperations*>(slots);
}

uint64_t remoteAddressOf(const uint32_t* descriptor) {
  return readPair(descriptor + Descriptor::kRemoteAddress) + readSize(descriptor + Descriptor::kRemoteOffset);
}

bool needsOwnCall(uint8_t operation) {
  return operation == Operation::kAtomicWrite || operation == Operation::kFlush || operation == Operation::kBind;
}

// The opcodes of the plain requests, by their operations.
constexpr auto kPlainOpcodes = [] {
  std::array<ibv_wr_opcode, 3> opcodes{};
  opcodes[Operation::kSend] = IBV_WR_SEND;
  opcodes[Operation::kWrite] = IBV_WR_RDMA_WRITE;
  opcodes[Operation::kRead] = IBV_WR_RDMA_READ;
  return opcodes;
}();

}  // namespace

SendQueue::SendQueue(ProtectionDomain& domain, QueuePair& queuePair, const Shape& shape)
    : WorkQueue(domain, &queuePair, shape),
      overtakesReads_(domain.context().has(Quirk::kOvertakesReads)),
      signalLimit_(domain.context().has(Quirk::kRefusesUnsignaled) ? 1 : depth_),
      work_(depth_),
      lists_(size_t{depth_} * segments_) {
  for (size_t index = 0; index < depth_; index++) work_[index].sg_list = &lists_[index * segments_];
}

void SendQueue::close() {
  WorkQueue::close();
  work_ = std::vector<ibv_send_wr>();
  lists_ = std::vector<ibv_sge>();
  blockLists.clear();
  joined_ = std::vector<uint8_t>();
}

[[gnu::always_inline]] inline unsigned SendQueue::flagsFor(uint32_t sequence, uint32_t control) {
  unsigned flags = (control >> Control::kFlagShift) & kSendFlags;
  // Slots are freed only by a later completion, so a queue full of unsignaled requests would never move again.
  if ((flags & IBV_SEND_SIGNALED) != 0 || ++unsignaled_ >= signalLimit_) {
    flags |= IBV_SEND_SIGNALED;
    unsignaled_ = 0;
    requestAt(sequence).signaled = true;
  }
  if (!overtakesReads_) return flags;

  const bool read = (control & Control::kOperationMask) == Operation::kRead;
  if (std::exchange(readSinceFence_, read) && sequence != retired_) flags |= IBV_SEND_FENCE;
  return read ? flags & ~IBV_SEND_FENCE : flags;
}

bool SendQueue::address(uint32_t sequence, Request& request, const uint32_t* descriptor, ibv_send_wr& work) {
  const auto* handle = hold<AddressHandle>(sequence, request, descriptor[Descriptor::kTarget]);
  if (handle == nullptr || request.operation != Operation::kSend) return false;
  work.wr.ud = {handle->verbs(), descriptor[Descriptor::kRemoteAddress], descriptor[Descriptor::kRemoteKey]};
  return true;
}

// Some providers copy only the first segment of inline data, so they are all given one.
void SendQueue::joinSegments(ibv_send_wr& work) {
  const size_t room = queuePair_->maxInlineBytes();
  joined_.resize(room * depth_);
  uint8_t* const start = &joined_[room * (&work - work_.data())];
  uint32_t length = 0;
  for (const ibv_sge* part = work.sg_list; part != work.sg_list + work.num_sge; length += part->length, part++) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::memcpy(start + length, reinterpret_cast<const void*>(part->addr), part->length);
  }
  work.sg_list->addr = reinterpret_cast<uintptr_t>(start);
  work.sg_list->length = length;
  work.num_sge = 1;
}

[[gnu::always_inline]] inline bool SendQueue::build(uint32_t sequence, Request& request, const uint32_t* descriptor,
                                                    ibv_send_wr& work) {
  const uint32_t control = descriptor[Descriptor::kControl];
  const bool immediate = (control & Control::kImmediate) != 0;
  work.num_sge = gather(sequence, request, descriptor, work.sg_list);
  if (work.num_sge < 0) return false;
  if ((control & Control::kInline) != 0) {
    if (request.byteLength > queuePair_->maxInlineBytes()) return false;
    if (work.num_sge > 1) joinSegments(work);
  }
  work.wr_id = workId(sequence);
  work.next = &work + 1;
  work.send_flags = flagsFor(sequence, control);
  work.imm_data = immediate ? htobe32(descriptor[Descriptor::kArgument]) : 0;

  switch (request.operation) {
    case Operation::kWrite:
      work.opcode = immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
      work.wr.rdma = {remoteAddressOf(descriptor), descriptor[Descriptor::kRemoteKey]};
      break;
    case Operation::kRead:
      work.opcode = IBV_WR_RDMA_READ;
      work.wr.rdma = {remoteAddressOf(descriptor), descriptor[Descriptor::kRemoteKey]};
      if (work.num_sge == 0) work.num_sge = emptyCount();
      break;
    case Operation::kSend:
      work.opcode = immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
      if ((control & Control::kInvalidate) != 0) {
        work.opcode = IBV_WR_SEND_WITH_INV;
        work.invalidate_rkey = descriptor[Descriptor::kArgument];
        // Soft-iWARP takes the key from here.
        work.wr.rdma = {0, work.invalidate_rkey};
      }
      break;
    case Operation::kFetchAdd:
    case Operation::kCompareSwap:
      work.opcode = request.operation == Operation::kFetchAdd ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      work.wr.atomic = {remoteAddressOf(descriptor), readPair(descriptor + Descriptor::kFirstOperand),
                        readPair(descriptor + Descriptor::kSecondOperand), descriptor[Descriptor::kRemoteKey]};
      break;
    case Operation::kInvalidate:
      work.opcode = IBV_WR_LOCAL_INV;
      work.invalidate_rkey = request.argument = descriptor[Descriptor::kArgument];
      if (auto* window = hold<Window>(sequence, request, descriptor[Descriptor::kTarget]);
          window == nullptr || !window->claimInvalidation(request.argument)) {
        return false;
      }
      break;
    default:
      return false;
  }
  return !queuePair_->isDatagram() || address(sequence, request, descriptor, work);
}

// Builds up to `count` plain requests from `work` on, and returns how many.
[[gnu::always_inline]] inline uint32_t SendQueue::buildPlain(const uint32_t* first, uint32_t count, ibv_send_wr* work) {
  if (queuePair_->isDatagram()) return 0;
  auto accepts = [maxInlineBytes = queuePair_->maxInlineBytes()](uint32_t control, uint32_t length) {
    return (control & Control::kOperationMask) < kPlainOpcodes.size() &&
           (length <= maxInlineBytes || (control & Control::kInline) == 0);
  };
  auto finish = [&, base = workId(0)](const uint32_t* descriptor, uint32_t sequence, const ibv_sge& range) {
    const uint32_t control = descriptor[Descriptor::kControl];
    if ((control & Control::kNewRemote) != 0) {
      remoteAddress_ = readPair(descriptor + Descriptor::kRemoteAddress);
      remoteKey_ = descriptor[Descriptor::kRemoteKey];
    }
    *work->sg_list = range;
    work->wr_id = base + sequence;
    work->num_sge = 1;
    work->opcode = kPlainOpcodes[control & Control::kOperationMask];
    work->send_flags = flagsFor(sequence, control);
    work->wr.rdma.remote_addr = remoteAddress_ + descriptor[Descriptor::kRemoteOffset];
    work->wr.rdma.rkey = remoteKey_;
    work->next = work + 1;
    work++;
  };
  return beginPlain(first, count, posted_, accepts, finish);
}

// Posts the list from the start of `work_` to `end`.
[[gnu::always_inline]] inline bool SendQueue::submit(ibv_send_wr* end) {
  if (end == work_.data()) return true;
  (end - 1)->next = nullptr;
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(queuePair_->verbs().get(), work_.data(), &refused);
  // Providers can return 0 with a refused request, or an error with none.
  if (refused != nullptr) refuse(static_cast<uint32_t>(refused->wr_id), result);
  return result == 0 && refused == nullptr;
}

int SendQueue::postExtended(uint32_t sequence, const uint32_t* descriptor, unsigned flags) {
  const bool flush = requestAt(sequence).operation == Operation::kFlush;
  if ((queuePair_->extendedOperations() & (flush ? kWithFlush : kWithAtomicWrite)) == 0) return EOPNOTSUPP;
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(queuePair_->verbs().get());
  const uint32_t key = descriptor[Descriptor::kRemoteKey];
  const uint32_t* operand = descriptor + Descriptor::kFirstOperand;

  ibv_wr_start(extended);
  extended->wr_id = workId(sequence);
  extended->wr_flags = flags;
  if (flush) {
    newerOperationsOf(extended).flush(extended, key, remoteAddressOf(descriptor), *operand,
                                      descriptor[Descriptor::kArgument], descriptor[Descriptor::kSecondOperand]);
  } else {
    newerOperationsOf(extended).atomicWrite(extended, key, remoteAddressOf(descriptor), operand);
  }
  return ibv_wr_complete(extended);
}

bool SendQueue::postAlone(uint32_t sequence, Request& request, const uint32_t* descriptor) {
  const unsigned flags = flagsFor(sequence, descriptor[Descriptor::kControl]) & ~IBV_SEND_INLINE;
  int error = 0;
  if (request.operation == Operation::kBind) {
    const uint32_t* segment = descriptor + Descriptor::kWords;
    const uint64_t offset = readSize(segment + Segment::kOffset);
    const uint64_t length = readSize(descriptor + Descriptor::kRemoteOffset);
    auto* window = hold<Window>(sequence, request, descriptor[Descriptor::kTarget]);
    auto* region = hold<Region>(sequence, request, segment[Segment::kRegion]);
    if (window == nullptr || window->isBinding() || region == nullptr || !region->covers(offset, length) ||
        !isAttached(*region)) {
      request.status = Status::kRegionGone;
      return false;
    }
    const ibv_mw_bind_info range{region->verbs(), region->address() + offset, length,
                                 descriptor[Descriptor::kArgument]};
    binds_[sequence] = window->id();
    error = window->bind(*queuePair_, queuePair_->verbs().get(), *region, {workId(sequence), flags, range});
  } else {
    error = postExtended(sequence, descriptor, flags);
  }
  if (error != 0) refuse(sequence, error);
  return error == 0;
}

// One request that is many work requests. They share its wr_id, and only the last asks for a completion.
bool SendQueue::postBlocks(uint32_t sequence, Request& request, const uint32_t* descriptor) {
  const uint32_t* segment = descriptor + Descriptor::kWords;
  const uint64_t localStart = readSize(segment + Segment::kOffset);
  const uint32_t count = descriptor[Descriptor::kArgument];
  const uint64_t first = descriptor[Descriptor::kFirstOperand];
  const auto found = blockLists.find(descriptor[Descriptor::kTarget]);
  const bool read = request.operation == Operation::kRead;
  const Region* region = hold<Region>(sequence, request, segment[Segment::kRegion]);
  request.status = Status::kRegionGone;
  if (found == blockLists.end() || region == nullptr || !isAttached(*region) || queuePair_->isDatagram()) return false;
  const BlockList& list = found->second;
  if (read ? !region->isWritable() : request.operation != Operation::kWrite) return false;
  if (count == 0 || count > depth_ || first + count > list.size() || !region->covers(localStart, list.localBytes()))
    return false;

  // Copies, since the compiler must assume that each store into a work request changes them.
  const uint64_t id = workId(sequence);
  const uint64_t localAddress = region->address() + localStart;
  const uint64_t blockBytes = list.blockBytes();
  const uint32_t localKey = region->localKey();
  const uint64_t remoteAddress = remoteAddressOf(descriptor);
  const uint32_t remoteKey = descriptor[Descriptor::kRemoteKey];
  const ibv_wr_opcode opcode = read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
  const BlockList::Run* run = list.runs() + first;
  ibv_send_wr* const end = work_.data() + count;
  for (ibv_send_wr* work = work_.data(); work != end; work++, run++) {
    *work->sg_list = {localAddress + run->local * blockBytes, static_cast<uint32_t>(run->count * blockBytes), localKey};
    work->wr_id = id;
    work->next = work + 1;
    work->num_sge = 1;
    work->opcode = opcode;
    work->send_flags = 0;
    work->wr.rdma.remote_addr = remoteAddress + run->remote * blockBytes;
    work->wr.rdma.rkey = remoteKey;
  }
  request.status = Status::kAbandoned;
  work_.front().send_flags = flagsFor(sequence, descriptor[Descriptor::kControl] | Control::kSignaled) & IBV_SEND_FENCE;
  (end - 1)->send_flags |= IBV_SEND_SIGNALED;
  return submit(end);
}

void SendQueue::post() {
  const uint32_t count = takeStaged();
  if (count == 0) return;
  // Most posts are plain throughout.
  const uint32_t built = queuePair_->hasFailed() ? 0 : buildPlain(firstDescriptor(), count, work_.data());
  ibv_send_wr* work = work_.data() + built;
  if (built < count) return postRest(firstDescriptor() + built * descriptorWords_, count - built, work);
  if (!submit(work)) queuePair_->fail();
}

// Adds descriptors of any kind to the list that ends at `work`, and posts it.
[[gnu::noinline]] void SendQueue::postRest(const uint32_t* descriptor, uint32_t count, ibv_send_wr* work) {
  bool healthy = !queuePair_->hasFailed();
  // After a failure the rest is only recorded, so that each request still gets its completion.
  for (; count > 0; count--, descriptor += descriptorWords_) {
    if (healthy && isPlain(descriptor) && buildPlain(descriptor, 1, work) == 1) {
      work++;
      continue;
    }
    const uint32_t sequence = posted_;
    Request& request = begin(sequence, descriptor);
    if (!healthy) continue;
    if ((descriptor[Descriptor::kControl] & Control::kBlocks) != 0) {
      healthy = submit(std::exchange(work, work_.data())) && postBlocks(sequence, request, descriptor);
    } else if (needsOwnCall(request.operation)) {
      healthy = submit(std::exchange(work, work_.data())) && postAlone(sequence, request, descriptor);
    } else if (!isPlain(descriptor) && build(sequence, request, descriptor, *work)) {
      work++;
    } else {
      request.status = Status::kRegionGone;
      healthy = false;
    }
  }
  if (!healthy || !submit(work)) queuePair_->fail();
}

}  // namespace rdma
