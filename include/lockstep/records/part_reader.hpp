#pragma once

// Reads a list of files into one stream of documents, or one list of conversations.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/records/conversation_queue.hpp"
#include "lockstep/records/copies.hpp"
#include "lockstep/records/dataset_options.hpp"
#include "lockstep/records/file_reader.hpp"
#include "lockstep/records/gzip.hpp"
#include "lockstep/records/labelled_texts.hpp"
#include "lockstep/records/table_records.hpp"

namespace lockstep::detail {

class PartReader {
 public:
  PartReader(const DatasetOptions& options, std::string name, ReadingNotes& notes)
      : options_(options), name_(std::move(name)), notes_(notes), examples_(name_) {
    options.columns.check(options.as_text);
  }

  RecordList read(const std::vector<CorpusFile>& files) {
    if (options_.columns.has_labels()) {
      return read_labelled(files);
    }
    const Tokens tokens = collect_tokens(files, name_, corpus_, read_file(true));
    if (!conversations_) {
      if (tokens.empty()) {
        fail(name_, " is empty: it has 0 tokens");
      }
      if (!text_files_.empty() || record_end_ < tokens.size()) {
        record_starts_.clear();
      }
      const Tokenizer* tokenizer = corpus_.tokenizer;
      return {{.tokens = tokens},
              std::move(record_starts_),
              tokenizer == nullptr ? std::nullopt : tokenizer->end_of_text()};
    }
    // A data set's folder often has a README or a licence too.
    for (const CorpusFile& file : files) {
      const bool text =
          std::find(text_files_.begin(), text_files_.end(), &file) != text_files_.end();
      if (file.holds_tokens || (text && file.named) || !record_starts_.empty()) {
        fail(name_,
             " holds both conversations and documents, which cannot be trained on together. ",
             "Name the files of one kind");
      }
      if (text) {
        notes_.count("Skipped", "text file", "beside the conversations", file.path.string());
      }
    }
    if (10 * too_long_ > answered_ && (!options_.skip_long || too_long_ == answered_)) {
      fail(too_long_, " of the ", counted(answered_, "conversation"), " in ", name_,
           too_long_ == 1 ? " has" : " have", " no answer within the --context of ",
           options_.context, " tokens. Give a larger --context if the model allows it, such as ",
           longest_, too_long_ == answered_ ? "" : "; or give --skip-long to go on without them");
    }
    const Examples examples = std::move(examples_).finish();
    if (examples.empty()) {
      fail(name_, " has no conversation with an answer to learn");
    }
    return {{.examples = examples.trained_on_all(options_.train_on_all),
             .rejected = std::move(rejected_).finish()}};
  }

  std::size_t write(const std::vector<CorpusFile>& files, const std::filesystem::path& out) {
    if (options_.columns.has_labels()) {
      fail("a token file cannot hold labels. Train on the file itself");
    }
    return write_tokens(files, name_, out, corpus_, read_file(false));
  }

  /// How many records had each shape. Empty if there were none.
  std::string shapes() const {
    std::string text;
    for (std::size_t index = 0; index < shapes_.size(); ++index) {
      if (counts_[index] > 0) {
        text += concat(text.empty() ? "" : ", ", shapes_[index].described(counts_[index]));
      }
    }
    return text;
  }

  /// Null unless there were conversations.
  const ChatFormat* format() const { return conversations_ ? &conversations_->format() : nullptr; }

  /// By id. Empty unless the records were labelled texts.
  const std::vector<std::string>& labels() const { return labels_; }

 private:
  RecordList read_labelled(const std::vector<CorpusFile>& files) {
    labelled_.emplace(options_, name_, notes_);
    collect_tokens(files, name_, corpus_, read_file(true));
    for (const CorpusFile& file : files) {
      const bool text =
          std::find(text_files_.begin(), text_files_.end(), &file) != text_files_.end();
      if (file.holds_tokens || (text && file.named)) {
        fail(file.path.string(), " has no labels. A classifier needs records, as in CSV or JSON");
      }
      if (text) {
        notes_.count("Skipped", "text file", "beside the labelled texts", file.path.string());
      }
    }
    const Examples examples = std::move(*labelled_).finish(labels_);
    if (examples.empty()) {
      fail(name_, " has no text with a label");
    }
    return {{.examples = examples}};
  }

  ReadFile read_file(bool in_memory) {
    return [this, in_memory](CorpusReader& documents, const CorpusFile& file) {
      documents.start_file(file);
      RecordFile records(file, open_text(file.path, corpus_.encoding), record_limit(corpus_),
                         shapes_, notes_);
      bool has_documents = false;
      const auto use = [&](const RecordShape& shape, const RecordContents& contents,
                           std::size_t line) {
        ++counts_[static_cast<std::size_t>(&shape - shapes_.data())];
        if (options_.documents_only && shape.kind != RecordShape::Kind::document) {
          throw UnwantedConversations(records.name() + " holds conversations");
        }
        at_line(records.name(), line, [&] {
          if (labelled_) {
            labelled_->add(contents.document, contents.label, records.name(), line);
          } else if (shape.kind == RecordShape::Kind::document) {
            documents.add_document(contents.document, in_memory ? &record_starts_ : nullptr);
            has_documents = true;
          } else if (in_memory) {
            queue_for(shape).add(contents.conversation, line);
            if (are_preferences_) {
              conversations_->add(contents.rejected, line);
            }
          } else {
            fail("a token file cannot hold conversations, since it does not say which tokens ",
                 "count. Train on the file itself");
          }
        });
        if (conversations_ && conversations_->full()) {
          drain_conversations(records.name());
        }
      };
      if (options_.as_text || !read_records(records, use)) {
        records.read_text(documents);
        text_files_.push_back(&file);
      }
      if (has_documents) {
        documents.encode_waiting();
        record_end_ = documents.total();
      }
    };
  }

