#include <endian.h>
#include <sys/socket.h>

#include <cstring>

#include "cm/identifier.h"
#include "verbs/attributes.h"
#include "verbs/context.h"

namespace rdma {
namespace {

Identifier& identifierFrom(Call call) { return Resource::from<Identifier>(call[0]); }

// A socket address, as lib/cm/socket-address.ts encodes it.
class Address {
 public:
  explicit Address(const Napi::Value& value) : given_(!value.IsUndefined()) {
    if (!given_) return;
    const auto bytes = value.As<Napi::Uint8Array>();
    std::memcpy(&storage_, bytes.Data(), std::min(bytes.ByteLength(), sizeof storage_));
  }

  sockaddr* get() { return given_ ? reinterpret_cast<sockaddr*>(&storage_) : nullptr; }
  const sockaddr_storage& storage() const { return storage_; }

 private:
  bool given_;
  sockaddr_storage storage_{};
};

std::vector<uint8_t> privateDataFrom(const Napi::Value& value) {
  const auto bytes = value.As<Napi::Uint8Array>();
  // The length field has 8 bits, and would wrap.
  if (bytes.ByteLength() > UINT8_MAX) throw SystemError("copying private data", EMSGSIZE);
  return {bytes.Data(), bytes.Data() + bytes.ByteLength()};
}

rdma_conn_param parametersFrom(const Napi::Value& value, const std::vector<uint8_t>& privateData) {
  const auto given = value.As<Napi::Object>();
  rdma_conn_param parameters{};
  parameters.private_data = privateData.data();
  parameters.private_data_len = privateData.size();
  parameters.qp_num = integerOf(given["queuePairNumber"]);
  parameters.srq = booleanOf(given["sharesReceives"]) ? 1 : 0;
  parameters.initiator_depth = integerOf<uint8_t>(given["readDepth"]);
  parameters.responder_resources = integerOf<uint8_t>(given["responderDepth"]);
  parameters.retry_count = integerOf<uint8_t>(given["retryCount"]);
  parameters.rnr_retry_count = integerOf<uint8_t>(given["receiverNotReadyRetryCount"]);
  parameters.flow_control = 1;
  return parameters;
}

Napi::Object createIdentifier(Call call) {
  Environment& environment = Environment::of(call.Env());
  rdma_cm_id* id = nullptr;
  checkErrno("rdma_create_id", rdma_create_id(EventChannel::of(environment).verbs().get(), &id, nullptr,
                                              integerOf<rdma_port_space>(call[0])));
  return Resource::open<Identifier>(environment, id).expose();
}

void setIdentifierOption(Call call) {
  const int option = integerOf<int>(call[1]);
  int word = integerOf<int>(call[2]);
  auto byte = static_cast<uint8_t>(word);
  const bool isByte = option == RDMA_OPTION_ID_TOS || option == RDMA_OPTION_ID_ACK_TIMEOUT;
  checkErrno("rdma_set_option", rdma_set_option(identifierFrom(call).verbs(), RDMA_OPTION_ID, option,
                                                isByte ? static_cast<void*>(&byte) : &word, isByte ? 1 : sizeof word));
}

void bindAddress(Call call) {
  Address address(call[1].As<Napi::Uint8Array>());
  checkErrno("rdma_bind_addr", rdma_bind_addr(identifierFrom(call).verbs(), address.get()));
}

void startListening(Call call) {
  checkErrno("rdma_listen", rdma_listen(identifierFrom(call).verbs(), integerOf<int>(call[1])));
}

void resolveAddress(Call call) {
  Address source(call[1]);
  Address destination(call[2].As<Napi::Uint8Array>());
  const int timeout = integerOf<int>(call[3]);
  checkErrno("rdma_resolve_addr",
             rdma_resolve_addr(identifierFrom(call).verbs(), source.get(), destination.get(), timeout));
}

void resolveRoute(Call call) { identifierFrom(call).resolveRoute(integerOf<int>(call[1])); }

Napi::Object describePath(Napi::Env env, const ibv_sa_path_rec& record) {
  Fields path(env);
  path.set("sourceGid", copyOf(env, &record.sgid, sizeof record.sgid));
  path.set("destinationGid", copyOf(env, &record.dgid, sizeof record.dgid));
  path.set("sourceLid", be16toh(record.slid));
  path.set("destinationLid", be16toh(record.dlid));
  path.set("pkey", be16toh(record.pkey));
  path.set("flowLabel", be32toh(record.flow_label));
  path.set("serviceLevel", record.sl);
  path.set("trafficClass", record.traffic_class);
  path.set("hopLimit", record.hop_limit);
  path.set("mtu", record.mtu);
  path.set("rate", record.rate);
  path.set("packetLifetime", record.packet_life_time);
  return path;
}

Napi::Object queryIdentifier(Call call) {
  const rdma_cm_id* id = identifierFrom(call).verbs();
  const Napi::Env env = call.Env();
  Fields result(env);
  result.set("local", copyOf(env, &id->route.addr.src_storage, sizeof(sockaddr_storage)));
  result.set("remote", copyOf(env, &id->route.addr.dst_storage, sizeof(sockaddr_storage)));
  result.set("port", id->port_num);
  if (id->verbs != nullptr) {
    result.set("deviceKey", keyOf(id->verbs->device));
    result.set("firstDeviceName", ibv_get_device_name(id->verbs->device));
  }
  if (id->route.num_paths > 0 && id->route.path_rec != nullptr)
    result.set("path", describePath(env, *id->route.path_rec));
  return result;
}

// Only those that the mask selects: building all forty costs more than the rest of a handshake's calls.
Napi::Object describeSelected(Napi::Env env, const ibv_qp_attr& attributes, int mask) {
  if ((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)) != 0) return toObject(env, attributes);
  Fields selected(env);
  const auto select = [&](int bit, const char* name, uint32_t value) {
    if ((mask & bit) != 0) selected.set(name, value);
  };
  select(IBV_QP_PORT, "port", attributes.port_num);
  select(IBV_QP_PKEY_INDEX, "pkeyIndex", attributes.pkey_index);
  select(IBV_QP_PATH_MTU, "mtu", attributes.path_mtu);
  select(IBV_QP_DEST_QPN, "remoteQueuePairNumber", attributes.dest_qp_num);
  select(IBV_QP_RQ_PSN, "receiveSequenceNumber", attributes.rq_psn);
  select(IBV_QP_SQ_PSN, "sendSequenceNumber", attributes.sq_psn);
  select(IBV_QP_MAX_QP_RD_ATOMIC, "readDepth", attributes.max_rd_atomic);
  select(IBV_QP_MAX_DEST_RD_ATOMIC, "responderDepth", attributes.max_dest_rd_atomic);
  select(IBV_QP_TIMEOUT, "ackTimeout", attributes.timeout);
  select(IBV_QP_RETRY_CNT, "retryCount", attributes.retry_cnt);
  select(IBV_QP_RNR_RETRY, "receiverNotReadyRetryCount", attributes.rnr_retry);
  select(IBV_QP_MIN_RNR_TIMER, "receiverNotReadyDelay", attributes.min_rnr_timer);
  if ((mask & IBV_QP_AV) != 0) selected.set("address", toObject(env, attributes.ah_attr));
  return selected;
}

// The attributes and mask that rdma_cm wants for a queue pair's next state. The caller supplies the state and the
// access.
Napi::Object attributesForState(Call call) {
  ibv_qp_attr attributes{};
  attributes.qp_state = integerOf<ibv_qp_state>(call[1]);
  int mask = 0;
  checkErrno("rdma_init_qp_attr", rdma_init_qp_attr(identifierFrom(call).boundVerbs(), &attributes, &mask));
  Fields result(call.Env());
  result.set("attributes", describeSelected(call.Env(), attributes, mask));
  result.set("mask", mask);
  return result;
}

void attachQueuePair(Call call) { identifierFrom(call).attach(Resource::from<QueuePair>(call[1])); }

void keepAlive(Call call) { identifierFrom(call).keepAlive(booleanOf(call[1])); }

void connect(Call call) {
  std::vector<uint8_t> privateData = privateDataFrom(call[2]);
  const rdma_conn_param parameters = parametersFrom(call[1], privateData);
  identifierFrom(call).connect(parameters, std::move(privateData));
}

void establish(Call call) { checkErrno("rdma_establish", rdma_establish(identifierFrom(call).boundVerbs())); }

void accept(Call call) {
  const std::vector<uint8_t> privateData = privateDataFrom(call[2]);
  rdma_conn_param parameters = parametersFrom(call[1], privateData);
  checkErrno("rdma_accept", rdma_accept(identifierFrom(call).boundVerbs(), &parameters));
}

void reject(Call call) {
  const std::vector<uint8_t> privateData = privateDataFrom(call[1]);
  checkErrno("rdma_reject", rdma_reject(identifierFrom(call).boundVerbs(), privateData.data(), privateData.size()));
}

void disconnect(Call call) { checkErrno("rdma_disconnect", rdma_disconnect(identifierFrom(call).boundVerbs())); }

// Fails harmlessly if the connection is established already.
void notifyEstablished(Call call) { rdma_notify(identifierFrom(call).boundVerbs(), IBV_EVENT_COMM_EST); }

void joinMulticast(Call call) {
  const Address group(call[1]);
  identifierFrom(call).join(group.storage());
}

// Workers that share a port meet over a Unix socket, and Node cannot tell who is at its other end.
uint32_t userOfPeer(Call call) {
  ucred credentials{};
  socklen_t length = sizeof credentials;
  checkErrno("getsockopt", getsockopt(integerOf<int>(call[0]), SOL_SOCKET, SO_PEERCRED, &credentials, &length));
  return credentials.uid;
}

}  // namespace

void exportIdentifiers(Napi::Object exports) {
  define(exports, "createIdentifier", createIdentifier);
  define(exports, "setIdentifierOption", setIdentifierOption);
  define(exports, "bindAddress", bindAddress);
  define(exports, "startListening", startListening);
  define(exports, "resolveAddress", resolveAddress);
  define(exports, "resolveRoute", resolveRoute);
  define(exports, "queryIdentifier", queryIdentifier);
  define(exports, "attributesForState", attributesForState);
  define(exports, "attachQueuePair", attachQueuePair);
  define(exports, "keepAlive", keepAlive);
  define(exports, "connect", connect);
  define(exports, "establish", establish);
  define(exports, "accept", accept);
  define(exports, "reject", reject);
  define(exports, "disconnect", disconnect);
  define(exports, "notifyEstablished", notifyEstablished);
  define(exports, "joinMulticast", joinMulticast);
  define(exports, "userOfPeer", userOfPeer);
}

}  // namespace rdma
