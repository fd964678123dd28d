#pragma once

// Python's operators: comparing, arithmetic, iterating and slicing.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/chat/jinja/limits.hpp"
#include "lockstep/chat/jinja/value.hpp"

namespace lockstep::detail::jinja {

/// Where `key` is among the keys and values of a dict, or their count if it is absent.
std::size_t key_index(const Values& entries, const Value& key, Budget& budget);

void set_entry(Values& entries, const Value& key, const Value& value, Budget& budget);
bool equal(const Value& left, const Value& right, Budget& budget);
bool less(const Value& left, const Value& right, Budget& budget);

/// What a loop over `value` visits.
Values elements_of(const Value& value, Budget& budget);

/// `sign` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view sign, const Value& left, const Value& right, Budget& budget);

Value whole_arithmetic(std::string_view sign, std::int64_t left, std::int64_t right);
Value number_arithmetic(std::string_view sign, const Value& left, const Value& right);
Value repeat(const Value& value, std::int64_t count, Budget& budget);

/// `sign` is one of + - * / // % ~.
Value arithmetic(std::string_view sign, const Value& left, const Value& right, Budget& budget);

/// `value[start:stop:step]`, where a bound that was left out is none.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step,
            Budget& budget);

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/operators.ipp"
#endif
