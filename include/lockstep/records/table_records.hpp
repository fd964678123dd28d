#pragma once

// The records of a CSV or TSV file, parsed by libcsv. To find the separator and the header, it
// tries each separator until a row near the top names the fields of a known shape.

#include <csv.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/records/notes.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

struct TableRow {
  std::vector<std::string> cells = {};
  std::size_t line = 0;

  std::size_t filled() const {
    return cells.size() - static_cast<std::size_t>(std::count(cells.begin(), cells.end(), ""));
  }

  /// The number of cells, without trailing empty ones.
  std::size_t width() const {
    std::size_t count = cells.size();
    while (count > 0 && cells[count - 1].empty()) {
      --count;
    }
    return count;
  }
};

class CsvParser {
 public:
  /// UTF-8 never has this byte.
  static constexpr unsigned char no_separator = 0xFF;

  /// Lines before `first_line` are skipped. Only a `strict` parser finds misplaced quotes.
  CsvParser(unsigned char separator, bool strict, std::size_t first_line = 1)
      : options_(strict ? CSV_STRICT | CSV_STRICT_FINI : 0), first_line_(first_line) {
    ::csv_init(&parser_, options_);
    ::csv_set_delim(&parser_, separator);
    ::csv_set_blk_size(&parser_, TextReader::block_bytes);
  }
  CsvParser(const CsvParser&) = delete;
  CsvParser& operator=(const CsvParser&) = delete;
  ~CsvParser() { ::csv_free(&parser_); }

  /// False if a quoted cell goes on after its closing quote.
  bool feed(std::string_view text) {
    while (!text.empty()) {
      const std::string_view line =
          text.substr(0, std::min(text.find_first_of("\r\n"), text.size() - 1) + 1);
      text.remove_prefix(line.size());
      if (line_ >= first_line_ && !feed_line(line)) {
        return false;
      }
      line_ += line.ends_with('\n') || line.ends_with('\r') ? 1 : 0;
    }
    return true;
  }

  /// False if a quote is still open.
  bool finish() { return ::csv_fini(&parser_, end_cell, end_row, this) == 0; }

  /// The rows that have ended since the last call. Empty lines are left out. So are rows of blank
  /// cells, unless the table has one column.
  std::vector<TableRow> take_rows() { return std::exchange(rows_, {}); }

  /// Where the row that has not ended yet began, and its size so far.
  std::size_t row_line() const { return row_.line; }
  std::size_t row_bytes() const { return row_bytes_; }

 private:
  bool feed_line(std::string_view line) {
    if (row_.line == 0 && line.starts_with("\xEF\xBB\xBF")) {  // A BOM from concatenated files.
      line.remove_prefix(3);
    }
    if (row_.line == 0 && line.find_first_not_of(" \t\r\n") != line.npos) {
      row_.line = line_;
    }
    row_bytes_ += line.size();
    for (;;) {
      line.remove_prefix(::csv_parse(&parser_, line.data(), line.size(), end_cell, end_row, this));
      if (line.empty() || parser_.quoted != 0 || line[0] != '"') {
        return line.empty();
      }
      // A quote inside an unquoted cell, as in 5" nail, is literal.
      ::csv_set_opts(&parser_, 0);
      line.remove_prefix(::csv_parse(&parser_, line.data(), 1, end_cell, end_row, this));
      ::csv_set_opts(&parser_, options_);
    }
  }

  /// libcsv trims a bare cell. A quoted one keeps its spaces, unless it has nothing else.
  static void end_cell(void* bytes, std::size_t size, void* self) {
    std::string cell(std::string_view(static_cast<const char*>(bytes), size));
    std::replace(cell.begin(), cell.end(), '\r', '\n');
    if (cell.find_first_not_of(" \t") == cell.npos) {
      cell.clear();
    }
    static_cast<CsvParser*>(self)->row_.cells.push_back(std::move(cell));
  }

  static void end_row(int /*line_end*/, void* self) {
    auto& parser = *static_cast<CsvParser*>(self);
    // In a table of one column, "" is a record whose cell is blank.
    if (TableRow row = std::exchange(parser.row_, {});
        row.filled() > 0 || ::csv_get_delim(&parser.parser_) == no_separator) {
      parser.rows_.push_back(std::move(row));
    }
    parser.row_bytes_ = 0;
  }

  csv_parser parser_{};
  unsigned char options_;
  std::size_t first_line_;
  std::size_t line_ = 1;
  TableRow row_;
  std::size_t row_bytes_ = 0;
  std::vector<TableRow> rows_;
};

struct TableHeader {
  unsigned char separator = ',';
  TableRow row = {};
  std::size_t rows_above = 0;  ///< Non-empty rows above the header.
  bool known = false;          ///< It names a shape. If not, it is a guess to show in the error.

  /// Files that were joined repeat the header, perhaps in another order or letter case.
  bool is_repeated_by(const TableRow& other) const {
    const auto sorted = [](const TableRow& some) {
      std::vector<std::string> names(some.width());
      for (std::size_t index = 0; index < names.size(); ++index) {
        names[index] = jinja::ascii_lower(jinja::strip(some.cells[index]));
      }
      std::sort(names.begin(), names.end());
      return names;
    };
    const auto is_first = [&](const std::string& name) { return same_name(name, other.cells[0]); };
    return other.cells == row.cells ||
           (row.width() > 1 && std::any_of(row.cells.begin(), row.cells.end(), is_first) &&
            sorted(other) == sorted(row));
  }

