// Protection domains, regions and windows. Nothing is pinned: memory must stay mapped while requests can reach it.
#include <sys/mman.h>
#include <unistd.h>

#include "stand-in.h"

#undef ibv_reg_mr

// A key is a place in `grants` and a tag, as on cards.
enum { kTagBits = 8, kMaxGrants = 1 << 21 };

struct Grant {
  // NULL while the place is free.
  const struct ibv_pd* domain;
  uint32_t key;
  unsigned access;
  uint64_t address;
  uint64_t length;
  char* bytes;
  bool ownsBytes;
  // 0 for a region.
  enum ibv_mw_type windowType;
  // The queue pair that a type 2 window is bound to.
  uint32_t queuePair;
  uint32_t nextFree;
};

static struct Grant grants[kMaxGrants];
static uint32_t lastUsed;
static uint32_t firstFree;

static struct Grant* grantAt(uint32_t key) { return &grants[(key >> kTagBits) % kMaxGrants]; }

// Returns its key, or 0.
static uint32_t addGrant(struct Grant grant) {
  if (firstFree == 0 && lastUsed + 1 == kMaxGrants) return 0;
  const uint32_t place = firstFree != 0 ? firstFree : ++lastUsed;
  firstFree = grants[place].nextFree;
  grant.key = place << kTagBits | (uint8_t)(grants[place].key + 1);
  grants[place] = grant;
  return grant.key;
}

static void removeGrant(uint32_t key) {
  struct Grant* grant = grantAt(key);
  if (grant->ownsBytes) free(grant->bytes);
  *grant = (struct Grant){.key = grant->key, .nextFree = firstFree};
  firstFree = key >> kTagBits;
}

char* locate(const struct QueuePair* queuePair, struct ibv_sge range, unsigned access) {
  const struct Grant* grant = grantAt(range.lkey);
  if (grant->key != range.lkey || grant->domain != queuePair->verbs.pd || (grant->access & access) != access)
    return NULL;
  if (grant->windowType == IBV_MW_TYPE_2 && grant->queuePair != queuePair->verbs.qp_num) return NULL;
  const uint64_t offset = range.addr - grant->address;
  return offset <= grant->length && range.length <= grant->length - offset ? grant->bytes + offset : NULL;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  LOCKED;
  if (injectedError(__func__) != 0) return NULL;
  struct ibv_pd* domain = allocate(sizeof *domain);
  domain->context = context;
  counts.domains++;
  return domain;
}

int ibv_dealloc_pd(struct ibv_pd* domain) {
  LOCKED;
  free(domain);
  counts.domains--;
  return 0;
}

// Pinning faults in every page, for writing if the device may write. The two ends stand for the rest.
static bool canPin(char* start, size_t length, unsigned access) {
  const unsigned writing = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
  const int advice = (access & writing) != 0 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  const uintptr_t pageBytes = getpagesize();
  char* last = start + length - 1;
  return madvise(start - (uintptr_t)start % pageBytes, 1, advice) == 0 &&
         madvise(last - (uintptr_t)last % pageBytes, 1, advice) == 0;
}

// The kernel charges whole pages, and nothing for a dma-buf.
static long chargeFor(const void* start, size_t length) {
  const uintptr_t pageBytes = getpagesize();
  const uintptr_t lead = (uintptr_t)start % pageBytes;
  return start == NULL ? 0 : (long)((lead + length + pageBytes - 1) / pageBytes * pageBytes);
}

