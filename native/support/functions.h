#pragma once

#include <napi.h>

#include <cstdint>
#include <system_error>
#include <type_traits>

#include "support/fields.h"
#include "support/system-error.h"

namespace rdma {

using Call = const Napi::CallbackInfo&;

inline Napi::Error toError(Napi::Env env, const SystemError& failure) {
  Napi::Error error = Napi::Error::New(env, failure.syscall);
  Fields fields(error.Value());
  fields.set("syscall", failure.syscall);
  fields.set("errno", failure.number);
  return error;
}

// Exports a function, and lets no C++ exception out of it. Reading a property can run JavaScript, which can close
// anything, so a function reads all its arguments before it takes a resource, and builds its result with Fields.
template <typename Result>
void define(Napi::Object exports, const char* name, Result (*function)(Call)) {
  auto guarded = [function, name](Call call) -> Napi::Value {
    try {
      if constexpr (std::is_void_v<Result>) {
        function(call);
        return call.Env().Undefined();
      } else {
        return Napi::Value::From(call.Env(), function(call));
      }
    } catch (const SystemError& failure) {
      throw toError(call.Env(), failure);
    } catch (const std::bad_alloc&) {
      throw toError(call.Env(), SystemError(name, ENOMEM));
    } catch (const std::system_error& failure) {
      throw toError(call.Env(), SystemError(name, failure.code().value()));
    }
  };
  Fields(exports).set(name, Napi::Function::New(exports.Env(), guarded, name));
}

template <typename Integer = uint32_t>
Integer integerOf(const Napi::Value& value) {
  return static_cast<Integer>(value.As<Napi::Number>().Int64Value());
}

inline bool booleanOf(const Napi::Value& value) { return value.As<Napi::Boolean>().Value(); }

inline Napi::Buffer<uint8_t> copyOf(Napi::Env env, const void* bytes, size_t length) {
  if (bytes == nullptr || length == 0) return Napi::Buffer<uint8_t>::New(env, 0);
  return Napi::Buffer<uint8_t>::Copy(env, static_cast<const uint8_t*>(bytes), length);
}

}  // namespace rdma