  /// Pairs the header's names with `cells`. Missing cells become empty.
  jinja::Value fields(std::vector<std::string> cells) const {
    cells.resize(row.width());
    jinja::Values entries;
    for (std::size_t index = 0; index < cells.size(); ++index) {
      entries.push_back(jinja::Value::string(row.cells[index]));
      entries.push_back(jinja::Value::string(std::move(cells[index])));
    }
    return jinja::Value::list(std::move(entries), jinja::Kind::dict);
  }

  /// NaN and #N/A count as blank.
  Record record(TableRow below) const {
    const auto is_gap = [](const std::string& cell) {
      return jinja::is_one_of(cell, {"NaN", "nan", "#N/A"});
    };
    std::optional<jinja::Value> written;
    if (std::any_of(below.cells.begin(), below.cells.end(), is_gap)) {
      written = fields(below.cells);
      std::replace_if(below.cells.begin(), below.cells.end(), is_gap, "");
    }
    return {.fields = fields(std::move(below.cells)), .line = below.line, .written = written};
  }
};

/// `text` is the start of the file. The header has no cells if there is no row.
inline TableHeader find_header(std::string_view text, const std::vector<RecordShape>& shapes) {
  constexpr std::size_t most_rows = 30;
  TableHeader best;
  std::size_t best_score = 0;
  for (const char separator : {',', ';', '\t', '|'}) {
    CsvParser parser(static_cast<unsigned char>(separator), false);
    parser.feed(text);
    parser.finish();
    std::vector<TableRow> rows = parser.take_rows();
    rows.resize(std::min(rows.size(), most_rows));
    std::size_t fullest_above = 0;
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const TableRow& row = rows[index];
      TableHeader header{static_cast<unsigned char>(separator), row, index};
      // One word such as "text" could also be a value. It is a header only if its row is wider than
      // those above, or follows a title and a blank line.
      const bool apart =
          row.filled() > fullest_above || (index == 1 && row.line > rows[0].line + 1);
      header.known = std::any_of(shapes.begin(), shapes.end(),
                                 [&, names = header.fields({})](const RecordShape& shape) {
                                   return shape.fits(names) && (apart || shape.fields.size() > 1);
                                 });
      // A guess is the first row that is as wide as most, and mostly filled.
      const auto alike = static_cast<std::size_t>(std::count_if(
          rows.begin(), rows.end(),
          [&](const TableRow& other) { return other.cells.size() == row.cells.size(); }));
      const std::size_t score =
          header.known ? 2 * most_rows + row.filled() + (row.cells.size() > 1 ? 1 : 0)
                       : 1 + (row.filled() > 1 && 2 * row.filled() > row.width() ? alike : 0);
      if (score > best_score) {
        best = std::move(header);
        best_score = score;
      }
      fullest_above = std::max(fullest_above, row.filled());
    }
  }
  best.separator = best.row.cells.size() == 1 ? CsvParser::no_separator : best.separator;
  return best;
}

/// Detects a TSV file written without quoting, in which a literal quote joined several rows into
/// one cell: each line of the result has the tabs of a whole row.
inline bool swallows_rows(const TableRow& row, std::size_t width) {
  std::string text;
  for (const std::string& cell : row.cells) {
    text += cell + '\t';
  }
  std::size_t full_lines = 0;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size() - 1);
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    const auto tabs = static_cast<std::size_t>(std::count(line.begin(), line.end(), '\t'));
    if (!line.empty() && (tabs + 1 != width || line.starts_with('\t'))) {  // Or indented code.
      return false;
    }
    full_lines += line.empty() ? 0 : 1;
  }
  return full_lines > 1;
}

/// Visits each row below the header. `text` is what was already read from `reader`. Returns false
/// if the file is blank.
inline bool read_table(TextReader& reader, std::string& text,
                       const std::vector<RecordShape>& shapes, std::size_t most_bytes,
                       ReadingNotes& notes, const VisitRecord& visit) {
  TableHeader header = find_header(text, shapes);
  if (header.row.cells.empty()) {
    return false;
  }
  if (!header.known) {
    refuse_unknown_fields(reader.name(), header.fields({}), shapes);
  }
  for (std::size_t row = 0; row < header.rows_above; ++row) {
    notes.count("Skipped", "row", "above a header", reader.name());
  }
  CsvParser parser(header.separator, true, header.row.line);
  for (bool more = true; more; text.clear()) {
    more = reader.append_to(text);
    const bool fed = parser.feed(text);
    if (!fed || (!more && !parser.finish())) {
      fail(reader.name(), " line ", parser.row_line(), " has a cell that starts with a quote, but ",
           fed ? "never closes it" : "goes on after closing it",
           ". Put the whole cell in quotes, and double those inside it");
    }
    if (parser.row_bytes() > most_bytes) {
      refuse_long_record(reader.name(), parser.row_line(), most_bytes);
    }
    for (TableRow& row : parser.take_rows()) {
      if (row.width() > header.row.width()) {
        fail(reader.name(), " line ", row.line, " has ", row.width(), " cells, but its header has ",
             header.row.width(), ". Put quotes around a cell that holds the separator");
      }
      if (header.separator == '\t' && swallows_rows(row, header.row.cells.size())) {
        fail(reader.name(), " line ", row.line, " has a cell that starts with a quote, and runs ",
             "over lines that look like rows. If the quote is part of the text, put the whole ",
             "cell in quotes and double those inside it; otherwise save the file as CSV");
      }
      if (header.is_repeated_by(row)) {
        header.row.cells = std::move(row.cells);
      } else {
        visit(header.record(std::move(row)));
      }
    }
  }
  return true;
}

}  // namespace lockstep::detail
