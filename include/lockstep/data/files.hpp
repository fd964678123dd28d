#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/file.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

static_assert(std::endian::native == std::endian::little, "Lockstep's files are little-endian");

/// True for a broken link too, so that it is opened and reported instead of skipped.
bool is_present(const std::filesystem::path& path);

bool is_folder(const std::filesystem::path& path);
bool is_regular(const std::filesystem::path& path);
bool is_link(const std::filesystem::path& path);
bool is_real_folder(const std::filesystem::path& path);

/// The names in a folder, sorted bytewise. Empty if it is missing or is not a folder.
std::vector<std::string> names_in_folder(const std::filesystem::path& folder);

/// Opens a file for random access. A pipe is refused without blocking.
File open_regular(const std::filesystem::path& path);

/// The first `count` bytes, or all of a shorter file.
std::string read_head(const File& file, std::size_t count);

/// Calls `visit(bytes)` on all of a file, in blocks that stay in the cache.
template <class Visit>
void for_each_block(const File& file, Visit&& visit) {
  std::vector<std::byte> buffer;
  for_each_window({0, file.size()}, std::size_t{1} << 18U, [&](Range window) {
    buffer.resize(window.size());
    file.read(window.begin, buffer);
    visit(std::span<const std::byte>(buffer));
  });
}

/// Makes the names in a folder durable, as after a rename.
void sync_folder(const File& folder);

void sync_folder(const std::filesystem::path& path);

/// Makes a folder and those above it, durably, unless they exist.
void make_folder(const std::filesystem::path& path);

void remove_file(const std::filesystem::path& path);
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);

/// Sixteen lower-case hexadecimal digits, padded with zeros.
std::string hex_digits(std::uint64_t value);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/files.ipp"
#endif
