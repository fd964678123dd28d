#pragma once

#include <algorithm>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/config_fields.hpp"
#include "lockstep/models/config_check.hpp"

namespace lockstep {

LOCKSTEP_INLINE ConfigFields ConfigFields::inside(const char* key) const {
  if (!(*this)[key].is_null() && !(*this)[key].is_object()) {
    refuse(key, "it must be an object");
  }
  return {(*this)[key], prefix_ + key + "."};
}

LOCKSTEP_INLINE void ConfigFields::read(const char* key, std::size_t& size) const {
  if (const Json& value = (*this)[key]; is_set(key, size == 0)) {
    size = value.is_number_unsigned() ? value.get<std::size_t>() : 0;
    if (size < 1 || size > detail::ConfigCheck::most_size) {
      refuse(key, detail::concat("it must be a whole number from 1 to ",
                                 detail::ConfigCheck::most_size));
    }
  }
}

LOCKSTEP_INLINE void ConfigFields::read(const char* key, double& number) const {
  if (const Json& value = (*this)[key]; is_set(key, number == 0)) {
    number = value.is_number() ? value.get<double>() : -1;
    if (number < 0) {
      refuse(key, "it must be a number from 0");
    }
  }
}

LOCKSTEP_INLINE void ConfigFields::read_required(const char* key, double& number) const {
  if ((*this)[key].is_null()) {
    refuse(key, "it must be a number");
  }
  read(key, number);
}

LOCKSTEP_INLINE double ConfigFields::number_or(const char* key, double fallback) const {
  if (!(*this)[key].is_null()) {
    read(key, fallback);
  }
  return fallback;
}

LOCKSTEP_INLINE void ConfigFields::read(const char* key, bool& flag) const {
  if (json_.contains(key)) {
    const Json& value = (*this)[key];
    if (!value.is_boolean() && !value.is_null()) {
      refuse(key, "it must be true or false");
    }
    flag = value.is_boolean() && value.get<bool>();
  }
}

LOCKSTEP_INLINE double ConfigFields::positive_or(const char* key, double fallback) const {
  const double number = number_or(key, fallback);
  if (number == 0) {
    refuse(key, "it must be above 0");
  }
  return number;
}

LOCKSTEP_INLINE std::vector<double> ConfigFields::numbers(const char* key) const {
  const Json& list = (*this)[key];
  const auto is_number = [](const Json& each) { return each.is_number() && each >= 0; };
  if (!list.is_null() && (!list.is_array() || !std::all_of(list.begin(), list.end(), is_number))) {
    refuse(key, "it must be a list of numbers from 0");
  }
  return list.is_null() ? std::vector<double>() : list.get<std::vector<double>>();
}

LOCKSTEP_INLINE bool ConfigFields::flag_or(const char* key, bool fallback) const {
  read(key, fallback);
  return fallback;
}

LOCKSTEP_INLINE bool ConfigFields::is_one_of(const char* key,
                                             std::initializer_list<Json> values) const {
  return std::find(values.begin(), values.end(), (*this)[key]) != values.end();
}

LOCKSTEP_INLINE void ConfigFields::require(const char* key, std::initializer_list<Json> values,
                                           std::string_view why) const {
  if (!(*this)[key].is_null() && !is_one_of(key, values)) {
    refuse(key, why);
  }
}

LOCKSTEP_INLINE void ConfigFields::refuse(const char* key, std::string_view why) const {
  detail::fail(prefix_, key, " is ", json_.contains(key) ? detail::brief((*this)[key]) : "missing",
               ", but ", why);
}

LOCKSTEP_INLINE bool ConfigFields::is_set(const char* key, bool may_be_null) const {
  return json_.contains(key) && !(may_be_null && (*this)[key].is_null());
}

}  // namespace lockstep
