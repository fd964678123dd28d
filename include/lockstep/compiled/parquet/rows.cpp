// The one unit of lockstep::parquet, and the only file that includes Arrow. It uses none of the
// library's definitions, so it serves header-only and compiled programs alike.

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/records/parquet_rows.hpp"

namespace lockstep::detail {
namespace {

void require_ok(const arrow::Status& status) {
  if (!status.ok()) {
    throw std::runtime_error(status.message());
  }
}

template <class Value>
Value value_or_throw(arrow::Result<Value> result) {
  require_ok(result.status());
  return std::move(result).ValueUnsafe();
}

/// Appends Arrow's values to a string as JSON.
class ArrowJson {
 public:
  explicit ArrowJson(std::string& out) : out_(out) {}

  /// A null is a missing field: a struct has every field that any row has.
  void members(const arrow::StructArray& array, std::int64_t row) {
    for (int field = 0; field < array.num_fields(); ++field) {
      if (const arrow::Array& values = *array.field(field); values.IsValid(row)) {
        key(array.type()->field(field)->name());
        value(values, row);
      }
    }
  }

  void key(std::string_view name) {
    separate();
    text(name);
    out_ += ':';
  }

 private:
  template <class Array>
  static const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  static std::string printed(const arrow::Array& array, std::int64_t row) {
    return value_or_throw(array.GetScalar(row))->ToString();
  }

  void separate() { out_ += out_.back() == '{' || out_.back() == '[' ? "" : ","; }

  void text(std::string_view bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    out_ += '"';
    for (const char letter : bytes) {
      if (const auto byte = static_cast<unsigned char>(letter); byte < ' ') {
        out_.append("\\u00").append({digits[byte / 16U], digits[byte % 16U]});
        continue;
      }
      if (letter == '"' || letter == '\\') {
        out_ += '\\';
      }
      out_ += letter;
    }
    out_ += '"';
  }

  /// The shortest digits that give it back. A whole one keeps its ".0", as Python writes it.
  template <class Real>
  void real(Real number) {
    std::array<char, 32> room{};
    const std::string_view digits(
        room.data(), std::to_chars(room.data(), room.data() + room.size(), number).ptr);
    if (std::isfinite(number)) {
      out_.append(digits).append(digits.find_first_of(".e") == digits.npos ? ".0" : "");
    } else {
      out_ += "null";
    }
  }

  template <class List>
  void list(const List& array, std::int64_t row) {
    out_ += '[';
    for (std::int64_t item = 0; item < array.value_length(row); ++item) {
      separate();
      value(*array.values(), array.value_offset(row) + item);
    }
    out_ += ']';
  }

  void map(const arrow::MapArray& array, std::int64_t row) {
    out_ += '{';
    for (std::int64_t item = array.value_offset(row); item < array.value_offset(row + 1); ++item) {
      key(printed(*array.keys(), item));
      value(*array.items(), item);
    }
    out_ += '}';
  }

  /// Arrow's type for JSON holds its text, where a line can end only between two tokens.
  void extension(const arrow::ExtensionArray& array, std::int64_t row) {
    if (array.extension_type()->extension_name() != "arrow.json") {
      value(*array.storage(), row);
      return;
    }
    for (const char letter : printed(*array.storage(), row)) {
      out_ += letter == '\n' || letter == '\r' ? ' ' : letter;
    }
  }

  void value(const arrow::Array& array, std::int64_t row) {
    using arrow::Type;
    switch (array.IsValid(row) ? array.type_id() : Type::NA) {
      case Type::NA:
        out_ += "null";
        break;
      case Type::STRING:
        text(as<arrow::StringArray>(array).GetView(row));
        break;
      case Type::LARGE_STRING:
        text(as<arrow::LargeStringArray>(array).GetView(row));
        break;
      case Type::INT64:
        out_ += std::to_string(as<arrow::Int64Array>(array).Value(row));
        break;
      case Type::FLOAT:
        real(as<arrow::FloatArray>(array).Value(row));
        break;
      case Type::DOUBLE:
        real(as<arrow::DoubleArray>(array).Value(row));
        break;
      case Type::LIST:
        list(as<arrow::ListArray>(array), row);
        break;
      case Type::LARGE_LIST:
        list(as<arrow::LargeListArray>(array), row);
        break;
      case Type::FIXED_SIZE_LIST:
        list(as<arrow::FixedSizeListArray>(array), row);
        break;
      case Type::LIST_VIEW:
        list(as<arrow::ListViewArray>(array), row);
        break;
      case Type::LARGE_LIST_VIEW:
        list(as<arrow::LargeListViewArray>(array), row);
        break;
      case Type::MAP:
        map(as<arrow::MapArray>(array), row);
        break;
      case Type::STRUCT:
        out_ += '{';
        members(as<arrow::StructArray>(array), row);
        out_ += '}';
        break;
      case Type::DICTIONARY:
        value(*as<arrow::DictionaryArray>(array).dictionary(),
              as<arrow::DictionaryArray>(array).GetValueIndex(row));
        break;
      case Type::EXTENSION:
        extension(as<arrow::ExtensionArray>(array), row);
        break;
      default:
        if (array.type_id() == Type::BOOL || arrow::is_integer(array.type_id())) {
          out_ += printed(array, row);
        } else {
          text(printed(array, row));  // A date, a time or a decimal.
        }
    }
  }

