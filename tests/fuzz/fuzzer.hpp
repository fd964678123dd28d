#pragma once

// The frame of a libFuzzer target. Each NAME_fuzzer.cpp includes this and defines the two functions
// below. A lockstep::Error is the right answer to bad input; any other exception, a sanitizer
// report, a hang or a huge allocation is a finding.

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "support/temp_folder.hpp"

/// Valid inputs to start from.
std::vector<std::string> fuzz_seeds();

void fuzz_one(std::string_view bytes);

/// A scratch folder that lasts as long as the process.
inline const TempFolder& fuzz_folder() {
  static const TempFolder folder;
  return folder;
}

inline void fuzz_require(bool holds, const char* claim) {
  if (!holds) {
    throw std::logic_error(claim);
  }
}

/// Lets one input stand for several files: cuts it at each `separator` into exactly `count` parts.
inline std::vector<std::string_view> fuzz_parts(std::string_view bytes, std::string_view separator,
                                                std::size_t count) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0;
       parts.size() + 1 < count && (end = bytes.find(separator)) != bytes.npos;) {
    parts.push_back(bytes.substr(0, end));
    bytes.remove_prefix(end + separator.size());
  }
  parts.push_back(bytes);
  parts.resize(count);
  return parts;
}

// NOLINTBEGIN(misc-definitions-in-headers, readability-identifier-naming): libFuzzer's entry
// points.

/// Writes the seeds to the folder LOCKSTEP_FUZZ_CORPUS. A seed that is refused stops the run, since
/// fuzzing from it would reach little.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* corpus = std::getenv("LOCKSTEP_FUZZ_CORPUS")) {
    std::size_t number = 0;
    for (const std::string& seed : fuzz_seeds()) {
      fuzz_one(seed);
      std::ofstream(lockstep::detail::concat(corpus, "/seed-", ++number), std::ios::binary) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fuzz_one({reinterpret_cast<const char*>(data), size});
  } catch (const lockstep::Error&) {
    return 0;
  }
  return 0;
}

// NOLINTEND(misc-definitions-in-headers, readability-identifier-naming)
