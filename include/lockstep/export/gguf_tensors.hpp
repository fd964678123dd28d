#pragma once

// A model's tensors, as llama.cpp reads them from GGUF.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "lockstep/export/gguf_names.hpp"
#include "lockstep/export/source.hpp"

namespace lockstep::detail {

/// One tensor of the file, and how its rows come from the model.
struct GgufTensor {
  std::string name{};
  std::vector<std::string> parameters{};  ///< One, or one for each expert, or none for a `table`.
  std::size_t rows = 1;                   ///< Of each parameter.
  std::size_t columns = 0;
  std::vector<float> table{};
  bool transposed = false;  ///< The parameter is [columns, rows].
  /// If set, these give the parameter's row for each of the file's, or its column.
  std::vector<std::size_t> row_order{};
  std::vector<std::size_t> column_order{};
  std::function<float(float)> change{};  ///< Of each value.

  bool is(const char* part) const { return name.find(part) != std::string::npos; }

  /// The order of a layer's outputs, which are a weight's rows or a vector's columns.
  std::vector<std::size_t>& output_order() { return rows == 1 ? column_order : row_order; }
  std::size_t outputs() const { return rows == 1 ? columns : rows; }

  std::vector<float> read(const ExportSource& source, const std::string& parameter,
                          Range range) const {
    std::vector<float> values = transposed ? read_transposed(source, parameter, range)
                                           : read_rows(source, parameter, range);
    for (std::size_t first = 0; !column_order.empty() && first < values.size(); first += columns) {
      const std::vector<float> row(&values[first], &values[first] + columns);
      for (std::size_t column = 0; column < columns; ++column) {
        values[first + column] = row[column_order[column]];
      }
    }
    if (change) {
      std::transform(values.begin(), values.end(), values.begin(), change);
    }
    return values;
  }

 private:
  std::vector<float> read_rows(const ExportSource& source, const std::string& parameter,
                               Range range) const {
    if (row_order.empty()) {
      return source.read(parameter, {range.begin * columns, range.end * columns});
    }
    std::vector<float> values;
    for (std::size_t row = range.begin; row < range.end; ++row) {
      const std::size_t first = row_order[row] * columns;
      const std::vector<float> one = source.read(parameter, {first, first + columns});
      values.insert(values.end(), one.begin(), one.end());
    }
    return values;
  }

  std::vector<float> read_transposed(const ExportSource& source, const std::string& parameter,
                                     Range range) const {
    std::vector<float> values(range.size() * columns);
    for (std::size_t column = 0; column < columns; ++column) {
      const std::vector<float> part =
          source.read(parameter, {column * rows + range.begin, column * rows + range.end});
      for (std::size_t row = 0; row < part.size(); ++row) {
        values[row * columns + column] = part[row];
      }
    }
    return values;
  }
};

inline void adapt_to_llama_cpp(GgufTensor& tensor, const LlamaConfig& config,
                               const Family::Gguf& architecture) {
  if (architecture.interleaves_pairs && (tensor.is(".attn_q.") || tensor.is(".attn_k."))) {
    for (std::size_t output = 0; output < tensor.outputs(); ++output) {
      const std::size_t place = output % config.head_width;
      tensor.output_order().push_back(output - place + place / 2 +
                                      place % 2 * (config.head_width / 2));
    }
  }
  if (config.offset_norms && tensor.is("norm.") && !tensor.is("ssm_norm.")) {
    tensor.change = [](float value) { return value + 1; };
  }
  // GGUF has no key for the scale of the scores, so the queries' norm makes up the difference.
  if (tensor.is(".attn_q_norm.") && architecture.name == "gemma3" && config.score_divisor != 0) {
    // llama.cpp takes any Gemma 3 of 62 layers for the 27B model, whose divisor differs.
    const std::size_t assumed =
        config.layers == 62 ? config.width / config.heads : config.head_width;
    const float gain =
        std::sqrt(static_cast<float>(assumed) / static_cast<float>(config.score_divisor));
    tensor.change = [gain](float value) { return (value + 1) * gain; };
  }
}

inline GgufTensor gguf_table(const char* name, const std::vector<float>& values) {
  return {.name = name, .columns = values.size(), .table = values};
}

/// What Llama 3's scaling divides each rotary frequency by.
inline GgufTensor rotary_table(const LlamaConfig& config) {
  const auto plain = scaled_frequencies(config.head_width, config.theta, {});
  const auto scaled = scaled_frequencies(config.head_width, config.theta, config.scaling);
  std::vector<float> table(plain.size());
  for (std::size_t pair = 0; pair < plain.size(); ++pair) {
    table[pair] = static_cast<float>(plain[pair] / scaled[pair]);
  }
  return gguf_table("rope_freqs.weight", table);
}

inline std::vector<GgufTensor> gguf_tensors(const ExportSource& source) {
  const Family::Gguf& architecture = family_of(source.config()).gguf;
  const auto* decoder = std::get_if<LlamaConfig>(&source.config());
  const std::string body = body_prefix(source.config());
  const bool keeps_post_attention =
      decoder != nullptr && (decoder->output_norms || architecture.name == "qwen35");
  std::vector<GgufTensor> tensors;
  if (decoder != nullptr && decoder->scaling.kind == RotaryScaling::Kind::llama3) {
    tensors.push_back(rotary_table(*decoder));
  }
  std::map<std::string, std::size_t> places;
  for (const TensorSpec& spec : source.tensors()) {
    GgufTensor tensor{.name = gguf_name(keeps_post_attention, body, spec.name),
                      .parameters = {spec.name},
                      .columns = spec.shape.back()};
    if (const auto [place, is_new] = places.emplace(tensor.name, tensors.size()); !is_new) {
      tensors[place->second].parameters.push_back(spec.name);
      continue;
    }
    if (spec.shape.size() >= 2) {  // A convolution's weight has a 1 in the middle.
      tensor.transposed = decoder == nullptr && tensor.name.starts_with("blk.");
      tensor.rows = tensor.transposed ? spec.shape.back() : spec.shape.front();
      tensor.columns = tensor.transposed ? spec.shape.front() : spec.shape.back();
    }
    if (decoder != nullptr) {
      adapt_to_llama_cpp(tensor, *decoder, architecture);
    }
    tensors.push_back(tensor);
  }
  return tensors;
}

}  // namespace lockstep::detail
