#include "verbs/device.h"

#include <endian.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "verbs/exports.h"

namespace rdma {
namespace {

Napi::Object identify(Napi::Env env, ibv_device* device) {
  Fields identity(env);
  const __be64 guid = ibv_get_device_guid(device);
  identity.set("key", keyOf(device));
  identity.set("firstName", ibv_get_device_name(device));
  identity.set("folder", static_cast<const char*>(device->dev_path));
  identity.set("guid", copyOf(env, &guid, sizeof guid));
  identity.set("transport", static_cast<int>(device->transport_type));
  return identity;
}

Napi::Object identifyDevices(Call call) {
  const DeviceList list = listDevices();
  Fields devices = Fields::array(call.Env());
  for (uint32_t index = 0; list[index] != nullptr; index++) devices.push(identify(call.Env(), list[index]));
  return devices;
}

Napi::Object openDevice(Call call) {
  return Resource::open<Device>(Environment::of(call.Env()), call[0].As<Napi::String>().Utf8Value()).expose();
}

ibv_context* contextFrom(Call call) { return Resource::from<Device>(call[0]).verbs().get(); }

// The process's own environment, which a worker's `process.env` need not match. It is read once, since the provider
// reads it as each queue pair is made.
bool scattersToCompletions() {
  static const bool turnedOff = [] {
    const char* setting = getenv("MLX5_SCATTER_TO_CQE");
    return setting != nullptr && std::string_view(setting) == "0";
  }();
  return !turnedOff;
}

void setQuirks(Call call) { Resource::from<Device>(call[0]).context().setQuirks(integerOf(call[1])); }

uint32_t countPortChanges(Call call) { return Resource::from<Device>(call[0]).context().countPortChanges(); }

Napi::Object queryDevice(Call call) {
  ibv_device_attr_ex extended{};
  checkReturned("ibv_query_device_ex", ibv_query_device_ex(contextFrom(call), nullptr, &extended));
  const ibv_device_attr& device = extended.orig_attr;
  const Napi::Env env = call.Env();

  Fields limits(env);
  limits.set("maxRegionBytes", Napi::BigInt::New(env, device.max_mr_size));
  limits.set("maxRegions", device.max_mr);
  limits.set("maxWindows", device.max_mw);
  limits.set("maxProtectionDomains", device.max_pd);
  limits.set("maxQueuePairs", device.max_qp);
  limits.set("maxQueueDepth", device.max_qp_wr);
  limits.set("maxSegments", device.max_sge);
  limits.set("maxReadSegments", device.max_sge_rd);
  limits.set("maxReadDepth", device.max_qp_init_rd_atom);
  limits.set("maxResponderDepth", device.max_qp_rd_atom);
  limits.set("maxCompletionQueues", device.max_cq);
  limits.set("maxCompletionQueueDepth", device.max_cqe);
  limits.set("completionVectors", std::max(contextFrom(call)->num_comp_vectors, 1));
  limits.set("maxSharedReceiveQueues", device.max_srq);
  limits.set("maxSharedReceiveQueueDepth", device.max_srq_wr);
  limits.set("maxSharedReceiveQueueSegments", device.max_srq_sge);
  limits.set("maxAddressHandles", device.max_ah);
  limits.set("maxMulticastGroups", device.max_mcast_grp);

  Fields result(identify(env, contextFrom(call)->device));
  result.set("limits", limits);
  result.set("firmwareVersion", std::string(device.fw_ver, strnlen(device.fw_ver, sizeof device.fw_ver)));
  result.set("vendorId", device.vendor_id);
  result.set("partId", device.vendor_part_id);
  result.set("portCount", device.phys_port_cnt);
  result.set("flags", Napi::BigInt::New(env, extended.device_cap_flags_ex | device.device_cap_flags));
  result.set("atomics", device.atomic_cap != IBV_ATOMIC_NONE);
  result.set("scattersToCompletions", scattersToCompletions());
  result.set("onDemandPaging", (extended.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0);
  return result;
}

// Newer releases append a speed with room for lanes of 200 Gb/s, which older headers lack. An older library leaves it
// 0.
struct PortAttributes {
  static constexpr size_t kWideSpeedOffset = 52;
  static_assert(offsetof(ibv_port_attr, port_cap_flags2) + alignof(uint32_t) == kWideSpeedOffset);

  ibv_port_attr known;
  uint32_t room;

  uint32_t speed() const {
    uint32_t wide = 0;
    std::memcpy(&wide, reinterpret_cast<const char*>(this) + kWideSpeedOffset, sizeof wide);
    return wide != 0 ? wide : known.active_speed;
  }
};

Napi::Object queryPort(Call call) {
  ibv_context* context = contextFrom(call);
  const auto number = integerOf<uint8_t>(call[1]);
  PortAttributes attributes{};
  ibv_port_attr& port = attributes.known;
  const verbs_context* extended = verbs_get_ctx_op(context, query_port);
  checkReturned("ibv_query_port", extended != nullptr ? extended->query_port(context, number, &port, sizeof attributes)
                                                      : ibv_query_port(context, number, &port));
  Fields result(call.Env());
  result.set("state", static_cast<int>(port.state));
  result.set("mtu", static_cast<int>(port.active_mtu));
  result.set("maxMtu", static_cast<int>(port.max_mtu));
  result.set("maxMessageBytes", port.max_msg_sz);
  result.set("lid", port.lid);
  result.set("lidMaskBits", port.lmc);
  result.set("subnetManagerLid", port.sm_lid);
  result.set("width", port.active_width);
  result.set("speed", attributes.speed());
  result.set("gidCount", port.gid_tbl_len);
  result.set("pkeyCount", port.pkey_tbl_len);
  result.set("ethernet", port.link_layer == IBV_LINK_LAYER_ETHERNET);
  result.set("needsRouteHeader", (port.flags & IBV_QPF_GRH_REQUIRED) != 0);
  return result;
}

// Every port's entries in one call, without the holes.
Napi::Object queryGids(Call call) {
  std::vector<ibv_gid_entry> entries(integerOf(call[1]));
  const ssize_t count = ibv_query_gid_table(contextFrom(call), entries.data(), entries.size(), 0);
  if (count < 0) throw SystemError("ibv_query_gid_table", static_cast<int>(count));
  Fields result = Fields::array(call.Env());
  for (uint32_t index = 0; index < count; index++) {
    const ibv_gid_entry& entry = entries[index];
    Fields item(call.Env());
    item.set("port", entry.port_num);
    item.set("index", entry.gid_index);
    item.set("type", entry.gid_type);
    item.set("gid", copyOf(call.Env(), &entry.gid, sizeof entry.gid));
    std::array<char, IF_NAMESIZE> name{};
    if (entry.ndev_ifindex != 0 && if_indextoname(entry.ndev_ifindex, name.data()) != nullptr) {
      item.set("networkInterface", static_cast<const char*>(name.data()));
    }
    result.push(Napi::Object(item));
  }
  return result;
}

uint16_t queryPkey(Call call) {
  __be16 pkey = 0;
  checkErrno("ibv_query_pkey",
             ibv_query_pkey(contextFrom(call), integerOf<uint8_t>(call[1]), integerOf<int>(call[2]), &pkey));
  return be16toh(pkey);
}

}  // namespace

void exportDevices(Napi::Object exports) {
  define(exports, "listDevices", identifyDevices);
  define(exports, "openDevice", openDevice);
  define(exports, "queryDevice", queryDevice);
  define(exports, "setQuirks", setQuirks);
  define(exports, "countPortChanges", countPortChanges);
  define(exports, "queryPort", queryPort);
  define(exports, "queryGids", queryGids);
  define(exports, "queryPkey", queryPkey);
}

}  // namespace rdma
