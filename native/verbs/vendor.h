#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "support/system-error.h"

namespace rdma {

// The makers whose drivers have a habit that no attribute tells of, by IEEE number.
enum class Vendor : uint32_t {
  kMellanox = 0x02c9,
  kAmazon = 0x1d0f,
  kSoftIwarp = 0x626d74,
};

inline Vendor vendorOf(ibv_context* context) {
  ibv_device_attr device{};
  checkReturned("ibv_query_device", ibv_query_device(context, &device));
  return static_cast<Vendor>(device.vendor_id);
}

}  // namespace rdma
