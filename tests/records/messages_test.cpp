#include "records/desk.hpp"

namespace messages_test {

using namespace records_desk;

const std::string with_calls =
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<end>|{% endfor %}{{ 'a:' if add_generation_prompt }}";

const std::string asked = R"({"role": "user", "content": "b"})";
const std::string answered = R"({"role": "assistant", "content": "d"})";

Case line(const std::string& json) {
  return {"a.jsonl", json};
}

Case chat(const std::string& middle) {
  return line(R"({"messages": [)" + asked + "," + middle + "," + answered + "]}");
}

TEST_CASE("an answer that any mask turns off is read but not learned") {
  const Desk desk;
  const auto masked = [](const std::string& field) {
    return chat(R"({"role": "assistant", "content": "c", )" + field + "}");
  };
  for (const char* off : {R"("weight": 0)", R"("loss_weight": 0.0)", R"("loss": false)",
                          R"("Train": "false")", R"("weight": 1, "training": false)"}) {
    CHECK(desk.data(masked(off)) == "u:b<end>|a:c<end>|a:[d<end>]|");
  }
  for (const char* on : {R"("weight": 1.0)", R"("weight": null)", R"("train": true)"}) {
    CHECK(desk.data(masked(on)) == "u:b<end>|a:[c<end>]|a:[d<end>]|");
  }
  CHECK_THROWS_WITH(desk.read(masked(R"("weight": 0.5)")),
                    contains("line 1") && contains("\"weight\" must be"));
  for (const char* unknown : {R"("skip": true)", R"("keep": 0)", R"("rating": 2)"}) {
    CHECK_THROWS_WITH(desk.read(masked(unknown)), contains("--messages-column messages"));
  }
  CHECK(desk.data(chat(R"({"role": "user", "content": "c", "weight": 0})")) ==
        "u:b<end>|u:c<end>|a:[d<end>]|");
}

TEST_CASE("of a prompt and its completion, only the completion is learned") {
  CHECK(Desk().data(line(R"({"prompt": [)" + asked + R"(, {"role": "assistant", "content": "c"},)" +
                         asked + R"(], "completion": [)" + answered + "]}")) ==
        "u:b<end>|a:c<end>|u:b<end>|a:[d<end>]|");
}

TEST_CASE("a call of a tool gives the same tokens however it is written") {
  const Desk desk(with_calls);
  const std::string tools = R"([{"type": "function", "function": {"name": "f"}}])";
  const std::string reply = R"(, {"role": "tool", "tool_call_id": "k1", "content": "e"}])";
  const std::string start = R"({"tools": )" + tools + R"(, "messages": [)" + asked;
  const std::vector<std::string> forms{
      start + R"(, {"role": "assistant", "tool_calls": [{"function": )" +
          R"({"name": "f", "arguments": {"n": 2}}}]})" + reply + "}",
      start + R"(, {"role": "assistant", "content": null, "tool_calls": [{"id": "k1", )" +
          R"("function": {"name": "f", "arguments": "{\"n\":2}"}}]})" + reply + "}",
      R"({"tools": )" + tools + R"(, "prompt": [)" + asked + R"(], "completion": [{"role": )" +
          R"("assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"n": 2}}}]})" +
          reply + "}",
      R"({"functions": [{"name": "f"}], "messages": [)" + asked + R"(, {"role": "assistant",)" +
          R"("function_call": {"name": "f", "arguments": "{\"n\": 2}"}},)" +
          R"({"role": "function", "name": "f", "content": "e"}]})",
      std::string(R"({"tools": "[{\"name\": \"f\"}]", "conversations": [)") +
          R"({"from": "human", "value": "b"}, {"from": "function_call", "value": )" +
          R"("{\"name\": \"f\", \"arguments\": {\"n\": 2}}"},)" +
          R"({"from": "observation", "value": "e"}]})",
  };
  for (const std::string& json : forms) {
    CHECK(desk.data(line(json)) == tools + R"(u:b<end>|a:[f{"n": 2}<end>]|t:e<end>|)");
  }
  CHECK_THROWS_WITH(
      desk.read(chat(R"({"role": "assistant", "tool_calls": [{"arguments": "{n"}]})")),
      contains("\"arguments\" is not valid JSON"));
}

TEST_CASE("parts of text are joined, and any other part is refused") {
  const Desk desk;
  const auto parts = [](const std::string& last) {
    return chat(R"({"role": "user", "content": ["1", {"type": "text", "value": "2"}, )" + last +
                "]}");
  };
  CHECK(desk.data(parts(R"({"type": "input_text", "text": "3", "image_url": null})")) ==
        "u:b<end>|u:123<end>|a:[d<end>]|");
  CHECK_THROWS_WITH(desk.read(parts(R"({"type": "image", "value": "c"})")), contains("\"image\""));
  CHECK_THROWS_WITH(desk.read(parts(R"({"text": "3", "aside": "Do not say this."})")),
                    contains("\"aside\""));
}

TEST_CASE("a conversation with a blank answer is skipped") {
  const Case blank = chat(R"({"role": "assistant", "content": " \n"})");
  CHECK_THAT(Desk().read(line(blank.bytes + "\n" + R"({"prompt": "e", "completion": "f"})")),
             Catch::Matchers::StartsWith("u:e<end>|a:[f<end>]| #") &&
                 contains("Skipped 1 row with a blank answer"));
}

TEST_CASE("a record's system message, history and context are in its prompt") {
  Desk desk;
  CHECK(desk.data(line(R"({"system": "s", "messages": [)" + asked + "," + answered + "]}")) ==
        "s:s<end>|u:b<end>|a:[d<end>]|");
  CHECK(desk.data(line(R"({"instruction": "b", "input": "", "output": "d", "system": "s",)"
                       R"("history": [["e", "f"]]})")) ==
        "s:s<end>|u:e<end>|a:[f<end>]|u:b<end>|a:[d<end>]|");
  CHECK(desk.data(line(R"({"instruction": "b", "context": "c", "response": "d"})")) ==
        "u:b\n\nc<end>|a:[d<end>]|");
  CHECK_THROWS_WITH(desk.read(line(R"({"system": "s", "messages": [{"role": "system", )"
                                   R"("content": "t"},)" +
                                   asked + "," + answered + "]}")),
                    contains("the field \"system\""));

  desk.options.columns = {.prompt = {"p", "q"}, .answer = "r"};
  CHECK(desk.data({"a.csv", "q,p,r,system\nb,c,d,Linux\nb,,d,Be brief.\n"}) ==
        "u:c\n\nb<end>|a:[d<end>]|s:Be brief.<end>|u:b<end>|a:[d<end>]|");
  CHECK_THROWS_WITH(desk.read({"a.csv", "q,r\nb,d\n"}), contains("has no field \"p\""));
}

}  // namespace messages_test
