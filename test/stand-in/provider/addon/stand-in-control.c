// Lets control.js call the preloaded stand-in, which cannot be an addon itself since C programs load it too.
#include <node_api.h>

#include "../control.h"

// Takes a command, a name and numbers.
static napi_value control(napi_env env, napi_callback_info call) {
  napi_value arguments[2 + kControlValues];
  size_t count = 2 + kControlValues;
  char words[2][64] = {"", ""};
  long values[kControlValues] = {0};
  napi_get_cb_info(env, call, &count, arguments, NULL, NULL);
  for (int index = 0; index < 2; index++) {
    napi_get_value_string_utf8(env, arguments[index], words[index], sizeof words[index], NULL);
  }
  for (int index = 0; index < kControlValues; index++) napi_get_value_int64(env, arguments[2 + index], &values[index]);
  napi_value result = NULL;
  napi_create_int64(env, standInControl(words[0], words[1], values), &result);
  return result;
}

NAPI_MODULE_INIT() {
  napi_value function = NULL;
  napi_create_function(env, "control", NAPI_AUTO_LENGTH, control, NULL, &function);
  napi_set_named_property(env, exports, "control", function);
  return exports;
}
