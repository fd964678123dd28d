#pragma once

// Version 1 of the checkpoint format. tests/io/fixtures/version_1 is a small example.
//
// A part file holds its elements end to end, in the order of `arrays`, little-endian, with no
// header or padding. Checksums are XXH64 with seed 0, as `xxhsum` prints them. manifest.json has:
//
//   checksum           that of all bytes after the first line, which is {"checksum": "DIGITS",
//   version            a later one is an error, and loading does not try an older checkpoint
//   step               the steps done
//   data_position      a number for the caller's own place in its data
//   notes              [key, value] pairs. A string that is not UTF-8 is a list of its bytes.
//   random             `seed`, and the counters `parameters`, `step` and `site`
//   loss_scale         `scale` and `clean_steps`, or null at full precision
//   later_loss_scales  the same for each further 16-bit model, if the optimizer steps several
//   optimizer          its name
//   groups             each parameter group's options, with `lr_ratio` if the ratio of its learning
//                      rate to the first group's has changed since it was added
//   parts              each part's `bytes` and `checksum`, in the order of their numbers
//   arrays             for each array:
//     name             parameter/NAME, buffer/NAME or state/NAME/SLOT
//     dtype, shape     such as "float32" and [768, 3072]; state is one-dimensional
//     frozen, steps    for a parameter, which has no state before its first step
//     group            for a parameter; null if the optimizer does not have it
//     runs             [part, count] pairs. Each says that the array's next `count` elements, in
//                      row-major order, are in that part.
//
// Islands that compress have the slot "island I/residual". DiLoCo has "island I/weights", "island
// I/steps taken" and "island I/SLOT" in place of the optimizer's slots, and "outer momentum". Its
// first parameter also has "inner steps", the count since the last outer step.
//
// Each tensor-parallel slice is an array of its own, named like mlp.up.slice_1.weight. With
// adapters the frozen base is left out, and the note `adapters` has their scale and the base's
// hash. The names of SLOT are:
//
//   SGD                momentum, if it has any
//   AdamW, Adam        first_moment, second_moment
//   AdamW8             first_code and second_code, a byte for each element; first_scale and
//                      second_scale, one for each 256 elements
//   Adafactor          row_variance and column_variance, or variance for a vector
//   RMSprop            mean_square, and momentum and mean as its options need
//   Averaged<Opt>      moving_average, and those of Opt

#include <nlohmann/json.hpp>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/io/checkpoint/manifest.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/safetensors/header.hpp"

namespace lockstep::detail {

inline constexpr std::uint64_t checkpoint_version = 1;

LOCKSTEP_INLINE std::string sealed(std::string_view body) {
  return concat(R"({"checksum": ")", Checksum().add(std::as_bytes(std::span{body})).text(), "\",\n",
                body);
}

/// JSON strings are UTF-8, so other bytes go as a list of numbers.
inline Json bytes_json(const std::string& bytes) {
  if (valid_utf8_prefix(bytes) == bytes.size()) {
    return bytes;
  }
  return std::vector<std::uint8_t>(bytes.begin(), bytes.end());
}

inline Json array_json(const SavedArray& array) {
  Json json{{"name", bytes_json(array.name)},
            {"dtype", std::string(name_of(array.dtype))},
            {"shape", array.shape},
            {"frozen", array.frozen},
            {"group", array.group ? Json(*array.group) : Json()},
            {"steps", array.steps},
            {"runs", Json::array()}};
  for (const SavedArray::Run& run : array.runs) {
    json["runs"].push_back(std::vector{run.part, run.count});
  }
  return json;
}

