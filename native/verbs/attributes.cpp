#include "verbs/attributes.h"

#include <cstring>

#include "support/functions.h"

namespace rdma {
namespace {

template <typename Visit>
void eachField(ibv_ah_attr& address, Visit visit) {
  visit("port", address.port_num);
  visit("lid", address.dlid);
  visit("sourcePathBits", address.src_path_bits);
  visit("serviceLevel", address.sl);
  visit("rate", address.static_rate);
  visit("global", address.is_global);
  visit("gid", address.grh.dgid);
  visit("gidIndex", address.grh.sgid_index);
  visit("flowLabel", address.grh.flow_label);
  visit("hopLimit", address.grh.hop_limit);
  visit("trafficClass", address.grh.traffic_class);
}

template <typename Visit>
void eachField(ibv_qp_attr& attributes, Visit visit) {
  visit("state", attributes.qp_state);
  visit("port", attributes.port_num);
  visit("pkeyIndex", attributes.pkey_index);
  visit("queueKey", attributes.qkey);
  visit("access", attributes.qp_access_flags);
  visit("address", attributes.ah_attr);
  visit("mtu", attributes.path_mtu);
  visit("remoteQueuePairNumber", attributes.dest_qp_num);
  visit("receiveSequenceNumber", attributes.rq_psn);
  visit("sendSequenceNumber", attributes.sq_psn);
  visit("readDepth", attributes.max_rd_atomic);
  visit("responderDepth", attributes.max_dest_rd_atomic);
  visit("ackTimeout", attributes.timeout);
  visit("retryCount", attributes.retry_cnt);
  visit("receiverNotReadyRetryCount", attributes.rnr_retry);
  visit("receiverNotReadyDelay", attributes.min_rnr_timer);
  visit("notifyWhenDrained", attributes.en_sqd_async_notify);
  visit("migrationState", attributes.path_mig_state);
  visit("alternateAddress", attributes.alt_ah_attr);
  visit("alternatePort", attributes.alt_port_num);
  visit("alternatePkeyIndex", attributes.alt_pkey_index);
  visit("alternateAckTimeout", attributes.alt_timeout);
}

template <typename Field>
Field read(const Napi::Value& value) {
  if constexpr (std::is_same_v<Field, ibv_gid>) {
    return gidFrom(value);
  } else if constexpr (std::is_class_v<Field>) {
    Field structure{};
    eachField(structure, [&](const char* name, auto& field) {
      const Napi::Value given = value.As<Napi::Object>().Get(name);
      if (!given.IsUndefined()) field = read<std::decay_t<decltype(field)>>(given);
    });
    return structure;
  } else {
    return integerOf<Field>(value);
  }
}

template <typename Field>
Napi::Value write(Napi::Env env, Field& value) {
  if constexpr (std::is_same_v<Field, ibv_gid>) {
    return copyOf(env, &value, sizeof value);
  } else if constexpr (std::is_class_v<Field>) {
    Fields object(env);
    eachField(value, [&](const char* name, auto& field) { object.set(name, write(env, field)); });
    return Napi::Object(object);
  } else {
    // Copied, since a driver can report an enumerator that these headers lack.
    uint32_t number = 0;
    if constexpr (std::is_enum_v<Field>) {
      std::memcpy(&number, &value, sizeof number);
    } else {
      number = value;
    }
    return Napi::Number::New(env, number);
  }
}

}  // namespace

ibv_gid gidFrom(const Napi::Value& value) {
  const auto bytes = value.As<Napi::Uint8Array>();
  ibv_gid gid{};
  if (bytes.ByteLength() != sizeof gid) throw SystemError("reading a GID", EINVAL);
  std::memcpy(&gid, bytes.Data(), sizeof gid);
  return gid;
}

ibv_ah_attr addressVectorFrom(const Napi::Value& value) { return read<ibv_ah_attr>(value); }
Napi::Object toObject(Napi::Env env, ibv_ah_attr address) { return write(env, address).As<Napi::Object>(); }

ibv_qp_attr queuePairAttributesFrom(const Napi::Value& value) { return read<ibv_qp_attr>(value); }
Napi::Object toObject(Napi::Env env, ibv_qp_attr attributes) { return write(env, attributes).As<Napi::Object>(); }

}  // namespace rdma
