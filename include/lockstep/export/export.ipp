#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/export/export.hpp"
#include "lockstep/export/gguf_chat.hpp"
#include "lockstep/export/gguf_families.hpp"
#include "lockstep/export/gguf_tokenizer.hpp"
#include "lockstep/export/source.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/kernels/convert.hpp"

namespace lockstep {

namespace detail {

inline constexpr std::size_t export_window = std::size_t{1} << 18U;  // Values in memory at once.

/// The type of each value or, for q8_0, of each block's scale.
constexpr DType dtype_for(ExportType type) {
  return type == ExportType::f32    ? DType::float32
         : type == ExportType::bf16 ? DType::bfloat16
                                    : DType::float16;
}

inline void check_range(const std::vector<float>& values, ExportType type,
                        const std::string& tensor) {
  constexpr float largest_f16 = 65504;
  const float limit = type == ExportType::f16    ? largest_f16
                      : type == ExportType::q8_0 ? 127 * largest_f16
                                                 : std::numeric_limits<float>::max();
  for (const float value : values) {
    if (!(value <= limit && value >= -limit)) {
      fail("cannot export ", tensor, ": it holds ", value, ", ",
           std::isfinite(value) ? concat("which is too large for ", name_of(type), ". Choose bf16")
                                : "so the weights have diverged or are damaged");
    }
  }
}

inline std::vector<std::byte> encoded(const std::vector<float>& values, ExportType type,
                                      const std::string& tensor) {
  check_range(values, type, tensor);
  std::vector<std::byte> bytes(gguf_bytes(type, values.size()));
  if (type != ExportType::q8_0) {
    convert(values.data(), DType::float32, bytes.data(), dtype_for(type), values.size());
    return bytes;
  }
  for (std::size_t index = 0; index < values.size() / Q8Block::size; ++index) {
    const Q8Block block = quantize_q8(values.data() + index * Q8Block::size);
    std::memcpy(bytes.data() + index * sizeof block, &block, sizeof block);
  }
  return bytes;
}

inline ExportSummary export_folder(const ExportSource& source, const std::filesystem::path& path,
                                   ExportType type) {
  if (type == ExportType::q8_0) {
    fail("the type q8_0 is for GGUF. A Hugging Face folder takes f32, f16 or bf16");
  }
  refuse_part_of_run(path);
  if (is_run_folder(path)) {
    fail("cannot export to ", path.string(), ": it holds a training run, whose model would be ",
         "lost. Give another folder");
  }
  std::vector<Exported> tensors;
  for (const TensorSpec& spec : source.tensors()) {
    const auto fill = [&source, &spec, type](Range window, std::byte* to) {
      std::ranges::copy(encoded(source.read(spec.name, window), type, spec.name), to);
    };
    tensors.push_back({{spec.name, dtype_for(type), spec.shape}, fill});
  }
  sort_for_alignment(tensors);  // As save_weights does, so that equal weights give equal files.
  const PublishedForm form(source.config());
  tensors = form.arranged(tensors);
  ExportSummary summary{.type = type, .tensors = tensors.size()};
  for (const Exported& tensor : tensors) {
    summary.bytes += tensor.spec.bytes();
  }
  OutputFolder out(path);
  stage_config(out, source.config(), dtype_for(type), source.folder());
  if (reads_bytes(source.folder(), source.config())) {
    stage_byte_tokenizer(out);
  }
  export_tensors(
      out / "model.safetensors", tensors, CollectiveIo(source.model(), "export_model"),
      [&](std::vector<TensorSpec>& specs) { return form.restore(specs, source.folder()); });
  summary.set_aside = out.commit();
  return summary;
}

/// Also fills in the `tensors`.
inline GgufHeader gguf_metadata(const ExportSource& source, ExportType type,
                                std::vector<GgufTensor>& tensors) {
  const std::filesystem::path& folder = source.folder();
  const Family& family = family_of(source.config());
  if (family.gguf.name.empty()) {
    fail("cannot export ", family.name, " as GGUF: its Family names no architecture of llama.cpp. ",
         "Export it as a Hugging Face folder instead");
  }
  constexpr std::array<std::size_t, 4> file_types{0, 1, 32, 7};  // llama.cpp's, for each type.
  GgufHeader header;
  header.add_text("general.architecture", family.gguf.name);
  header.add_text("general.type", "model");
  header.add_size("general.file_type", file_types.at(static_cast<std::size_t>(type)));
  header.add_size("general.quantization_version", 2);
  GgufSizes sizes(family);
  std::visit(sizes, source.config());
  tensors = gguf_tensors(source);
  if (const auto* const decoder = std::get_if<LlamaConfig>(&source.config())) {
    GgufFamilies{*decoder, own_fields(source.config()), sizes, tensors}.adapt(family.gguf.name);
  }
  sizes.add_to(header);
  const std::size_t vocabulary = sizes_of(source.config()).vocabulary;
  if (reads_bytes(folder, source.config())) {
    add_byte_tokenizer(header, vocabulary);
  } else if (!Tokenizer::exists_in(folder)) {
    fail(folder.string(), " has no tokenizer, and GGUF needs one. Copy its tokenizer.json there");
  } else {
    GgufTokenizer(folder, vocabulary, base_folder(folder)).add_to(header);
  }
  add_chat_settings(header, folder, base_folder(folder));
  return header;
}

/// llama.cpp takes vectors, positions, routers and convolutions in f32, and a row of q8_0 is whole
/// blocks.
inline ExportType gguf_type(const GgufTensor& tensor, ExportType wanted) {
  if (tensor.rows == 1 || tensor.is("position_embd") || tensor.is("ffn_gate_inp") ||
      tensor.is("conv.conv") || tensor.is("conv1d")) {
    return ExportType::f32;
  }
  const bool ragged = wanted == ExportType::q8_0 && tensor.columns % Q8Block::size != 0;
  return ragged ? ExportType::f16 : wanted;
}

inline ExportSummary export_gguf(const ExportSource& source, const std::filesystem::path& path,
                                 ExportType type) {
  std::vector<GgufTensor> tensors;
  GgufHeader header = gguf_metadata(source, type, tensors);
  for (const GgufTensor& tensor : tensors) {
    header.add_tensor(tensor.name, gguf_type(tensor, type), tensor.rows, tensor.columns,
                      std::max<std::size_t>(tensor.parameters.size(), 1));
  }

  OutputFile out(path);
  out.append(header.bytes());
  ExportSummary summary{.type = type, .tensors = header.tensors()};
  const auto append = [&](std::span<const std::byte> bytes) {
    out.append(bytes);
    summary.bytes += bytes.size();
  };
  const auto align = [&] {
    append(std::vector<std::byte>(round_up(summary.bytes, gguf_alignment) - summary.bytes));
  };
  for (const GgufTensor& tensor : tensors) {
    append(std::as_bytes(std::span(tensor.table)));
    for (const std::string& parameter : tensor.parameters) {
      for_each_window({0, tensor.rows}, ceil_div(export_window, tensor.columns), [&](Range window) {
        append(encoded(tensor.read(source, parameter, window), gguf_type(tensor, type), parameter));
      });
    }
    align();
  }
  out.commit();
  return summary;
}

}  // namespace detail

LOCKSTEP_INLINE ExportSummary export_model(const ModelSource& model,
                                           const std::filesystem::path& out,
                                           const ExportOptions& options) {
  const detail::ExportSource source(model, options.base_type);
  const DType stored = source.stored_type();
  const ExportType type = options.type.value_or(stored == DType::bfloat16  ? ExportType::bf16
                                                : stored == DType::float16 ? ExportType::f16
                                                                           : ExportType::f32);
  if (options.format == ExportFormat::hf) {
    return detail::export_folder(source, out, type);
  }
  ExportSummary summary;
  write_owned_file(out, [&](const std::filesystem::path& staged) {
    summary = detail::export_gguf(source, staged, type);
  });
  return summary;
}

}  // namespace lockstep
