#include "records/desk.hpp"

namespace preferences_test {

using namespace records_desk;

/// Each chosen example, and then its rejected one.
std::string pairs_in(const lockstep::DatasetPart& part) {
  std::string text;
  for (std::size_t index = 0; index < part.examples.size(); ++index) {
    text +=
        chat_model::shown(part.examples[index]) + " > " + chat_model::shown(part.rejected[index]);
  }
  return text;
}

Dataset read(const Desk& desk, const Case& file) {
  INFO(file.bytes);
  desk.folder.write(file.name, file.bytes);
  return lockstep::read_dataset({desk.folder / file.name}, desk.options);
}

const std::string asked = R"({"role": "user", "content": "b"})";
const std::string good = R"({"role": "assistant", "content": "c"})";
const std::string bad = R"({"role": "assistant", "content": "d"})";

std::string record(const std::string& fields, const std::string& chosen,
                   const std::string& rejected) {
  return "{" + fields + R"("chosen": )" + chosen + R"(, "rejected": )" + rejected + "}\n";
}

TEST_CASE("preferences give the same pair in TRL's, LLaMA-Factory's and OpenAI's forms") {
  const Desk desk;
  const std::string whole_good = "[" + asked + "," + good + "]";
  const std::string whole_bad = "[" + asked + "," + bad + "]";
  const std::vector<Case> files{
      {"a.jsonl", record(R"("prompt": "b", )", R"("c")", R"("d")")},
      {"a.jsonl", record(R"("prompt": [)" + asked + "], ", "[" + good + "]", "[" + bad + "]")},
      {"a.jsonl", record("", whole_good, whole_bad)},
      {"a.jsonl", record(R"("prompt": "b", "prompt_id": "f3", "score_chosen": 8, "messages": )" +
                             whole_good + ", ",
                         whole_good, whole_bad)},
      {"a.jsonl",
       record("", R"("\n\nHuman: b\n\nAssistant: c")", R"("\n\nHuman: b\n\nAssistant: d")")},
      {"a.json", "[" + record(R"("instruction": "b", "input": "", )", R"("c")", R"("d")") + "]"},
      {"a.jsonl", record(R"("system": "", "question": "b", )", R"("c")", R"("d")")},
      {"a.jsonl", record(R"("conversations": [{"from": "human", "value": "b"}], )",
                         R"({"from": "gpt", "value": "c"})", R"({"from": "gpt", "value": "d"})")},
      {"a.jsonl", R"({"input": {"messages": [)" + asked +
                      R"(], "tools": [], "parallel_tool_calls": true}, "preferred_output": [)" +
                      good + R"(], "non_preferred_output": [)" + bad + "]}"},
      {"a.jsonl", record(R"("messages": )" + whole_good + ", ", R"("c")", R"("d")")},
      {"a.csv", "instruction,chosen_response,rejected_response\nb,c,d\n"},
      {"a.csv", "Prompt,Chosen,Rejected\r\nb,c,d\r\n"},
      {"a.tsv", "prompt\tchosen\trejected\n[" + asked + "]\t[" + good + "]\t[" + bad + "]\n"},
  };
  for (const Case& file : files) {
    CHECK(pairs_in(read(desk, file).train) == "u:b<end>|a:[c<end>]| > u:b<end>|a:[d<end>]|");
  }
}

TEST_CASE("only the last answers of a preference count") {
  const Desk desk;
  const std::string earlier = asked + "," + bad + "," + asked;
  const std::string prompt = "u:b<end>|a:d<end>|u:b<end>|";
  const std::vector<std::string> files{
      record("", "[" + earlier + "," + good + "]", "[" + earlier + "," + bad + "]"),
      record(R"("messages": [)" + earlier + "], ", good, bad),
      record(R"("instruction": "b", "history": [["b", "d"]], )", R"("c")", R"("d")")};
  const std::string expected = prompt + "a:[c<end>]| > " + prompt + "a:[d<end>]|";
  for (const std::string& bytes : files) {
    CHECK(pairs_in(read(desk, {"a.jsonl", bytes}).train) == expected);
  }
  CHECK(pairs_in(read(desk, {"a.jsonl", record(R"("system": "", "id": "f3", )", R"("b is blue")",
                                               R"("b is black")")})
                     .train) == "u:b is<end>|a:[ blue<end>]| > u:b is<end>|a:[ black<end>]|");
}

TEST_CASE("a system message is not taken for the prompt of two whole texts") {
  const Case file{"a.jsonl", record(R"("system": "Be kind.", )", R"("b c")", R"("b d")")};
  CHECK_THAT(pairs_in(read(Desk(), file).train), contains("s:Be kind.<end>|u:b<end>|a:[ c<end>]|"));
}

TEST_CASE("a preference that cannot teach is skipped whole, and says why") {
  Desk desk;
  desk.options.context = 12;
  desk.options.skip_long = true;
  const std::string sound = record(R"("prompt": "b", )", R"("c")", R"("d")");
  const std::vector<Case> files{
      {"a.jsonl", record(R"("prompt": "b", )", R"("c")", R"("c")"), "answers are the same"},
      {"a.jsonl", record(R"("prompt": "b", )", R"("c")", "null"), R"(no "rejected")"},
      {"a.jsonl", record(R"("prompt": "bbbbbbbbbbbbbbb", )", R"("c")", R"("d")"), "--context"},
      {"a.jsonl",
       record(R"("prompt": "b", )", "[" + asked + "," + good + "]",
              R"([{"role": "user", "content": "e"},)" + bad + "]"),
       "one prompt"},
      {"a.jsonl", record(R"("prompt": "b", )", R"("cccccccccc1")", R"("cccccccccc2")"),
       "--context"},
  };
  for (const Case& file : files) {
    const Dataset data = read(desk, {file.name, file.bytes + sound});
    CHECK(pairs_in(data.train) == "u:b<end>|a:[c<end>]| > u:b<end>|a:[d<end>]|");
    CHECK_THAT(data.notes.at(1), contains(file.expected) && contains("line 1"));
  }
}

TEST_CASE("preferences stay paired when some are held out, and mix with nothing else") {
  Desk desk;
  desk.options.held_out = 0.3;
  std::string lines;
  for (int number = 0; number < 40; ++number) {
    const std::string name = std::to_string(number % 25);
    lines += record(R"("prompt": ")" + name + R"(", )", R"("c")", R"("d")");
  }
  const Dataset data = read(desk, {"a.jsonl", lines});
  for (const lockstep::DatasetPart* part : {&data.train, &data.held_out}) {
    REQUIRE(part->rejected.size() == part->examples.size());
    REQUIRE_FALSE(part->empty());
    for (std::size_t index = 0; index < part->examples.size(); ++index) {
      std::vector<std::int32_t> ids = part->rejected[index].ids;
      std::ranges::replace(ids, 'd', 'c');
      CHECK(ids == part->examples[index].ids);
    }
  }
  const std::string plain = R"({"messages": [)" + asked + "," + good + "]}\n";
  CHECK_THROWS_WITH(read(desk, {"a.jsonl", lines + plain}),
                    contains("line 41") && contains("no rejected"));
  desk.folder.write("val.jsonl", plain);
  desk.options.validation = desk.folder / "val.jsonl";
  CHECK_THROWS_WITH(read(desk, {"a.jsonl", lines}), contains("only one has chosen"));
}

TEST_CASE("columns can name a preference, or its chosen answer alone") {
  Desk desk;
  CHECK_THROWS_WITH(read(desk, {"a.csv", "topic,chosen,rejected\nb,The c,The d\n"}),
                    contains("--prompt-column topic --chosen-column chosen"));
  CHECK(read(desk, {"a.jsonl", record(R"("question": "b", "answer": "c", )", "null", "null")})
            .train.rejected.empty());
  CHECK_THROWS_WITH(
      read(desk,
           {"a.tsv", "prompt\tchosen\trejected\nb\t[{'role': 'assistant', 'content': 'c'}]\td\n"}),
      contains("as Python prints them"));
  const Case file{"a.csv", "q,more,up,down\nb,e,c,d\n"};
  CHECK_THROWS_WITH(read(desk, file), contains("--chosen-column"));
  desk.options.columns = {.prompt = {"q", "more"}, .chosen = "up", .rejected = "down"};
  CHECK(pairs_in(read(desk, file).train) ==
        "u:b\n\ne<end>|a:[c<end>]| > u:b\n\ne<end>|a:[d<end>]|");
  desk.options.columns = {.chosen = "up", .rejected = "down"};
  CHECK_THROWS_WITH(read(desk, file), contains("--prompt-column q --chosen-column up"));
  desk.options.columns = {.prompt = "q", .chosen = "up"};
  CHECK_THROWS_WITH(read(desk, file), contains("must name two fields"));
  desk.options.columns = {.prompt = "prompt", .answer = "chosen"};
  CHECK(read(desk, {"a.csv", "prompt,chosen,rejected\nb,c,d\n"}).train.rejected.empty());
}

}  // namespace preferences_test
