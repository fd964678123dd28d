#pragma once

// Checks the fields of a file that are not read. Metadata, such as ids and dates, only gets a note.
// A field that could change what is learned, such as a context, a label or a rating, is an error
// unless the user has named the columns.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/records/field_values.hpp"
#include "lockstep/records/messages.hpp"
#include "lockstep/records/notes.hpp"

namespace lockstep::detail {

/// Statistics of the values of one unused field. A tag is a value that is not prose.
struct FieldTally {
  enum class Doubt : std::uint8_t { none, text, label, vote, media };

  std::string path;  ///< Such as "meta.score".
  FieldName seems = FieldName::unknown;
  bool in_message = false;
  bool nested = false;  ///< It is inside a list or an object.
  const RecordShape* shape = nullptr;
  std::size_t line = 0;
  std::string example = {};

  std::size_t values = 0;
  std::size_t copies = 0;  ///< Values that repeat text that is used. Other counts omit them.
  std::size_t prose = 0;
  /// Short sentences, which are not prose under a name such as "source".
  std::size_t sentences = 0;
  std::size_t media = 0;
  std::size_t flags = 0;
  std::size_t noes = 0;
  std::size_t words = 0;       ///< Tags with no digit.
  std::size_t classes = 0;     ///< Tags that could name a class: not a date, URL or large number.
  std::size_t grades = 0;      ///< Small numbers.
  bool ranks_answers = false;  ///< It differs between two answers to one prompt.
  bool is_content = false;     ///< It holds a table of text, or its name is a record's answer.
  std::unordered_set<std::size_t> distinct = {};  ///< Hashes of the first tags.

  /// Returns the value's hash.
  std::size_t add(const jinja::Value& value) {
    const std::string& text = value.text();
    ++values;
    if (is_prose(text, seems == FieldName::bookkeeping ? title_leeway : 0)) {
      ++prose;
      return 0;
    }
    sentences += is_prose(text) ? 1 : 0;
    media += is_media(text) ? 1 : 0;
    const std::optional<bool> flag = flag_in(value);
    flags += flag ? 1 : 0;
    noes += flag == false ? 1 : 0;
    const std::optional<double> number = number_in(value);
    const bool word = !number && text.find_first_of("0123456789/@") == text.npos;
    words += word ? 1 : 0;
    grades += number && std::abs(*number) <= 10 ? 1 : 0;
    const bool is_class = number ? *number == std::floor(*number) && std::abs(*number) < 1000
                                 : word || (text[0] > '9' && text.find('/') == text.npos);
    classes += is_class ? 1 : 0;
    const std::size_t hash = number ? std::hash<double>()(*number) : std::hash<std::string>()(text);
    if (distinct.size() < most_distinct) {
      distinct.insert(hash);
    }
    return hash;
  }

  /// Why ignoring this field could be a mistake, after `records` records. A field of unknown name
  /// is taken for a class label only beside `short_documents`.
  Doubt doubt(std::size_t records, bool short_documents) const {
    // Data sets repeat the prompt beside the messages, and now and then edit one of the two.
    if (values == 0 || copies > 9 * values) {
      return Doubt::none;
    }
    if (seems == FieldName::media || 2 * media > values) {
      return Doubt::media;
    }
    const bool varies = distinct.size() > 1;
    const bool repeats = distinct.size() < most_distinct && 2 * distinct.size() <= values;
    if (seems == FieldName::bookkeeping) {
      // A "source" that differs in each record is the input of a translation or a summary.
      const bool is_input = shape->kind != RecordShape::Kind::document && varies && !repeats &&
                            (same_name(path, "source") || same_name(path, "src"));
      return 2 * (prose + (is_input ? sentences : 0)) > values ? Doubt::text : Doubt::none;
    }
    if (prose > 0 || is_content || (seems == FieldName::content && !in_message)) {
      return Doubt::text;
    }
    if (shape->kind == RecordShape::Kind::document) {
      const bool like_classes = varies && (words == values || (classes == values && repeats));
      const bool label = seems == FieldName::label || seems == FieldName::category ||
                         (seems == FieldName::unknown && short_documents && like_classes);
      if (label && !nested) {
        return Doubt::label;
      }
      return seems == FieldName::unknown && flags == values && varies ? Doubt::vote : Doubt::none;
    }
    const bool verdict = seems == FieldName::label || seems == FieldName::score;
    const bool flag = flags == values && (in_message || varies || values < records);
    return flag || (verdict && (in_message || varies || noes > 0)) ||
                   (ranks_answers && grades == values && distinct.size() < values)
               ? Doubt::vote
               : Doubt::none;
  }

  static constexpr std::size_t most_distinct = 512;
};

class FieldAccount {
 public:
  FieldAccount(std::string file, ReadingNotes& notes) : file_(std::move(file)), notes_(notes) {}

