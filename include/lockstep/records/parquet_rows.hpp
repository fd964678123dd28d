#pragma once

// All that the library knows of Arrow. The target lockstep::parquet defines it.

#include <functional>
#include <string>

namespace lockstep::detail {

/// Appends some rows to a string as JSON Lines. False once there are no more.
using ParquetRows = std::function<bool(std::string&)>;

/// The symbol is weak, so its address is null in a program that does not link that target. It and
/// its result throw Arrow's own account of a fault, as any `std::exception`.
[[gnu::weak]] ParquetRows open_parquet_rows(const std::string& path);

}  // namespace lockstep::detail
