#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/data/json.hpp"
#include "lockstep/models/config_check.hpp"

namespace lockstep {

/// The fields of one object in a config.json. Reading one that is missing leaves the default in
/// place. Every error names the file and the field.
class ConfigFields {
 public:
  using Json = detail::Json;

  /// `prefix` goes before a field's name in errors.
  ConfigFields(const Json& json, std::string prefix) : json_(json), prefix_(std::move(prefix)) {}

  const Json& operator[](const char* key) const { return detail::member(json_, key); }

  bool has(const char* key) const { return json_.contains(key); }

  ConfigFields inside(const char* key) const {
    if (!(*this)[key].is_null() && !(*this)[key].is_object()) {
      refuse(key, "it must be an object");
    }
    return {(*this)[key], prefix_ + key + "."};
  }

  void read(const char* key, std::size_t& size) const {
    if (const Json& value = (*this)[key]; is_set(key, size == 0)) {
      size = value.is_number_unsigned() ? value.get<std::size_t>() : 0;
      if (size < 1 || size > detail::ConfigCheck::most_size) {
        refuse(key, detail::concat("it must be a whole number from 1 to ",
                                   detail::ConfigCheck::most_size));
      }
    }
  }

  void read(const char* key, double& number) const {
    if (const Json& value = (*this)[key]; is_set(key, number == 0)) {
      number = value.is_number() ? value.get<double>() : -1;
      if (number < 0) {
        refuse(key, "it must be a number from 0");
      }
    }
  }

  void read_required(const char* key, double& number) const {
    if ((*this)[key].is_null()) {
      refuse(key, "it must be a number");
    }
    read(key, number);
  }

  /// For a number whose default may also be written as null.
  double number_or(const char* key, double fallback) const {
    if (!(*this)[key].is_null()) {
      read(key, fallback);
    }
    return fallback;
  }

  /// Here null is false, as it is to Python.
  void read(const char* key, bool& flag) const {
    if (json_.contains(key)) {
      const Json& value = (*this)[key];
      if (!value.is_boolean() && !value.is_null()) {
        refuse(key, "it must be true or false");
      }
      flag = value.is_boolean() && value.get<bool>();
    }
  }

  bool is_one_of(const char* key, std::initializer_list<Json> values) const {
    return std::find(values.begin(), values.end(), (*this)[key]) != values.end();
  }

  /// Refuses a field that is set to anything but one of `values`.
  void require(const char* key, std::initializer_list<Json> values, std::string_view why) const {
    if (!(*this)[key].is_null() && !is_one_of(key, values)) {
      refuse(key, why);
    }
  }

  [[noreturn]] void refuse(const char* key, std::string_view why) const {
    detail::fail(prefix_, key, " is ",
                 json_.contains(key) ? detail::brief((*this)[key]) : "missing", ", but ", why);
  }

 private:
  /// Null can stand for a default of 0, which means "none" or "work it out", but for no other.
  bool is_set(const char* key, bool may_be_null) const {
    return json_.contains(key) && !(may_be_null && (*this)[key].is_null());
  }

  const Json& json_;
  std::string prefix_;
};

}  // namespace lockstep
