// Each device's network interface and GID table. The interfaces are shown beside the host's loopback one, and hide the
// rest. Their addresses are reserved for documentation, and only the stand-in's rdma_cm reaches them.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdio.h>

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

void giveAddresses(struct Device* device) {
  const bool loopback = (device->profile->habits & kUsesLoopbackAddress) != 0;
  device->addresses[0] = parseGid(loopback ? "::ffff:127.0.0.1" : "::ffff:198.51.100.1");
  device->addresses[1] = parseGid("2001:db8::1");
  device->addressCount = 2;
  for (int index = 0; index < device->addressCount; index++) device->addresses[index].raw[15] += numberOf(device);

  const uint32_t interfaceIndex = kFirstInterfaceIndex + numberOf(device);
  union ibv_gid linkLocal = parseGid("fe80::");
  linkLocal.global.interface_id = ibv_get_device_guid(&device->verbs);
  if (device->profile->link == kInfiniband) {
    addGid(device, linkLocal, IBV_GID_TYPE_IB, 0);
  } else if (device->profile->link == kIwarp) {
    union ibv_gid mac = {0};
    writeMac(device, mac.raw);
    addGid(device, mac, IBV_GID_TYPE_IB, interfaceIndex);
  } else {
    addGid(device, linkLocal, IBV_GID_TYPE_ROCE_V2, interfaceIndex);
    for (int index = 0; index < device->addressCount; index++) {
      addGid(device, device->addresses[index], IBV_GID_TYPE_ROCE_V2, interfaceIndex);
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