  std::string& out_;
};

bool holds_bytes(const arrow::DataType& type) {
  using arrow::Type;
  if (type.id() == Type::DICTIONARY) {
    return holds_bytes(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  if (type.id() == Type::EXTENSION) {
    const arrow::DataType& storage = *static_cast<const arrow::ExtensionType&>(type).storage_type();
    return holds_bytes(storage) ||
           std::any_of(storage.fields().begin(), storage.fields().end(),
                       [](const auto& field) { return holds_bytes(*field->type()); });
  }
  // Hugging Face stores a picture or a sound as a struct of "bytes" and "path".
  const auto is_media = [](const auto& field) {
    return field->name() == "bytes" && holds_bytes(*field->type());
  };
  return type.id() == Type::BINARY || type.id() == Type::LARGE_BINARY ||
         type.id() == Type::BINARY_VIEW || type.id() == Type::FIXED_SIZE_BINARY ||
         std::any_of(type.fields().begin(), type.fields().end(), is_media);
}

/// Adds the file's columns under `field`, but for those of raw bytes, which are never read.
void add_columns(const parquet::arrow::SchemaField& field, std::vector<int>& columns) {
  const arrow::DataType& type = *field.field->type();
  if (holds_bytes(type)) {
    return;
  }
  if (field.is_leaf()) {
    columns.push_back(field.column_index);
  }
  for (const parquet::arrow::SchemaField& child : field.children) {
    add_columns(child, columns);
  }
}

/// Holds a page of each column and a few rows, however large the file's row groups are.
class ParquetFile {
 public:
  explicit ParquetFile(const std::string& path) {
    // Arrow's own allocator would keep what it frees, and its threads would stay for the whole run.
    arrow::MemoryPool* const pool = arrow::system_memory_pool();
    parquet::ReaderProperties pages(pool);
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties rows(/*use_threads=*/false);
    rows.set_pre_buffer(false);
    rows.set_batch_size(64);
    rows.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    require_ok(builder.OpenFile(path, /*memory_map=*/false, pages));
    file_ = value_or_throw(builder.memory_pool(pool)->properties(rows)->Build());

    std::vector<int> columns;
    for (const parquet::arrow::SchemaField& field : file_->manifest().schema_fields) {
      const std::size_t before = columns.size();
      add_columns(field, columns);
      if (columns.size() == before) {
        unread_.push_back(field.field->name());
      }
    }
    std::vector<int> groups(static_cast<std::size_t>(file_->num_row_groups()));
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = value_or_throw(file_->GetRecordBatchReader(groups, columns));
  }

  bool append_to(std::string& lines) {
    const std::shared_ptr<arrow::RecordBatch> batch = value_or_throw(batches_->Next());
    if (!batch) {
      if (const std::int64_t all = file_->parquet_reader()->metadata()->num_rows(); rows_ != all) {
        throw std::runtime_error("it gave " + std::to_string(rows_) + " of its " +
                                 std::to_string(all) + " rows");
      }
      return false;
    }
    require_ok(batch->ValidateFull());
    const std::shared_ptr<arrow::StructArray> table = value_or_throw(batch->ToStructArray());
    ArrowJson json(lines);
    for (std::int64_t row = 0; row < batch->num_rows(); ++row, ++rows_) {
      lines += '{';
      json.members(*table, row);
      for (const std::string& name : unread_) {  // So that the note of unused fields has them.
        json.key(name);
        lines += "null";
      }
      lines += "}\n";
    }
    return true;
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::vector<std::string> unread_;
  std::int64_t rows_ = 0;
};

}  // namespace

ParquetRows open_parquet_rows(const std::string& path) {
  return [file = std::make_shared<ParquetFile>(path)](std::string& lines) {
    return file->append_to(lines);
  };
}

}  // namespace lockstep::detail
