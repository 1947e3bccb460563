// Each device's network interface and GID table. The interfaces are shown beside the host's loopback one, and hide the
// rest. Their addresses are reserved for documentation, and only the stand-in's rdma_cm reaches them.
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "identifier.h"

enum { kFirstInterfaceIndex = 1000, kMacBytes = 6, kIpoibBytes = 20, kEntriesPerDevice = 3 };

struct Entry {
  struct ifaddrs listed;
  char name[IF_NAMESIZE];
  struct sockaddr_storage address;
  struct sockaddr_storage netmask;
};

static int numberOf(const struct Device* device) { return (int)(device - devices); }

static union ibv_gid parseGid(const char* text) {
  union ibv_gid gid = {0};
  inet_pton(AF_INET6, text, gid.raw);
  return gid;
}

static void addGid(struct Device* device, union ibv_gid gid, enum ibv_gid_type type, uint32_t interfaceIndex) {
  device->gids[device->gidCount] = (struct ibv_gid_entry){gid, device->gidCount, 1, type, interfaceIndex};
  device->gidCount++;
}

static void writeMac(const struct Device* device, uint8_t* bytes) {
  memcpy(bytes, (uint8_t[kMacBytes]){2, 0, 0, 0, 0, 1 + numberOf(device)}, kMacBytes);
}

static void addRoceGids(struct Device* device, union ibv_gid gid, uint32_t interfaceIndex) {
  if (hasHabit(&device->forIdentifiers, kHasBothRoceVersions))
    addGid(device, gid, IBV_GID_TYPE_ROCE_V1, interfaceIndex);
  addGid(device, gid, IBV_GID_TYPE_ROCE_V2, interfaceIndex);
}

void giveAddresses(struct Device* device) {
  const struct ibv_context* context = &device->forIdentifiers;
  const enum Link link = device->profile->link;
  if (hasHabit(context, kHasNoGids)) return;
  device->addresses[0] = parseGid(hasHabit(context, kUsesLoopbackAddress) ? "::ffff:127.0.0.1" : "::ffff:198.51.100.1");
  device->addresses[1] = parseGid("2001:db8::1");
  device->addressCount = link == kEfa || hasHabit(context, kHasNoIpAddress) ? 0 : 2;
  for (int index = 0; index < device->addressCount; index++) device->addresses[index].raw[15] += numberOf(device);

  const uint32_t interfaceIndex = kFirstInterfaceIndex + numberOf(device);
  union ibv_gid linkLocal = parseGid("fe80::");
  linkLocal.global.interface_id = ibv_get_device_guid(&device->verbs);
  if (link == kIwarp) {
    union ibv_gid mac = {0};
    writeMac(device, mac.raw);
    addGid(device, mac, IBV_GID_TYPE_IB, hasHabit(context, kGidNamesNoInterface) ? 0 : interfaceIndex);
  } else if (link != kRoce) {
    addGid(device, linkLocal, IBV_GID_TYPE_IB, 0);
    while (hasHabit(context, kPadsGidTable) && device->gidCount < kMaxGids / 2) {
      addGid(device, parseGid("fe80::"), IBV_GID_TYPE_IB, 0);
    }
  } else {
    addRoceGids(device, linkLocal, interfaceIndex);
    // In their own namespaces these have interfaces whose indexes mean others here.
    if (hasHabit(context, kSharesGidTable)) {
      addRoceGids(device, parseGid("::ffff:192.0.2.201"), 1);
      addRoceGids(device, parseGid("::ffff:192.0.2.202"), interfaceIndex);
    }
    for (int index = 0; index < device->addressCount; index++) {
      addRoceGids(device, device->addresses[index], interfaceIndex);
    }
  }
}

char* if_indextoname(unsigned index, char name[IF_NAMESIZE]) {
  const unsigned number = index - kFirstInterfaceIndex;
  if (index == 1) return memcpy(name, "lo", sizeof "lo");
  if (number >= (unsigned)deviceCount) return refuse(ENXIO);
  snprintf(name, IF_NAMESIZE, "%s%c", devices[number].profile->link == kInfiniband ? "ib" : "standin", '0' + number);
  return name;
}