  ConversationQueue& queue_for(const RecordShape& shape) {
    const bool is_preference = shape.kind == RecordShape::Kind::preference;
    if (!conversations_) {
      conversations_.emplace(options_);
      are_preferences_ = is_preference;
    }
    if (is_preference != are_preferences_) {
      fail("this record has ", is_preference ? "a" : "no", " rejected answer, unlike those before ",
           "it. Preferences and other conversations cannot be trained on together");
    }
    if (is_preference && options_.train_on_all) {
      fail("only the answers of a preference are compared. Leave out --train-on all");
    }
    if (shape.kind == RecordShape::Kind::messages && !format()->has_template()) {
      fail("this is a conversation, but ",
           options_.model.empty() ? "the model" : options_.model.string(),
           " has no chat template. Use a model that has one, often named Instruct; or give ",
           "--chat-template chatml, or a template's file; or give pairs of \"prompt\" and "
           "\"completion\"");
    }
    return *conversations_;
  }

  void drain_conversations(const std::string& file) {
    if (conversations_) {
      conversations_->drain(file, [&](Example example, std::size_t line) {
        record_.push_back(std::move(example));
        if (record_.size() == (are_preferences_ ? 2 : 1)) {
          add_record(std::exchange(record_, {}), file, line);
        }
      });
    }
  }

  /// Calls `RecordFile::read_records`, then drains the queue of conversations.
  bool read_records(RecordFile& records, const RecordFile::Use& use) {
    bool found = false;
    try {
      found = records.read_records(use, read_table);
    } catch (const Error&) {
      drain_conversations(records.name());  // One of them may hold an earlier error.
      throw;
    }
    drain_conversations(records.name());
    return found;
  }

  /// The index of the last token that counts, or 0.
  std::size_t last_trained(const Example& example) const {
    std::size_t last = std::max<std::size_t>(example.ids.size(), 1) - 1;
    while (last > 0 && !options_.train_on_all && example.trained[last] == 0) {
      --last;
    }
    return last;
  }

  /// A conversation, or the two of a preference, which are kept or skipped together.
  void add_record(std::vector<Example> record, const std::string& file, std::size_t line) {
    const auto count = [&](std::string_view verb, const std::string& reason) {
      notes_.count(verb, are_preferences_ ? "preference" : "conversation", reason, file, line);
    };
    const auto lacks_answer = [&] {
      return last_trained(record.front()) == 0 || last_trained(record.back()) == 0;
    };
    const auto is_tie = [&] { return are_preferences_ && record[0].ids == record[1].ids; };
    for (const Example& example : record) {
      check_vocabulary(example.ids, id_limit(corpus_), "it", 0);
    }
    if (lacks_answer()) {
      count("Skipped", "with no answer");
      return;
    }
    if (is_tie()) {
      count("Skipped", "whose two answers are the same");
      return;
    }
    ++answered_;
    const std::size_t needed = std::max(last_trained(record.front()), last_trained(record.back()));
    if (const std::size_t context = options_.context; context != 0 && needed > context) {
      for (Example& example : record) {
        example.ids.resize(std::min(example.ids.size(), context + 1));
        example.trained.resize(example.ids.size());
      }
      if (lacks_answer() || is_tie()) {
        ++too_long_;
        longest_ = std::max(longest_, needed);
        count("Skipped", concat("with no answer within the --context of ", context, " tokens"));
        return;
      }
      count("Truncated", concat("to the --context of ", context, " tokens"));
    }
    examples_.add(record.front());
    if (are_preferences_) {
      rejected_.add(record.back());
    }
    check_data_memory(examples_.resident_bytes() + rejected_.resident_bytes(), corpus_, name_);
  }

  const DatasetOptions& options_;
  const CorpusOptions& corpus_ = options_.corpus;
  std::string name_;
  ReadingNotes& notes_;
  std::vector<RecordShape> shapes_ = shapes_for(options_.columns);
  std::vector<std::size_t> counts_ = std::vector<std::size_t>(shapes_.size());
  std::optional<ConversationQueue> conversations_;
  bool are_preferences_ = false;
  std::vector<Example> record_;  // Holds a chosen answer until the rejected one comes.
  Examples::Builder examples_;
  Examples::Builder rejected_{name_};
  std::optional<LabelledTexts> labelled_;
  std::vector<std::string> labels_;
  std::vector<const CorpusFile*> text_files_;
  std::deque<std::size_t> record_starts_;  // Where each record's document starts in the stream.
  std::size_t record_end_ = 0;
  std::size_t answered_ = 0;  // Conversations with an answer.
  std::size_t too_long_ = 0;  // Those whose answer starts past the context.
  std::size_t longest_ = 0;   // The context that the longest of those needs.
};

}  // namespace lockstep::detail