static struct ibv_mr* addRegion(struct ibv_pd* domain, void* start, struct Grant grant) {
  const bool peerWrites = (grant.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (grant.length == 0 || (peerWrites && (grant.access & IBV_ACCESS_LOCAL_WRITE) == 0)) return refuse(EINVAL);
  if ((grant.access & IBV_ACCESS_ON_DEMAND) != 0) return refuse(EOPNOTSUPP);
  const long charge = chargeFor(start, grant.length);
  if (faults.pinLimit > 0 && counts.pinnedBytes + charge > faults.pinLimit) return refuse(ENOMEM);
  const uint32_t key = addGrant(grant);
  if (key == 0) return refuse(ENOMEM);
  if (grant.ownsBytes) grantAt(key)->bytes = allocate(grant.length);
  struct ibv_mr* region = allocate(sizeof *region);
  *region = (struct ibv_mr){domain->context, domain, start, grant.length, 0, key, key};
  counts.regions++;
  counts.pinnedBytes += charge;
  return region;
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* start, size_t length, uint64_t address, unsigned access) {
  if (length > 0 && !canPin(start, length, access)) return refuse(EFAULT);
  LOCKED;
  if (injectedError("ibv_reg_mr") != 0) return NULL;
  const struct Grant grant = {.domain = domain, .access = access, .address = address, .length = length, .bytes = start};
  return addRegion(domain, start, grant);
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* start, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, start, length, (uintptr_t)start, access);
}

// Any descriptor will do. Like a real one, the region has no address that the caller could use.
struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* domain, uint64_t offset, size_t length, uint64_t address,
                                 int descriptor, int access) {
  (void)offset;
  LOCKED;
  if ((profileOf(domain->context)->abilities & kDmabuf) == 0) return refuse(EOPNOTSUPP);
  if (descriptor < 0) return refuse(EBADF);
  const struct Grant grant = {
      .domain = domain, .access = access, .address = address, .length = length, .ownsBytes = true};
  return addRegion(domain, NULL, grant);
}

int ibv_dereg_mr(struct ibv_mr* region) {
  LOCKED;
  if (injectedError(__func__) != 0) return errno;
  removeGrant(region->lkey);
  counts.pinnedBytes -= chargeFor(region->addr, region->length);
  free(region);
  counts.regions--;
  return 0;
}

struct ibv_mw* allocateWindow(struct ibv_pd* domain, enum ibv_mw_type type) {
  LOCKED;
  if (injectedError("ibv_alloc_mw") != 0) return NULL;
  const unsigned needed = type == IBV_MW_TYPE_1 ? kTypeOneWindows : kTypeTwoWindows;
  if ((profileOf(domain->context)->abilities & needed) == 0) return refuse(EOPNOTSUPP);
  const uint32_t key = addGrant((struct Grant){.domain = domain, .windowType = type});
  if (key == 0) return refuse(ENOMEM);
  struct ibv_mw* window = allocate(sizeof *window);
  *window = (struct ibv_mw){domain->context, domain, key, 0, type};
  counts.windows++;
  return window;
}

int deallocateWindow(struct ibv_mw* window) {
  LOCKED;
  removeGrant(window->rkey);
  free(window);
  counts.windows--;
  return 0;
}

enum ibv_wc_status bindWindow(const struct QueuePair* queuePair, const struct ibv_send_wr* work) {
  const struct ibv_mw_bind_info* range = &work->bind_mw.bind_info;
  struct Grant* window = grantAt(work->bind_mw.rkey);
  const unsigned remoteRights = range->mw_access_flags & ~IBV_ACCESS_LOCAL_WRITE;
  const unsigned needed =
      IBV_ACCESS_MW_BIND | ((remoteRights & ~IBV_ACCESS_REMOTE_READ) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
  char* bytes = locate(queuePair, (struct ibv_sge){range->addr, range->length, range->mr->lkey}, needed);
  if (bytes == NULL || window->domain != queuePair->verbs.pd || window->queuePair != 0) return IBV_WC_MW_BIND_ERR;
  *window = (struct Grant){.domain = window->domain,
                           .key = work->bind_mw.rkey,
                           .access = remoteRights,
                           .address = range->addr,
                           .length = range->length,
                           .bytes = bytes,
                           .windowType = window->windowType,
                           .queuePair = window->windowType == IBV_MW_TYPE_2 ? queuePair->verbs.qp_num : 0};
  return IBV_WC_SUCCESS;
}

bool invalidateWindow(const struct QueuePair* queuePair, uint32_t key) {
  struct Grant* window = grantAt(key);
  if (window->key != key || window->domain != queuePair->verbs.pd || window->queuePair == 0) return false;
  window->queuePair = 0;
  return true;
}
