#include "trainer/job/queries.hpp"

#include <algorithm>
#include <cstddef>

#include "trainer/job/data.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

DatasetOptions query_options(const Settings& settings) {
  Settings completed = settings;
  if (Columns& columns = completed.reading.columns;
      !columns.prompt.empty() && columns.answer.empty() && columns.chosen.empty()) {
    columns.answer = std::string(1, '\0');  // No flag, and no field in practice, has this name.
  }
  return reading_options(completed);
}

std::vector<Query> queries_of(const Settings& settings) {
  std::vector<Query> queries = read_queries(settings.data, query_options(settings));
  const auto is_blank_query = [](const Query& query) { return !query.has_prompt(); };
  if (const auto first = std::find_if(queries.begin(), queries.end(), is_blank_query);
      first != queries.end()) {
    const auto count =
        static_cast<std::size_t>(std::count_if(first, queries.end(), is_blank_query));
    note("Found ", counted(count, "record"), " with no prompt (", first->file, " line ",
         first->line, ")");
  }
  return queries;
}

}  // namespace lockstep::trainer
