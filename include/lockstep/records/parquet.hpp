#pragma once

// A Parquet file is read as JSON Lines, a row to a line, so that its records meet the same rules.

#include <cstddef>
#include <exception>
#include <filesystem>
#include <span>
#include <string>

#include "lockstep/core/error.hpp"
#include "lockstep/data/encoding.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/records/parquet_rows.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

/// A command that writes the rows to a new file in the working directory, without nulls or bytes.
inline std::string parquet_conversion(const std::filesystem::path& path) {
  return concat(
      "python3 -c 'import json, sys, pyarrow.parquet as pq; "
      "rows = (json.dumps(r, default=lambda v: None if type(v) is bytes else str(v)) "
      "for b in pq.ParquetFile(sys.argv[1]).iter_batches(256) for r in b.to_pylist()); "
      "filled = lambda o: {k: v for k, v in o.items() if v is not None}; "
      R"(open(sys.argv[2], "x").writelines()"
      R"(json.dumps(json.loads(r, object_hook=filled)) + "\n" for r in rows)' )",
      shell_word(path.string()), " ", shell_word(path.stem().string() + ".jsonl"));
}

/// A `TextReader::Source`.
class ParquetSource {
 public:
  explicit ParquetSource(const std::filesystem::path& path) : name_(path.string()) {
    // A download that went wrong is often a Git LFS pointer or a web page.
    if (const std::string head = read_head(open_regular(path), 64); !head.starts_with("PAR")) {
      refuse_foreign_format(head, name_);
      fail(name_, " is not a Parquet file: it ",
           head.empty() ? "is empty" : "starts with " + excerpt(head, 40));
    }
    if (open_parquet_rows == nullptr) {
      fail(name_, " is a Parquet file, but this program was built without Arrow's libparquet ",
           "(the target lockstep::parquet). Convert it to JSON Lines with pyarrow: ",
           parquet_conversion(path));
    }
  }

  std::size_t operator()(std::span<char> room) {
    try {
      if (!rows_) {
        rows_ = open_parquet_rows(name_);
      }
      for (bool more = true; more && used_ == lines_.size();) {
        lines_.clear();
        used_ = 0;
        more = rows_(lines_);
      }
    } catch (const std::exception& error) {
      fail("cannot read ", name_,
           ", a Parquet file that may be truncated or damaged: ", excerpt(error.what(), 240));
    }
    const std::size_t moved = lines_.copy(room.data(), room.size(), used_);
    used_ += moved;
    return moved;
  }

 private:
  std::string name_;
  ParquetRows rows_;
  std::string lines_;
  std::size_t used_ = 0;
};

}  // namespace lockstep::detail
