#pragma once

#include <napi.h>

#include <string>

namespace rdma {

// Builds an object or an array for JavaScript. An assignment could run a setter on a prototype, which could close what
// the caller is using, so this defines each property instead.
class Fields {
 public:
  explicit Fields(Napi::Env env) : object_(Napi::Object::New(env)) {}
  explicit Fields(Napi::Object object) : object_(object) {}
  static Fields array(Napi::Env env) { return Fields(Napi::Array::New(env)); }

  template <typename Value>
  void set(const char* name, const Value& value) {
    napi_value defined = Napi::Value::From(object_.Env(), value);
    object_.DefineProperty(Napi::PropertyDescriptor::Value(name, defined, napi_default_jsproperty));
  }
  void set(const char* name, const Fields& value) { set(name, value.object_); }

  void push(const Napi::Value& value) { set(std::to_string(length_++).c_str(), value); }

  operator Napi::Object() const { return object_; }

 private:
  Napi::Object object_;
  uint32_t length_ = 0;
};

}  // namespace rdma
