#include <string>

#include "chat/chat_model.hpp"
#include "lockstep/records/dataset.hpp"
#include "support/catch.hpp"

namespace record_threads_test {

TEST_CASE("conversations keep their order and their first error on any number of threads") {
  const lockstep::detail::Override threads(lockstep::detail::context().threads,
                                           GENERATE(as<std::size_t>(), 1, 3));
  const TempFolder folder;
  const std::string picky =
      "{% if messages[0].content == 'bad' %}{{ raise_exception('no') }}{% endif %}";
  const std::filesystem::path model = chat_model::write(folder, picky + chat_model::usual_template);
  const lockstep::Tokenizer tokenizer(model);
  constexpr std::size_t count = 1200;
  const auto read = [&](std::size_t first_bad, const std::string& last_row = "") {
    std::string table = "question,answer\n";
    for (std::size_t row = 0; row < count; ++row) {
      table += (row < first_bad ? "q," : "bad,") + std::to_string(row) + "\n";
    }
    folder.write("a.csv", table + last_row);
    return lockstep::read_dataset(
        {folder / "a.csv"}, {.corpus = {.tokenizer = &tokenizer}, .model = model, .held_out = 0});
  };
  const lockstep::Examples examples = read(count).train.examples;
  REQUIRE(examples.size() == count);
  for (std::size_t row = 0; row < count; ++row) {
    REQUIRE(chat_model::shown(examples[row]) == "u:q<end>|a:[" + std::to_string(row) + "<end>]|");
  }
  CHECK_THROWS_WITH(read(600), contains("a.csv line 602: ") && !contains("line 603"));
  CHECK_THROWS_WITH(read(count, "too,many,cells\n"), contains("line 1202"));
  CHECK_THROWS_WITH(read(count - 1, "too,many,cells\n"), contains("a.csv line 1201: "));
}

}  // namespace record_threads_test