LOCKSTEP_INLINE std::string manifest_text(const Manifest& manifest) {
  std::string body;
  const auto put = [&](const char* key, const Json& value) {
    body += concat(body.empty() ? "\"" : ",\n\"", key, "\": ");
    const bool in_lines = value.is_array() && !value.empty();
    for (std::size_t index = 0; in_lines && index < value.size(); ++index) {
      body += (index == 0 ? "[\n  " : ",\n  ") + value[index].dump();
    }
    body += in_lines ? "]" : value.dump();
  };
  const auto put_list = [&](const char* key, const auto& items, const auto& convert) {
    Json list = Json::array();
    for (const auto& item : items) {
      list.push_back(convert(item));
    }
    put(key, list);
  };
  const RandomState& random = manifest.random;
  put("version", checkpoint_version);
  put("step", manifest.info.step);
  put("data_position", manifest.info.data_position);
  put_list("notes", manifest.info.notes, [](const auto& note) {
    return Json::array({bytes_json(note.first), bytes_json(note.second)});
  });
  put("random", {{"seed", random.seed},
                 {"parameters", random.parameters},
                 {"step", random.step},
                 {"site", random.site}});
  const auto scale_json = [](const LossScale& scale) {
    return Json{{"scale", scale.scale}, {"clean_steps", scale.clean_steps}};
  };
  put("loss_scale", manifest.loss_scale ? scale_json(*manifest.loss_scale) : Json());
  if (!manifest.later_loss_scales.empty()) {
    put_list("later_loss_scales", manifest.later_loss_scales, scale_json);
  }
  put("optimizer", manifest.rule);
  put("groups", manifest.groups);
  put_list("parts", manifest.parts, [](const SavedPart& part) {
    return Json{{"bytes", part.bytes}, {"checksum", part.checksum}};
  });
  put_list("arrays", manifest.arrays, array_json);
  return sealed(body + "}\n");
}

LOCKSTEP_INLINE Manifest ManifestParser::parse(std::string_view text) const {
  const Json json = parse_json(text, file_);
  const Json& version = member(json, "version");
  if (version.is_number_unsigned() && version.get<std::uint64_t>() > checkpoint_version) {
    throw NewerFormat(concat(file_, " has format version ", brief(version),
                             ", but this Lockstep reads up to version ", checkpoint_version,
                             ". Use a newer Lockstep, or remove that checkpoint"));
  }
  if (text != sealed(text.substr(text.find('\n') + 1))) {
    fail(file_, " is corrupt: it does not match its checksum");
  }
  check(version == checkpoint_version, "version", version);

  Manifest manifest;
  manifest.info = {.step = whole(json, "step"), .data_position = whole(json, "data_position")};
  for (const Json& note : list(json, "notes")) {
    check(note.is_array() && note.size() == 2, "a note", note);
    manifest.info.notes[bytes(note[0], "a note")] = bytes(note[1], "a note");
  }
  const Json& random = member(json, "random");
  manifest.random = {whole(random, "seed"), whole(random, "parameters"), whole(random, "step"),
                     whole(random, "site")};
  if (const Json& scale = member(json, "loss_scale"); !scale.is_null()) {
    manifest.loss_scale = loss_scale(scale);
  }
  if (json.contains("later_loss_scales")) {
    for (const Json& scale : list(json, "later_loss_scales")) {
      manifest.later_loss_scales.push_back(loss_scale(scale));
    }
  }
  manifest.rule = bytes(member(json, "optimizer"), "optimizer");
  for (const Json& group : list(json, "groups")) {
    const auto is_number = [](const Json& value) { return value.is_number(); };
    check(group.contains("lr") && std::all_of(group.begin(), group.end(), is_number), "a group",
          group);
    manifest.groups.push_back(group.get<std::map<std::string, double>>());
  }
  for (const Json& part : list(json, "parts")) {
    manifest.parts.push_back({whole(part, "bytes"), bytes(member(part, "checksum"), "checksum")});
  }
  for (const Json& entry : list(json, "arrays")) {
    manifest.arrays.push_back(array(entry));
  }
  check_tiling(manifest);
  return manifest;
}

LOCKSTEP_INLINE void ManifestParser::check(bool holds, std::string_view what,
                                           const Json& value) const {
  if (!holds) {
    fail(file_, " is corrupt: ", what, " cannot be ", brief(value));
  }
}

