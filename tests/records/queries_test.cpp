#include "lockstep/records/queries.hpp"

#include "records/desk.hpp"

namespace queries_test {

/// Each query as its line, its messages and its answer.
std::string queries_in(const std::string& name, const std::string& bytes,
                       const lockstep::Columns& columns = {}) {
  const TempFolder folder;
  folder.write(name, bytes);
  std::string text;
  for (const auto& query : lockstep::detail::read_queries({folder / name}, {.columns = columns})) {
    text += std::to_string(query.line);
    for (const auto& message : query.conversation.messages) {
      text +=
          ' ' + message.find("role")->text().substr(0, 1) + ':' + message.find("content")->text();
    }
    text += query.answer ? " -> " + *query.answer + ';' : ";";
  }
  return text;
}

TEST_CASE("a query is a record without its last answer, which it need not have") {
  CHECK(queries_in("a.jsonl", R"({"prompt": "a", "response": "b", "label": "an unused sentence"}
{"prompt": "c", "system": "s"}
{"id": 3}
{"prompt": " ", "completion": "d"}
{"messages": [{"role": "user", "content": "e"}, {"role": "assistant", "content": "f"}]}
{"messages": [{"role": "assistant", "content": "g"}, {"role": "user", "content": "h"}]}
{"text": "i"})") == "1 u:a -> b;2 s:s u:c;3;4 -> d;5 u:e -> f;6 a:g u:h;7 u:i;");
  CHECK(queries_in("a.csv", "id,question\n1,a\n2,\n") == "2 u:a;3;");
  CHECK(queries_in("a.csv", "question\na\n\"\"\n\nb\n") == "2 u:a;3;5 u:b;");
  CHECK(queries_in("a.txt", "text\n\"a, b\"\n", {.labelled = true}) == "2 u:a, b;");
  const lockstep::Columns named{.prompt = {"x", "y"}, .answer = "z"};
  CHECK(queries_in("a.csv", "x,y,z\na,b,c\n", named) == "2 u:a\n\nb -> c;");
  CHECK(queries_in("a.csv", "x,y\na,b\n", named) == "2 u:a\n\nb;");
}

TEST_CASE("a cell that counts as blank keeps its text in a query's fields") {
  const std::string table = "lang,question,answer\nnan,a,#N/A\n";
  CHECK(queries_in("a.csv", table) == "2 u:a;");
  const TempFolder folder;
  folder.write("a.csv", table);
  const auto fields = lockstep::detail::read_queries({folder / "a.csv"}, {}).at(0).fields;
  CHECK(fields.find("lang")->text() == "nan");
  CHECK(fields.find("answer")->text() == "#N/A");
}

TEST_CASE("plain text is a query on each line") {
  CHECK(queries_in("a.txt", "a, b\r\n\n c") == "1 u:a, b;3 u: c;");
  const std::string longer_than_a_block(70'000, 'x');
  CHECK((queries_in("a.txt", longer_than_a_block + "\ny\n") ==
         "1 u:" + longer_than_a_block + ";2 u:y;"));
}

TEST_CASE("a file with no prompts is refused") {
  CHECK_THROWS_WITH(queries_in("a.jsonl", R"({"query": "a"})"), contains("--prompt-column"));
  CHECK_THROWS_WITH(queries_in("a.txt", "\n \n"), contains("has no prompt"));
  CHECK_THROWS_WITH(queries_in("a.jsonl", R"({"prompt": [1]})"), contains("line 1"));
}

}  // namespace queries_test
