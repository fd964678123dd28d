#pragma once

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <string_view>

#include "lockstep/autograd/shape.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/io/stacked_experts.hpp"

namespace lockstep::detail {

/// The parts of a name such as layers.0.mlp.experts.7.up_proj.lora_B.weight.
struct ExpertName {
  std::string list;  ///< Up to "experts.".
  std::size_t expert = 0;
  bool is_down = false;
  bool is_up = false;
  std::string tensor;  ///< What follows the layer's name.

  static std::optional<ExpertName> of(const TensorSpec& spec) {
    constexpr std::string_view word = "experts.";
    const std::string& name = spec.name;
    const std::size_t at = name.rfind(word);
    if (at == name.npos || spec.shape.size() != 2) {
      return std::nullopt;
    }
    std::size_t expert = 0;
    const char* const end = name.data() + name.size();
    const std::string_view rest(std::from_chars(name.data() + at + word.size(), end, expert).ptr,
                                end);
    for (const std::string_view layer : {".gate_proj.", ".up_proj.", ".down_proj."}) {
      if (rest.starts_with(layer)) {
        return ExpertName{name.substr(0, at + word.size()), expert, layer == ".down_proj.",
                          layer == ".up_proj.", std::string(rest.substr(layer.size()))};
      }
    }
    return std::nullopt;
  }

  StoredPart place(std::size_t experts, std::size_t rows, std::size_t columns) const {
    const std::size_t size = rows * columns;
    const std::size_t halves = is_down ? 1 : 2;
    const std::size_t half = is_up ? 1 : 0;
    if (tensor == "weight") {
      return {list + (is_down ? "down_proj" : "gate_up_proj"),
              {experts, halves * rows, columns},
              (expert * halves + half) * size};
    }
    const std::string stack = list + (is_down ? "" : "base_layer.") + tensor;
    return tensor == "lora_A.weight" ? StoredPart{stack, {experts * rows, columns}, expert * size}
                                     : StoredPart{stack,
                                                  {halves * rows, columns * experts},
                                                  half * size * experts + expert,
                                                  experts};
  }
};

inline void copy_strided(const std::byte* from, std::size_t from_stride, std::byte* to,
                         std::size_t to_stride, std::size_t count, std::size_t width) {
  for (std::size_t index = 0; index < count; ++index) {
    std::memcpy(to + index * to_stride * width, from + index * from_stride * width, width);
  }
}

LOCKSTEP_INLINE std::vector<TensorSpec> specs_of(const std::vector<Exported>& tensors) {
  std::vector<TensorSpec> specs;
  specs.reserve(tensors.size());
  for (const Exported& tensor : tensors) {
    specs.push_back(tensor.spec);
  }
  return specs;
}

LOCKSTEP_INLINE void StoredPart::require_in(const SafetensorsReader& reader) const {
  if (reader.at(name).shape != shape) {
    fail(reader.file_of(name), ": tensor ", name, " has shape ",
         excerpt(describe(reader.at(name).shape)), ", but the model needs ", describe(shape));
  }
}

LOCKSTEP_INLINE void StoredPart::read(const SafetensorsReader& reader, Range elements, DType dtype,
                                      std::byte* out) const {
  const std::size_t width = size_of(dtype);
  if (stride == 1) {
    reader.read(name, {begin + elements.begin, begin + elements.end}, dtype,
                {out, elements.size() * width});
    return;
  }
  for_each_window(elements, 1024, [&](Range window) {
    const Range stored{begin + window.begin * stride, begin + (window.end - 1) * stride + 1};
    std::vector<std::byte> all(stored.size() * width);
    reader.read(name, stored, dtype, all);
    copy_strided(all.data(), stride, out + (window.begin - elements.begin) * width, 1,
                 window.size(), width);
  });
}

LOCKSTEP_INLINE std::map<std::string, StoredPart> stacked_parts(
    const std::vector<TensorSpec>& tensors) {
  std::map<std::string, std::size_t> counts;
  for (const TensorSpec& tensor : tensors) {
    if (const std::optional<ExpertName> name = ExpertName::of(tensor)) {
      counts[name->list] = std::max(counts[name->list], name->expert + 1);
    }
  }
  std::map<std::string, StoredPart> parts;
  for (const TensorSpec& tensor : tensors) {
    if (const std::optional<ExpertName> name = ExpertName::of(tensor)) {
      parts[tensor.name] = name->place(counts[name->list], tensor.shape[0], tensor.shape[1]);
    }
  }
  return parts;
}

/// Writes those of a part's elements that lie in `window` of its stack.
inline void fill_stacked(const Exported& tensor, const StoredPart& part, Range window,
                         std::byte* out) {
  const auto count_before = [&](std::size_t place) {
    return std::min(ceil_div(place - std::min(place, part.begin), part.stride),
                    element_count(tensor.spec.shape));
  };
  const Range own{count_before(window.begin), count_before(window.end)};
  if (own.empty()) {
    return;
  }
  const std::size_t width = size_of(tensor.spec.dtype);
  out += (part.begin + own.begin * part.stride - window.begin) * width;
  std::vector<std::byte> spare(part.stride == 1 ? 0 : own.size() * width);
  tensor.fill(own, spare.empty() ? out : spare.data());
  copy_strided(spare.data(), 1, out, part.stride, spare.size() / width, width);
}

LOCKSTEP_INLINE std::vector<Exported> stack_experts(const std::vector<Exported>& tensors) {
  const std::map<std::string, StoredPart> parts = stacked_parts(specs_of(tensors));
  std::map<std::string, std::vector<std::pair<Exported, StoredPart>>> stacks;
  std::vector<Exported> all;
  for (const Exported& tensor : tensors) {
    if (const auto part = parts.find(tensor.spec.name); part != parts.end()) {
      stacks[part->second.name].emplace_back(tensor, part->second);
    } else {
      all.push_back(tensor);
    }
  }
  for (const auto& stack : stacks) {
    const auto fill = [members = stack.second](Range window, std::byte* out) {
      for (const auto& member : members) {
        fill_stacked(member.first, member.second, window, out);
      }
    };
    const auto& [first, part] = stack.second.front();
    all.push_back({{stack.first, first.spec.dtype, part.shape}, fill});
  }
  return all;
}

}  // namespace lockstep::detail