static struct Entry* addEntry(struct Entry* entry, unsigned interfaceIndex) {
  entry->listed = (struct ifaddrs){.ifa_next = &entry[1].listed,
                                   .ifa_name = if_indextoname(interfaceIndex, entry->name),
                                   .ifa_flags = IFF_UP | IFF_RUNNING | (interfaceIndex == 1 ? IFF_LOOPBACK : 0),
                                   .ifa_addr = (struct sockaddr*)&entry->address,
                                   .ifa_netmask = (struct sockaddr*)&entry->netmask};
  return entry;
}

static void setAddress(struct Entry* entry, union ibv_gid address) {
  entry->address = socketAddressOf(&address, 0);
  const union ibv_gid mask = parseGid(isIpv4(&address) ? "::ffff:255.255.255.0" : "ffff:ffff:ffff:ffff::");
  entry->netmask = socketAddressOf(&mask, 0);
}

// An IPoIB address is a queue pair's number and then the port's GID.
static void setHardwareAddress(struct Entry* entry, const struct Device* device) {
  const bool infiniband = device->profile->link == kInfiniband;
  *(struct sockaddr_ll*)&entry->address =
      (struct sockaddr_ll){.sll_family = AF_PACKET,
                           .sll_ifindex = kFirstInterfaceIndex + numberOf(device),
                           .sll_hatype = infiniband ? ARPHRD_INFINIBAND : ARPHRD_ETHER,
                           .sll_halen = infiniband ? kIpoibBytes : kMacBytes};
  uint8_t* bytes = (uint8_t*)&entry->address + offsetof(struct sockaddr_ll, sll_addr);
  if (infiniband) {
    memcpy(bytes + kIpoibBytes - sizeof(union ibv_gid), &device->gids[0].gid, sizeof(union ibv_gid));
  } else {
    writeMac(device, bytes);
  }
  entry->listed.ifa_netmask = NULL;
}

// One block, which the C library's freeifaddrs frees.
int getifaddrs(struct ifaddrs** list) {
  struct Entry* entry = allocate((1 + kMaxDevices * kEntriesPerDevice) * sizeof *entry);
  *list = &entry->listed;
  setAddress(addEntry(entry, 1), parseGid("::ffff:127.0.0.1"));
  for (const struct Device* device = devices; device < devices + deviceCount; device++) {
    const unsigned interfaceIndex = kFirstInterfaceIndex + numberOf(device);
    setHardwareAddress(addEntry(++entry, interfaceIndex), device);
    for (int index = 0; index < device->addressCount; index++) {
      setAddress(addEntry(++entry, interfaceIndex), device->addresses[index]);
    }
  }
  entry->listed.ifa_next = NULL;
  return 0;
}

static int describeInterface(const struct Device* device, const char* file) {
  struct Entry entry = {0};
  setHardwareAddress(&entry, device);
  const struct sockaddr_ll* link = (const struct sockaddr_ll*)&entry.address;
  const uint8_t* bytes = (const uint8_t*)&entry.address + offsetof(struct sockaddr_ll, sll_addr);
  const bool isType = strcmp(file, "type") == 0;
  if (!isType && strcmp(file, "address") != 0) return fail(ENOENT);
  const int descriptor = memfd_create(file, MFD_CLOEXEC);
  if (isType) dprintf(descriptor, "%d\n", link->sll_hatype);
  for (int index = 0; !isType && index < link->sll_halen; index++) {
    dprintf(descriptor, "%02x%c", bytes[index], index + 1 < link->sll_halen ? ':' : '\n');
  }
  lseek(descriptor, 0, SEEK_SET);
  return descriptor;
}

// Node opens files through this. Of sysfs, the interfaces have their type and address.
int open64(const char* path, int flags, ...) {
  static const char kFolder[] = "/sys/class/net/";
  for (int number = 0; number < deviceCount && strncmp(path, kFolder, strlen(kFolder)) == 0; number++) {
    char name[IF_NAMESIZE];
    const size_t length = strlen(if_indextoname(kFirstInterfaceIndex + number, name));
    const char* rest = path + strlen(kFolder);
    if (strncmp(rest, name, length) == 0 && rest[length] == '/')
      return describeInterface(&devices[number], rest + length + 1);
  }
  va_list rest;
  va_start(rest, flags);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it was started just above.
  const mode_t mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return openat64(AT_FDCWD, path, flags, mode);
}
