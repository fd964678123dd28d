#pragma once

#include <cstddef>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/data/json.hpp"

namespace lockstep {

/// The fields of one object in a config.json. Reading one that is missing leaves the default in
/// place. Every error names the file and the field.
class ConfigFields {
 public:
  using Json = nlohmann::json;

  /// `prefix` goes before a field's name in errors.
  ConfigFields(const Json& json, std::string prefix) : json_(json), prefix_(std::move(prefix)) {}

  const Json& operator[](const char* key) const { return detail::member(json_, key); }

  bool has(const char* key) const { return json_.contains(key); }

  ConfigFields inside(const char* key) const;
  void read(const char* key, std::size_t& size) const;
  void read(const char* key, double& number) const;
  void read_required(const char* key, double& number) const;

  /// For a number whose default may also be written as null.
  double number_or(const char* key, double fallback) const;

  double positive_or(const char* key, double fallback) const;
  /// A list of numbers from 0. It is empty if the field is null or missing.
  std::vector<double> numbers(const char* key) const;
  bool flag_or(const char* key, bool fallback) const;

  /// Here null is false, as it is to Python.
  void read(const char* key, bool& flag) const;

  bool is_one_of(const char* key, std::initializer_list<Json> values) const;

  /// Refuses a field that is set to anything but one of `values`.
  void require(const char* key, std::initializer_list<Json> values, std::string_view why) const;

  [[noreturn]] void refuse(const char* key, std::string_view why) const;

 private:
  /// Null can stand for a default of 0, which means "none" or "work it out", but for no other.
  bool is_set(const char* key, bool may_be_null) const;

  const Json& json_;
  std::string prefix_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/config_fields.ipp"
#endif
