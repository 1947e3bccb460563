// Gives a test what other addons give services: an ArrayBuffer over a read-only mapping of a file.
#include <node_api.h>
#include <sys/mman.h>

// Takes a descriptor and a length. The mapping lasts as long as the process.
static napi_value mapReadOnly(napi_env env, napi_callback_info call) {
  size_t count = 2;
  napi_value values[2];
  int32_t descriptor = -1;
  uint32_t length = 0;
  napi_value buffer = NULL;
  napi_get_cb_info(env, call, &count, values, NULL, NULL);
  napi_get_value_int32(env, values[0], &descriptor);
  napi_get_value_uint32(env, values[1], &length);
  void* start = mmap(NULL, length, PROT_READ, MAP_SHARED, descriptor, 0);
  if (start != MAP_FAILED) napi_create_external_arraybuffer(env, start, length, NULL, NULL, &buffer);
  return buffer;
}

NAPI_MODULE_INIT() {
  napi_value function = NULL;
  napi_create_function(env, "mapReadOnly", NAPI_AUTO_LENGTH, mapReadOnly, NULL, &function);
  napi_set_named_property(env, exports, "mapReadOnly", function);
  return exports;
}