  /// Also runs `check` periodically, so that a large file is refused early.
  void add(const Record& record, const RecordShape& shape, const RecordContents& contents) {
    ++records_;
    for (const std::string& name : shape.prompts()) {
      if (field_of(record.fields, {name}) != nullptr) {
        prompts_seen_.insert(name);
      }
    }
    document_bytes_ += contents.document.size();
    now_ = {.shape = &shape, .line = record.line};
    if (!shape.named && !contents.unused.empty()) {
      collect_texts(contents);
    }
    for (const UnusedField& field : contents.unused) {
      Entry& entry = entry_for(field.name, field.in_message, nullptr);
      if (!shape.named) {
        observe(entry, field.value, false);
        entry.tally.is_content =
            entry.tally.is_content ||
            (!contents.conversation.messages.empty() && now_.texts.back() == field.name);
      }
    }
    if (records_ % 1024 == 0) {
      check();
    }
  }

  /// Whether any record had the prompt field `name`.
  bool has_seen(const std::string& name) const { return prompts_seen_.contains(name); }

  /// Throws if an unused field could change what is learned.
  void check() const {
    std::vector<const FieldTally*> doubted;
    std::vector<std::string> names;
    for (const Entry* entry : order_) {
      if (doubt_of(entry->tally) != Doubt::none) {
        doubted.push_back(&entry->tally);
        names.push_back(entry->tally.path);
      }
    }
    if (doubted.empty()) {
      return;
    }
    const FieldTally& first = *doubted[0];
    const bool one = doubted.size() == 1;
    throw UnclearRecords(concat(
        file_, " has the field", one ? " " : "s ", listed(names), ", which would not be ",
        "used, but could change what is learned (line ", first.line, " has ", listed({first.path}),
        ": ", first.example, first.in_message ? " in a message" : "", "). ", advice(doubted)));
  }

 private:
  using Doubt = FieldTally::Doubt;
  using Value = jinja::Value;

  struct Entry {
    FieldTally tally;
    std::size_t record = 0;  // The last record with this field, and hashes of its prompt and value.
    std::size_t prompt = 0;
    std::size_t value = 0;
  };

  /// The record being added.
  struct Current {
    const RecordShape* shape = nullptr;
    std::size_t line = 0;
    std::vector<std::string_view> texts = {};  // The texts of its used fields.
    std::size_t prompt = 0;
    std::size_t searches = 0;
  };

  static constexpr std::size_t most_fields = 1000;
  static constexpr std::size_t most_searches = 64;  // Keeps the time linear in a record's size.

  Doubt doubt_of(const FieldTally& tally) const {
    return tally.doubt(records_, document_bytes_ < 1000 * records_);
  }

  void collect_texts(const RecordContents& contents) {
    if (!contents.document.empty()) {
      now_.texts.push_back(jinja::strip(contents.document));
    }
    for (const Value& message : contents.conversation.messages) {
      if (!now_.texts.empty()) {
        now_.prompt = 31 * now_.prompt + std::hash<std::string_view>()(now_.texts.back());
      }
      now_.texts.push_back(jinja::strip(message.find("content")->text()));
    }
  }

  /// Whether `text` repeats part of the used fields, or is a "text" field that contains them all,
  /// such as a rendered conversation.
  bool is_copy(const std::string& name, std::string_view text) {
    if (text.empty() || ++now_.searches > most_searches) {
      return false;
    }
    const auto holds = [](std::string_view whole, std::string_view part) {
      return ::memmem(whole.data(), whole.size(), part.data(), part.size()) != nullptr;
    };
    const std::vector<std::string_view>& texts = now_.texts;
    if (same_name(name, "text") && texts.size() <= most_searches) {
      // A prompt may have been joined from several fields.
      return std::all_of(texts.begin(), texts.end(), [&](std::string_view read) {
        return holds(text, read.substr(0, read.find("\n\n")));
      });
    }
    const bool prose = is_prose(text);
    return std::any_of(texts.begin(), texts.end(), [&](std::string_view read) {
      return read == text || (prose && holds(read, text));
    });
  }

  /// Past `most_fields`, as when ids are used as names, the rest share one entry.
  Entry& entry_for(const std::string& name, bool in_message, const FieldTally* parent) {
    std::pair key(in_message, parent == nullptr ? name : excerpt(parent->path) + "." + name);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      return found->second;
    }
    if (parent == nullptr && !name.empty()) {
      notes_.unused_field(name, in_message);
    }
    FieldName seems = judge_name(name);
    if (entries_.size() >= most_fields) {
      key = {false, "..."};
      seems = FieldName::unknown;
    } else if (parent != nullptr &&
               (seems == FieldName::unknown || parent->seems >= FieldName::content)) {
      seems = parent->seems;
    }
    const auto [place, fresh] = entries_.try_emplace(
        key, Entry{{.path = key.second, .seems = seems, .in_message = in_message}});
    if (fresh) {
      order_.push_back(&place->second);
    }
    return place->second;
  }

