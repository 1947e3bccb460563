#pragma once

#include <napi.h>

namespace rdma {

// Adds the functions that lib/binding/management.ts declares.
void exportManagement(Napi::Object exports);

}  // namespace rdma
