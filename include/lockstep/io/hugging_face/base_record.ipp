#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/portable_path.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE BaseType base_type_named(const Json& name) {
  for (const BaseType type : {BaseType::bf16, BaseType::q8, BaseType::q4}) {
    if (name == std::string(name_of(type))) {
      return type;
    }
  }
  return BaseType::f32;
}

LOCKSTEP_INLINE BaseRecord BaseRecord::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / adapter_config_file;
  const Json json = read_json(file);
  const ConfigFields fields(json, file.string() + ": ");
  const ConfigFields own = fields.inside("auto_mapping").inside("lockstep");
  const auto text = [](const ConfigFields& in, const char* key) {
    if (!in[key].is_null() && !in[key].is_string()) {
      in.refuse(key, "it must be a string");
    }
    return in[key].is_null() ? std::string() : in[key].get<std::string>();
  };
  BaseRecord record{.name = read_adapter_config(folder).base,
                    .revision = text(fields, "revision"),
                    .hash = text(own, "base_hash"),
                    .path = text(own, "base_path")};
  own.require("base_type", {"f32", "bf16", "q8", "q4"}, "it must be f32, bf16, q8 or q4");
  record.type = base_type_named(own["base_type"]);
  return record;
}

LOCKSTEP_INLINE BaseRecord BaseRecord::naming(std::filesystem::path base,
                                              const std::filesystem::path& folder) {
  base = base.has_filename() ? base : base.parent_path();
  if (const std::string hub_name = hub_name_of(base); !hub_name.empty()) {
    const auto newest = find_in_hub_cache(hub_name);
    const bool is_main = newest && newest->filename() == base.filename();
    return {.name = hub_name, .revision = is_main ? "" : base.filename()};
  }
  const std::filesystem::path down = way_down(portable_path(base, folder));
  return {.name = base.is_relative() ? base : portable_path(base, "."),
          .path = down.empty() ? "." : down};
}

LOCKSTEP_INLINE void BaseRecord::write(Json& json) const {
  json["base_model_name_or_path"] = name.empty() ? Json() : Json(name);
  if (!revision.empty()) {
    json["revision"] = revision;
  }
  Json& own = json["auto_mapping"]["lockstep"];
  own["base_type"] = std::string(name_of(type));
  if (!hash.empty()) {
    own["base_hash"] = hash;
    own["base_path"] = path.empty() ? Json() : Json(path);
  }
}

LOCKSTEP_INLINE std::vector<std::filesystem::path> BaseRecord::candidates(
    const std::filesystem::path& folder) const {
  if (is_whole_model(folder)) {
    return {folder};
  }
  std::vector<std::filesystem::path> places;
  if (!name.empty()) {
    places = {name, cached_revision(name, revision.empty() ? "main" : revision).value_or(name),
              folder / name, folder / ".." / name, folder / "../.." / name};
  }
  if (!hash.empty()) {
    for (const std::string& way : {path, name}) {
      if (!way.empty()) {
        const std::vector<std::filesystem::path> more = places_of(way, folder);
        places.insert(places.end(), more.begin(), more.end());
      }
    }
    if (is_hub_name(name)) {
      const std::filesystem::path snapshots = cached_repository(name) / "snapshots";
      for (const std::string& commit : names_in_folder(snapshots)) {
        places.push_back(snapshots / commit);
      }
    }
  }
  std::erase_if(places, [](const std::filesystem::path& place) { return !is_whole_model(place); });
  return places;
}

LOCKSTEP_INLINE void BaseRecord::require(const ModelFiles& files,
                                         const std::filesystem::path& folder) const {
  if (!hash.empty() && files.hash() != hash) {
    fail("the model in ", files.folder().string(), " is not the one that the adapter in ",
         folder.string(), " was trained on: its weights or config.json have changed, so its hash ",
         "is ", files.hash(), ", not ", excerpt(hash), ". Set base_model_name_or_path in ",
         adapter_config_file, " to the original model. To use this one anyway, remove base_hash");
  }
}

LOCKSTEP_INLINE std::optional<std::filesystem::path> find_base(
    const std::filesystem::path& folder) {
  const BaseRecord record = BaseRecord::read(folder);
  for (const std::filesystem::path& place : record.candidates(folder)) {
    try {
      if (record.hash.empty() || ModelFiles(place).hash() == record.hash) {
        return place;
      }
    } catch (const Error&) {
      continue;  // A damaged model is not the base, and a later one may be.
    }
  }
  return std::nullopt;
}

LOCKSTEP_INLINE std::optional<std::filesystem::path> find_unchanged_base(
    const std::filesystem::path& folder) {
  std::optional<std::filesystem::path> base = find_base(folder);
  if (!base) {
    const BaseRecord record = BaseRecord::read(folder);
    for (const std::filesystem::path& place : record.candidates(folder)) {
      record.require(ModelFiles(place), folder);
    }
  }
  return base;
}

LOCKSTEP_INLINE std::filesystem::path base_folder(const std::filesystem::path& folder) {
  if (!is_adapter_folder(folder)) {
    return folder;
  }
  if (const std::optional<std::filesystem::path> base = find_unchanged_base(folder)) {
    return *base;
  }
  const BaseRecord record = BaseRecord::read(folder);
  const std::string& name = record.name;
  const std::string file = (folder / adapter_config_file).string();
  if (name.empty()) {
    fail(file, " names no base model. Set base_model_name_or_path in it. If the adapter ",
         "was trained on new, random weights, those were not saved");
  }
  if (!record.revision.empty() && is_hub_name(name) && !is_present(name)) {
    fail(file, " is an adapter for the revision ", excerpt(record.revision), " of ", name,
         ", which is not in the Hugging Face cache. Download it with fetch_model, or ",
         "set revision to null for the main one");
  }
  const std::filesystem::path beside = folder / ".." / std::filesystem::path(name).filename();
  fail(file, " is an adapter for ", excerpt(name),
       ", but no folder of that name has config.json and safetensors weights. Correct "
       "base_model_name_or_path",
       is_whole_model(beside) ? ", perhaps to " + beside.lexically_normal().string() : "",
       is_hub_name(name) && record.path.empty() ? ". " + hub_advice(name) : "");
}

}  // namespace lockstep::detail