LOCKSTEP_INLINE std::uint64_t ManifestParser::whole(const Json& object, const char* key) const {
  const Json& value = member(object, key);
  check(value.is_number_unsigned(), key, value);
  return value.get<std::uint64_t>();
}

LOCKSTEP_INLINE std::int64_t ManifestParser::counter(const Json& object, const char* key) const {
  check(whole(object, key) < std::uint64_t{1} << 62U, key, member(object, key));
  return static_cast<std::int64_t>(whole(object, key));
}

LOCKSTEP_INLINE LossScale ManifestParser::loss_scale(const Json& json) const {
  const Json& value = member(json, "scale");
  check(value.is_number() && value.get<double>() > 0, "the loss scale", value);
  return {value.get<double>(), counter(json, "clean_steps")};
}

LOCKSTEP_INLINE const Json& ManifestParser::list(const Json& object, const char* key) const {
  const Json& value = member(object, key);
  check(value.is_array(), key, value);
  return value;
}

LOCKSTEP_INLINE std::string ManifestParser::bytes(const Json& value, const char* what) const {
  if (value.is_string()) {
    return value.get<std::string>();
  }
  check(value.is_array(), what, value);
  std::string text;
  for (const Json& byte : value) {
    check(byte.is_number_unsigned() && byte.get<std::uint64_t>() < 256, what, value);
    text += static_cast<char>(byte.get<std::uint8_t>());
  }
  return text;
}

LOCKSTEP_INLINE DType ManifestParser::dtype(const Json& name) const {
  for (const SafetensorsType& type : safetensors_types) {
    if (type.dtype && name == std::string(name_of(*type.dtype))) {
      return *type.dtype;
    }
  }
  fail(file_, " is corrupt: dtype cannot be ", brief(name));
}

LOCKSTEP_INLINE SavedArray ManifestParser::array(const Json& json) const {
  const Json& frozen = member(json, "frozen");
  check(frozen.is_boolean(), "frozen", frozen);
  SavedArray array{.name = bytes(member(json, "name"), "name"),
                   .dtype = dtype(member(json, "dtype")),
                   .shape = parse_sizes(json, "shape", file_ + " is corrupt: an array"),
                   .frozen = frozen.get<bool>(),
                   .steps = counter(json, "steps")};
  if (!member(json, "group").is_null()) {
    array.group = whole(json, "group");
  }
  for (const Json& run : list(json, "runs")) {
    check(run.is_array() && run.size() == 2 && run[0].is_number_unsigned() &&
              run[1].is_number_unsigned(),
          "a run", run);
    array.runs.push_back({run[0].get<std::size_t>(), run[1].get<std::size_t>()});
  }
  return array;
}

LOCKSTEP_INLINE void ManifestParser::check_tiling(const Manifest& manifest) const {
  std::vector<SavedPart> unfilled = manifest.parts;
  for (const SavedArray& array : manifest.arrays) {
    const std::string what = file_ + " is corrupt: array " + excerpt(array.name);
    const std::size_t width = size_of(array.dtype);
    std::size_t missing = tensor_bits(array.shape, 8 * width, what) / (8 * width);
    for (const SavedArray::Run& run : array.runs) {
      if (run.count > missing || run.part >= unfilled.size() ||
          run.count * width > unfilled[run.part].bytes) {
        fail(what, " has a run that goes past its own end, or its part's");
      }
      missing -= run.count;
      unfilled[run.part].bytes -= run.count * width;
    }
    if (missing != 0) {
      fail(what, " has ", missing, " elements in no part");
    }
  }
  for (const SavedPart& part : unfilled) {
    if (part.bytes != 0) {
      fail(file_, " is corrupt: a part has ", part.bytes, " bytes that belong to no array");
    }
  }
}

LOCKSTEP_INLINE Manifest read_manifest(const std::filesystem::path& checkpoint) {
  const File file = open_regular(checkpoint / "manifest.json");
  check_json_size(file.size(), file.name());
  return ManifestParser(file.name()).parse(read_head(file, max_json_bytes));
}

}  // namespace lockstep::detail