  void observe(Entry& entry, const Value& value, bool nested) {
    FieldTally& tally = entry.tally;
    const jinja::Values& items = value.items();
    if (value.is(jinja::Kind::dict)) {
      for (std::size_t index = 0; index < items.size(); index += 2) {
        if (items[index].text() != "role" && items[index].text() != "from") {
          observe(entry_for(items[index].text(), tally.in_message, &tally), items[index + 1], true);
        }
      }
    } else if (value.has_items()) {
      for (const Value& item : items) {
        const jinja::Values& cells = item.items();
        tally.is_content = tally.is_content ||
                           (!item.is(jinja::Kind::dict) &&
                            std::any_of(cells.begin(), cells.end(), std::mem_fn(&Value::is_text)));
        observe(entry, item, true);
      }
    } else if (is_blank(value)) {
      return;
    } else if ((tally.seems == FieldName::content || is_prose(value.text())) &&
               is_copy(tally.path, jinja::strip(value.text()))) {
      ++tally.copies;
    } else {
      tally_value(entry, value, nested);
    }
  }

  void tally_value(Entry& entry, const Value& value, bool nested) const {
    FieldTally& tally = entry.tally;
    const std::size_t telling = tally.prose + tally.noes;
    const std::size_t hash = tally.add(value);
    if (tally.values == 1 || (telling == 0 && tally.prose + tally.noes > 0)) {
      tally.shape = now_.shape;
      tally.line = now_.line;
      tally.nested = nested;
      tally.example = value.is_text() ? listed({value.text()}) : concat(value.number());
      if (value.is(jinja::Kind::boolean)) {
        tally.example = value.truthy() ? "true" : "false";
      }
    }
    tally.ranks_answers =
        tally.ranks_answers ||
        (entry.record + 1 == records_ && entry.prompt == now_.prompt && entry.value != hash);
    entry.record = records_;
    entry.prompt = now_.prompt;
    entry.value = hash;
  }

  /// Suggests the flags for each way of using the doubtful fields.
  std::string advice(const std::vector<const FieldTally*>& doubted) const {
    const RecordShape& shape = *doubted[0]->shape;
    std::vector<std::string> prompt = shape.prompts();
    std::erase_if(prompt, [&](const std::string& name) { return !has_seen(name); });
    const bool pair = shape.kind == RecordShape::Kind::pair;
    std::vector<std::string> texts;  // Plain text fields, which could be a prompt or an answer.
    std::vector<std::string> longer = prompt;
    std::string text;
    bool votes = false;
    bool media = false;
    for (const FieldTally* tally : doubted) {
      const Doubt doubt = doubt_of(*tally);
      votes = votes || doubt == Doubt::vote;
      media = media || doubt == Doubt::media;
      const std::string top =
          tally->path.substr(0, tally->nested ? tally->path.find('.') : tally->path.npos);
      if (same_name(top, "chosen")) {
        text = concat("To learn the chosen answers alone, give ",
                      tally->nested && tally->copies > 0 ? "--messages-column chosen"
                                                         : pair_flags(prompt, top),
                      ". ");
      } else if ((doubt == Doubt::text || doubt == Doubt::label) && !tally->nested &&
                 !tally->in_message && !top.empty() && !same_name(top, "rejected")) {
        texts.push_back(top);
        longer.push_back(top);
      } else if (doubt == Doubt::text && top == tally->path && !tally->in_message &&
                 !tally->is_content && !same_name(top, "rejected")) {
        longer.push_back(top);  // A list of texts.
      }
    }
    if (longer.size() > prompt.size() && pair) {
      const std::vector<std::string> added(longer.begin() + std::ssize(prompt), longer.end());
      text += concat("To put ", listed(added), " in the prompt, give ",
                     pair_flags(longer, shape.fields[1]), ". ");
    }
    if (!texts.empty()) {
      text += concat("To learn ", listed({texts[0]}), " as the answer, give ",
                     pair_flags(prompt, texts[0]), ". ");
    }
    if (!texts.empty() && shape.kind == RecordShape::Kind::document) {
      text += concat("To make it the prompt, give ", pair_flags({texts[0]}, prompt[0]), ". ");
    }
    text += votes ? "If a field marks what should not be learned, remove those records and the "
                    "field, or give those messages \"weight\": 0. "
                  : "";
    text += media ? "Only text can be learned, and no picture or sound. " : "";
    return concat(text, "To ignore ", doubted.size() == 1 ? "the field" : "the fields",
                  " and learn every record, give ",
                  pair ? pair_flags(prompt, shape.fields[1])
                  : shape.kind == RecordShape::Kind::document
                      ? "--text-column " + shell_word(prompt[0])
                      : "--messages-column " + shell_word(prompt[0]));
  }

  std::string file_;
  ReadingNotes& notes_;
  std::map<std::pair<bool, std::string>, Entry> entries_;  // By `in_message` and path.
  std::vector<const Entry*> order_;                        // In order of first appearance.
  std::size_t records_ = 0;
  std::size_t document_bytes_ = 0;
  std::unordered_set<std::string> prompts_seen_;
  Current now_;
};

}  // namespace lockstep::detail
