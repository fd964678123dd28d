#pragma once

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/records/contents.hpp"
#include "lockstep/records/file_reader.hpp"
#include "lockstep/records/gzip.hpp"
#include "lockstep/records/queries.hpp"
#include "lockstep/records/table_records.hpp"

namespace lockstep::detail {

class QueryReader {
 public:
  QueryReader(const DatasetOptions& options, std::string name)
      : options_(options), name_(std::move(name)) {
    for (RecordShape& shape : unanswered_) {
      // The usual preferences are known only by their answers.
      if (shape.kind != RecordShape::Kind::preference || (shape.named && shape.fields.size() > 2)) {
        shape.fields.resize(1);
      }
    }
  }

  void read(const CorpusFile& file) {
    if (file.holds_tokens) {
      fail(file.path.string(), " holds tokens, and so no prompts. Give text, JSON or CSV");
    }
    const CorpusOptions& corpus = options_.corpus;
    RecordFile records(file, open_text(file.path, corpus.encoding), record_limit(corpus),
                       unanswered_, notes_);
    std::optional<Record> unknown;
    bool any_known = false;
    const VisitRecord visit = [&](const Record& record) {
      Query query{.fields = record.written.value_or(record.fields),
                  .file = records.name(),
                  .line = record.line};
      if (const RecordShape* shape = shape_for(record.fields)) {
        any_known = true;
        at_line(query.file, query.line, [&] { fill(query, RecordReader::read(record, *shape)); });
      } else if (!unknown) {
        unknown = record;
      }
      add(std::move(query));
    };
    if (!options_.as_text && records.visit_records(visit, read_table)) {
      if (unknown && !any_known) {
        refuse_unknown_fields(records.name(), unknown->fields, unanswered_);
      }
      has_records_ = true;
      return;
    }
    if (!file.named) {
      loose_text_.push_back(records.name());
    }
    records.visit_lines([&](std::string_view text, std::size_t line) {
      if (!jinja::strip(text).empty()) {
        const jinja::Value prompt = jinja::Value::string(std::string(text));
        Query query{.fields = jinja::Value::list({jinja::Value::string("prompt"), prompt},
                                                 jinja::Kind::dict),
                    .file = records.name(),
                    .line = line};
        query.conversation.add("user", prompt.text());
        add(std::move(query));
      }
    });
  }

  std::vector<Query> finish() && {
    if (has_records_) {  // A data set's folder often has a README or a licence too.
      std::erase_if(queries_, [&](const Query& query) {
        return std::find(loose_text_.begin(), loose_text_.end(), query.file) != loose_text_.end();
      });
    }
    if (std::none_of(queries_.begin(), queries_.end(), std::mem_fn(&Query::has_prompt))) {
      fail(name_, " has no prompt");
    }
    return std::move(queries_);
  }

 private:
  /// The fields that the user named come first, then a prompt that has its answer.
  const RecordShape* shape_for(const jinja::Value& fields) const {
    const RecordShape* const prompt = shape_of(fields, unanswered_);
    if (prompt == nullptr) {
      return nullptr;
    }
    const RecordShape* const whole = shape_of(fields, shapes_);
    return prompt->named || whole == nullptr || whole->kind == RecordShape::Kind::document
               ? &shapes_[static_cast<std::size_t>(prompt - unanswered_.data())]
               : whole;
  }

  static void fill(Query& query, RecordContents contents) {
    const auto role_is = [](const jinja::Value& message, std::string_view role) {
      return message.find("role")->text() == role;
    };
    const auto content = [](const jinja::Value& message) -> const std::string& {
      return message.find("content")->text();
    };
    jinja::Values& messages = contents.conversation.messages;
    if (messages.empty()) {
      contents.conversation.add("user", std::move(contents.document));
    } else if (role_is(messages.back(), "assistant")) {
      if (!jinja::strip(content(messages.back())).empty()) {
        query.answer = content(messages.back());
      }
      messages.pop_back();
    }
    if (std::any_of(messages.begin(), messages.end(), [&](const jinja::Value& message) {
          return !role_is(message, "system") && !jinja::strip(content(message)).empty();
        })) {
      query.conversation = std::move(contents.conversation);
    }
  }

  void add(Query query) {
    // The conversation and the answer repeat some of the fields.
    bytes_ += sizeof query + query.file.size() + 2 * query.fields.bytes();
    check_data_memory(bytes_, options_.corpus, name_);
    queries_.push_back(std::move(query));
  }

  const DatasetOptions& options_;
  std::string name_;
  std::vector<RecordShape> shapes_ = shapes_for(options_.columns);
  std::vector<RecordShape> unanswered_ = shapes_;  // The same, without their answers.
  ReadingNotes notes_;
  std::vector<Query> queries_;
  std::vector<std::string> loose_text_;  // Text files that were found in folders.
  bool has_records_ = false;
  std::size_t bytes_ = 0;
};

LOCKSTEP_INLINE std::vector<Query> read_queries(const std::vector<std::filesystem::path>& paths,
                                                const DatasetOptions& options) {
  return read_queries(list_corpus(paths), corpus_name(paths), options);
}

LOCKSTEP_INLINE std::vector<Query> read_queries(const std::vector<CorpusFile>& files,
                                                const std::string& name,
                                                const DatasetOptions& options) {
  QueryReader reader(options, name);
  for (const CorpusFile& file : files) {
    reader.read(file);
  }
  return std::move(reader).finish();
}

}  // namespace lockstep::detail
