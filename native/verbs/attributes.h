#pragma once

#include <infiniband/verbs.h>
#include <napi.h>

namespace rdma {

// Conversions between verbs' attribute structures and the objects of lib/binding/types.ts. Absent fields are 0.

ibv_ah_attr addressVectorFrom(const Napi::Value& value);
Napi::Object toObject(Napi::Env env, ibv_ah_attr address);

ibv_qp_attr queuePairAttributesFrom(const Napi::Value& value);
Napi::Object toObject(Napi::Env env, ibv_qp_attr attributes);

ibv_gid gidFrom(const Napi::Value& value);

}  // namespace rdma
