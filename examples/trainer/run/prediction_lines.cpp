#include "trainer/run/prediction_lines.hpp"

#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "lockstep/chat/jinja/strings.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

OrderedJson json_of_field(const jinja::Value& value) {
  const jinja::Values& items = value.items();
  if (value.is(jinja::Kind::dict)) {
    OrderedJson object = OrderedJson::object();
    for (std::size_t index = 0; index < items.size(); index += 2) {
      // A table's columns may share a name. As in pandas, the later ones are numbered.
      std::string name = items[index].text();
      for (std::size_t copy = 1; object.contains(name); ++copy) {
        name = concat(items[index].text(), '.', copy);
      }
      object[name] = json_of_field(items[index + 1]);
    }
    return object;
  }
  if (value.has_items()) {
    OrderedJson list = OrderedJson::array();
    for (const jinja::Value& item : items) {
      list.push_back(json_of_field(item));
    }
    return list;
  }
  switch (value.kind()) {
    case jinja::Kind::boolean:
      return value.truthy();
    case jinja::Kind::integer:
      return value.whole();
    case jinja::Kind::real:
      return value.number();
    case jinja::Kind::string:
      return value.text();
    default:
      return nullptr;
  }
}

PredictionLines::PredictionLines(const Settings& settings, const std::vector<Path>& more_models)
    : path_(settings.out.path) {
  if (!path_.empty()) {
    if (jinja::is_one_of(jinja::ascii_lower(path_.extension().string()),
                         {".csv", ".tsv", ".xlsx", ".parquet", ".gz"})) {
      refuse_call("--out is ", path_.string(),
                  ", but predictions are JSON Lines. End the name in .jsonl");
    }
    check_output_file(settings, more_models);
    file_.emplace(path_);
  }
}

void PredictionLines::write(const Query& query, const OrderedJson& added) {
  OrderedJson record = json_of_field(query.fields);
  for (const auto& field : added.items()) {
    if (record.erase(field.key()) != 0 && !std::exchange(replaced_, true)) {
      note("The records have a field \"", field.key(), "\" already, which the output replaces");
    }
    record[field.key()] = field.value();
  }
  const std::string line = json_text(record) + '\n';
  file_ ? file_->append(line) : print(line);
  unsaved_ += file_ ? line : "";
  ++lines_;
}

void PredictionLines::save_so_far() {
  if (!file_) {
    return;
  }
  if (!partial_) {
    partial_path_ = path_.string() + ".partial";
    for (std::size_t number = 2; is_present(partial_path_); ++number) {
      partial_path_ = concat(path_.string(), ".partial-", number);
    }
    partial_.emplace(partial_path_).commit();
    note("Until the end, the predictions so far are in ", partial_path_.string());
  }
  partial_->append(std::exchange(unsaved_, {}));
}

void PredictionLines::finish() {
  if (file_) {
    file_->commit();
    if (partial_) {
      std::error_code ignored;
      std::filesystem::remove(partial_path_, ignored);
    }
    note("Wrote ", counted(lines_, "prediction"), " to ", path_.string());
  }
}

}  // namespace lockstep::trainer
