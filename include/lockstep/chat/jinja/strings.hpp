#pragma once

// Python's operations on strings, for UTF-8.

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/jinja/limits.hpp"

namespace lockstep::detail::jinja {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);

/// The first character of `text`, which is not empty.
std::string_view front_character(std::string_view text);

unsigned code_of(std::string_view character);
std::vector<std::string_view> characters_of(std::string_view text);

/// As Python's `str.isspace`.
bool is_space(std::string_view character);

std::string_view strip_left(std::string_view text, const std::string* set = nullptr);
std::string_view strip_right(std::string_view text, const std::string* set = nullptr);
std::string_view strip(std::string_view text);

/// `text.find(part, from)`. It counts every comparison, since a search can take quadratic time.
std::size_t search(std::string_view text, std::string_view part, std::size_t from, Budget& budget);

std::string ascii_lower(std::string_view text);

/// `how` is upper, lower, capitalize or title.
std::string change_case(std::string_view text, std::string_view how);

std::string escape_html(std::string_view text);

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/strings.ipp"
#endif
