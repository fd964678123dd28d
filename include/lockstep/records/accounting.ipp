#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <optional>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/records/accounting.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t FieldTally::add(const jinja::Value& value) {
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

LOCKSTEP_INLINE FieldTally::Doubt FieldTally::doubt(std::size_t records,
                                                    bool short_documents) const {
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
  // Scores and the like tell how the two answers were ranked, which the record says already.
  if (const std::string name = jinja::ascii_lower(path);
      shape->kind == RecordShape::Kind::preference &&
      (seems == FieldName::score || name.find("rating") != name.npos ||
       name.find("chosen") != name.npos || name.find("rejected") != name.npos)) {
    return Doubt::none;
  }
  const bool verdict = seems == FieldName::label || seems == FieldName::score;
  const bool flag = flags == values && (in_message || varies || values < records);
  return flag || (verdict && (in_message || varies || noes > 0)) ||
                 (ranks_answers && grades == values && distinct.size() < values)
             ? Doubt::vote
             : Doubt::none;
}

LOCKSTEP_INLINE void FieldAccount::add(const Record& record, const RecordShape& shape,
                                       const RecordContents& contents) {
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
      entry.tally.is_content = entry.tally.is_content || (!contents.conversation.messages.empty() &&
                                                          now_.texts.back() == field.name);
    }
  }
  if (records_ % 1024 == 0) {
    check();
  }
}

LOCKSTEP_INLINE void FieldAccount::check() const {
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

LOCKSTEP_INLINE FieldAccount::Doubt FieldAccount::doubt_of(const FieldTally& tally) const {
  return tally.doubt(records_, document_bytes_ < 1000 * records_);
}

LOCKSTEP_INLINE void FieldAccount::collect_texts(const RecordContents& contents) {
  if (!contents.document.empty()) {
    now_.texts.push_back(jinja::strip(contents.document));
  }
  for (const Value& message : contents.conversation.messages) {
    if (!now_.texts.empty()) {
      now_.prompt = 31 * now_.prompt + std::hash<std::string_view>()(now_.texts.back());
    }
    now_.texts.push_back(jinja::strip(message.find("content")->text()));
  }
  if (const jinja::Values& rejected = contents.rejected.messages; !rejected.empty()) {
    now_.texts.push_back(jinja::strip(rejected.back().find("content")->text()));
  }
}

LOCKSTEP_INLINE bool FieldAccount::is_copy(const std::string& name, std::string_view text) {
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

LOCKSTEP_INLINE FieldAccount::Entry& FieldAccount::entry_for(const std::string& name,
                                                             bool in_message,
                                                             const FieldTally* parent) {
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

LOCKSTEP_INLINE void FieldAccount::observe(Entry& entry, const Value& value, bool nested) {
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

LOCKSTEP_INLINE void FieldAccount::tally_value(Entry& entry, const Value& value,
                                               bool nested) const {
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
  tally.ranks_answers = tally.ranks_answers || (entry.record + 1 == records_ &&
                                                entry.prompt == now_.prompt && entry.value != hash);
  entry.record = records_;
  entry.prompt = now_.prompt;
  entry.value = hash;
}

LOCKSTEP_INLINE std::string FieldAccount::advice(
    const std::vector<const FieldTally*>& doubted) const {
  const RecordShape& shape = *doubted[0]->shape;
  std::vector<std::string> prompt = shape.prompts();
  std::erase_if(prompt, [&](const std::string& name) { return !has_seen(name); });
  if (shape.kind == RecordShape::Kind::preference) {
    prompt.resize(shape.fields.size() > 2 ? prompt.size() : 0);
    return concat("To ignore ", doubted.size() == 1 ? "it" : "them", ", give ",
                  preference_flags(prompt, shape.fields.end()[-2], shape.fields.back()),
                  ". Several columns may make the prompt");
  }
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
      text = concat(
          "To learn the chosen answers alone, give ",
          tally->nested && tally->copies > 0 ? "--messages-column chosen" : pair_flags(prompt, top),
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
    text += concat("To make it the prompt, give ", pair_flags({texts[0]}, prompt[0]), ". ",
                   "To train a classifier, give --label-column ", shell_word(texts[0]), ". ");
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

}  // namespace lockstep::detail
