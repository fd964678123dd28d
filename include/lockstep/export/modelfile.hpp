#pragma once

// The file that takes a GGUF export into Ollama. Needs the target lockstep::io.

#include <filesystem>

#include "lockstep/train/model_source.hpp"

namespace lockstep {

namespace detail {

inline std::filesystem::path modelfile_of(std::filesystem::path gguf) {
  return gguf += ".Modelfile";
}

}  // namespace detail

/// Writes a Modelfile beside `gguf`, with `.Modelfile` after its name, and returns its path.
/// Ollama runs no Jinja, and would guess at the chat template. So the file has it in Go's syntax,
/// for messages of the system, the user and the assistant, and asks for greedy decoding. It throws
/// if the model has no template, or one whose turns differ from each other.
std::filesystem::path write_modelfile(const ModelSource& model, const std::filesystem::path& gguf);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/export/modelfile.ipp"
#endif
