#include <array>

#include "lockstep/core/random.hpp"
#include "records/desk.hpp"

namespace accounting_test {

using namespace records_desk;

/// Four records, with each @ replaced by the record's number, and each ^ by 0 or 1 in turn.
Case records(const std::string& pattern, const std::string& expected) {
  std::string lines;
  for (const char number : {'2', '3', '4', '5'}) {
    for (const char sign : "{" + pattern + "}\n") {
      lines += sign == '@' ? number : (sign == '^' ? "01"[number % 2] : sign);
    }
  }
  return {"a.jsonl", lines, expected};
}

const std::string pair = R"("prompt": "Add @ and 1.", "completion": "@", )";
const std::string turns =
    R"([{"role": "user", "content": "Add @ and 1."}, {"role": "assistant", "content": "@"}])";

TEST_CASE("bookkeeping is listed in one note, and never stops a run") {
  const Desk desk;
  for (
      const Case& file : {
          records(pair + R"("id": @, "seen": "Mon, 5 Jan 2026 10:0@:00", "shelf": "Open QA ^",)"
                         R"("source": "The help desk of our shop", "checked": true, "zq": 41@)",
                  R"("id", "seen", "shelf", "source", "checked" and "zq")"),
          records(
              R"("instruction": "b@", "context": "", "system": "", "response": "c", "category": "qa^")",
              R"("category")"),
          records(R"("instruction": "b@", "input": "c", "output": "d", )"
                  R"("text": "Here is a task. Task: b@ Input: c Response: d")",
                  R"("text")"),
          records(R"("prompt": "Add @ and 1.", "prompt_id": "f@", "messages": )" + turns,
                  R"("prompt" and "prompt_id")"),
          records(R"("text": "b@", "url": "https://example.org/@", "dump": "CC-^", )"
                  R"("language_score": 0.9@, "int_score": ^, "title": "A Tale of Two Towns",)"
                  R"("meta": {"set": "web^"})",
                  R"("url", "dump", "language_score", "int_score", "title" and "meta")"),
          records(R"("messages": [{"role": "user", "content": "b", "name": "Ann Lee", "turn": 0},)"
                  R"({"role": "assistant", "content": "c", "sent": "2026-01-05 10:0@"}])",
                  R"("name", "turn" and "sent" in messages)"),
      }) {
    CHECK_THAT(desk.read(file), contains(" # Fields not used: " + file.expected));
  }
}

TEST_CASE("a list of choices follows the prompt, a line for each") {
  Desk desk;
  desk.options.columns = {.prompt = {"q", "choices"}, .answer = "a"};
  CHECK(desk.data({"a.jsonl", R"({"q": "b", "choices": ["c", 7], "a": "c"})"}) ==
        "u:b\n\nc\n7<end>|a:[c<end>]|");
}

TEST_CASE("an unused field that could change what is learned is refused with each reading") {
  const Desk desk;
  const std::string ignoring = "give --prompt-column prompt --answer-column completion";
  for (const Case& file : {
           records(pair + R"("zq": "The sum is more than @.")",
                   "--prompt-column prompt zq --answer-column completion"),
           records(pair + R"("zq": "这道题的答案比三大")",
                   "--prompt-column prompt --answer-column zq"),
           records(pair + R"("meta": {"why": "It is the next number up."})", "\"meta.why\""),
           records(pair + R"("source": "The cat sat on mat @")", "--prompt-column prompt source"),
           records(pair + R"("table": {"rows": [["b", "@"], ["c", "1"]]})", "\"table.rows\""),
           records(R"("prompt": "b", "completion": "A^", "A0": "c", "A1": "d")",
                   "--prompt-column prompt A0 A1 --answer-column completion"),
           records(pair + R"("A": "b", "B": "It is the second one.", "C": "c")",
                   "--prompt-column prompt A B C "),
           records(pair + R"("choices": ["b", "c"])", "--prompt-column prompt choices "),
           records(pair + R"("label": false)", ignoring),
           records(pair + R"("zq": ^)", ignoring),
           records(pair + R"("score": @)", ignoring),
           records(R"("prompt": "b", "completion": "@", "zq": 2.^)", ignoring),
           records(pair + R"("zq": ["sums/@.png"])", "no picture"),
           records(pair + R"("chosen": "b", "rejected": "c")",
                   "--prompt-column prompt --chosen-column chosen --rejected-column rejected"),
           records(pair + R"("chosen": "It is the next number up.")", "--answer-column chosen"),
           records(R"("instruction": "b", "input": "c", "output": "d", "hint": "e")",
                   "--prompt-column instruction input hint --answer-column output"),
           records(R"("text": "b@", "category": "c")",
                   "--prompt-column text --answer-column category"),
           records(R"("text": "b@", "Our team": "t^")", "--answer-column 'Our team'"),
           records(R"("text": "b@", "label": ^)", "--text-column text"),
       }) {
    CHECK_THROWS_WITH(desk.read(file), contains("a.jsonl") && contains(file.expected));
  }
}

TEST_CASE("naming the columns settles what the other fields are") {
  Desk desk;
  const Case file = records(R"("text": "b", "label": ^, "messages": )" + turns, "");
  CHECK_THROWS(desk.read(file));
  desk.options.columns = {.text = "text"};
  CHECK_THAT(desk.read(file), contains(R"(<s>b # Read 4 documents)"));
  desk.options.columns = {.messages = "messages"};
  CHECK_THAT(desk.read(file), contains(R"(Fields not used: "text" and "label")"));
  desk.options.columns = {.prompt = "text", .answer = "label"};
  CHECK_THAT(desk.read(file), contains("u:b<end>|a:[1<end>]|"));
}

TEST_CASE("optional columns are read from the files that have them") {
  Desk desk;
  desk.options.columns = {.prompt = "answer", .answer = "question", .optional = true};
  CHECK(desk.data({"a.csv", "question,answer\nb,c"}) == "u:c<end>|a:[b<end>]|");
  CHECK(desk.data({"a.txt", "question\tanswer\nb\tc"}) == "u:c<end>|a:[b<end>]|");
  CHECK(desk.data({"a.csv", "prompt,completion\nb,c"}) == "u:b<end>|a:[c<end>]|");
  CHECK(desk.data({"a.txt", "[1] b, c"}) == "<s>[1] b, c");
}

const std::array templates{
    // As ChatML.
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{{ '<s>assistant\n' if add_generation_prompt }}",
    // As Llama 3, which trims, and writes a call in place of the content.
    "{{ bos_token }}{{ tools | tojson if tools }}{% for m in messages %}#{{ m.role }}#\n\n"
    "{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}{% else %}{{ m.content | trim }}"
    "{% endif %}<end>{% endfor %}{{ '#assistant#\n\n' if add_generation_prompt }}",
    // As Gemma, which moves the system message into the first turn.
    "{% set system = messages[0].role == 'system' %}{% for m in messages[1 if system else 0:] %}"
    "<s>{{ 'model' if m.role == 'assistant' else m.role }}\n"
    "{{ messages[0].content + '\n\n' if system and loop.first }}{{ m.content | trim }}<end>\n"
    "{% endfor %}{{ '<s>model\n' if add_generation_prompt }}",
    // As Qwen 3, with thoughts, tools and calls.
    "{{ tools | tojson if tools }}{% for m in messages %}<s>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif "
    "%}"
    "{{ m.content }}{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>"
    "{% endfor %}<end>\n{% endfor %}{{ '<s>assistant\n' if add_generation_prompt }}",
    // Drops every role but two.
    "{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.role }}:{{ m.content }}<end>"
    "{% endfor %}{{ 'assistant:' if add_generation_prompt }}",
    // Writes every field.
    "{% for m in messages %}{{ m.role }}:{% for k, v in m.items() if k != 'role' %}{{ v }} "
    "{% endfor %}<end>{% endfor %}{{ 'assistant:' if add_generation_prompt }}",
};

/// A conversation with one thing added to it at random.
class Trial {
 public:
  explicit Trial(std::uint64_t seed) : random_(seed) {
    switch (draw(6)) {
      case 0:
        beside_ = field();
        break;
      case 1:
        (draw(2) == 0 ? in_prompt_ : in_answer_) = field();
        break;
      case 2:
        in_part_ = field();
        break;
      case 3:
        name = pick({"system", "tool", "developer", "observation", "ipython", "critic", "user"});
        before_ = R"({"role": ")" + name + R"(", "content": "QZ said this."}, )";
        break;
      case 4:
        name = pick({"text", "image", "thinking", "output_text", "audio"});
        part_ =
            R"(, {"type": ")" + name + "\", \"" + pick({"text", "value", "data"}) + R"(": "QZ"})";
        break;
      default:
        name = pick({"tools", "tool_calls"});
        (name == "tools" ? beside_ : in_answer_) =
            ", \"" + name + R"(": [{"function": {"name": "QZ", "arguments": "{}"}}])";
    }
  }

  std::string json() {
    const std::string prompt = before_ + R"({"role": "user", "content": [{"text": "Hello.")" +
                               in_part_ + "}" + part_ + "]" + in_prompt_ + "}";
    const std::string answer = R"({"role": "assistant", "content": "Welcome.")" + in_answer_ + "}";
    return draw(2) == 0
               ? "{\"messages\": [" + prompt + ", " + answer + "]" + beside_ + "}"
               : "{\"prompt\": [" + prompt + "], \"completion\": [" + answer + "]" + beside_ + "}";
  }

  std::string name;
  bool may_be_noted = false;  ///< It is a short tag.
  bool may_be_refused = true;

 private:
  std::size_t draw(std::size_t count) { return random_.below(count, draws_++); }

  std::string pick(const std::vector<std::string>& words) { return words[draw(words.size())]; }

  std::string field() {
    const bool invented = draw(2) == 0;
    name = pick({"system", "context", "reasoning_content", "thinking", "id", "name", "refusal"});
    if (invented) {
      name = {'x', static_cast<char>('a' + draw(26)), static_cast<char>('a' + draw(26))};
    }
    const std::string prose = R"("QZ is what a reader has to know here.")";
    const std::vector<std::string> values{
        R"("QZ-7")",       R"("QZ 2026-01-05")",    "9090", "false", prose,
        "[" + prose + "]", "{\"k\": " + prose + "}"};
    const std::size_t kind = draw(values.size());
    may_be_noted = kind < 4;
    may_be_refused = kind > 2 || !(invented || name == "id");
    return ", \"" + name + "\": " + values[kind];
  }

  lockstep::Random random_;
  std::size_t draws_ = 0;
  std::string beside_, before_, in_prompt_, in_answer_, in_part_, part_;
};

/// Whether the record was refused, and the error or what was read.
std::pair<bool, std::string> outcome_of(const Desk& desk, const std::string& json) {
  try {
    return {false, desk.read_paths({desk.folder.write("a.jsonl", json)})};
  } catch (const lockstep::Error& error) {
    return {true, error.what()};
  }
}

TEST_CASE("whatever is added to a record is in the tokens, in the note, or in an error") {
  std::size_t in_tokens = 0;
  std::size_t in_note = 0;
  std::size_t in_error = 0;
  std::uint64_t seed = 0;
  for (const char* chat_template : templates) {
    const Desk desk(chat_template);
    for (int round = 0; round < 100; ++round) {
      Trial trial(++seed);
      const std::string json = trial.json();
      INFO(chat_template << "\n" << json);
      const auto [refused, read] = outcome_of(desk, json);
      INFO(read);
      if (refused) {
        CHECK(trial.may_be_refused);
        // An error about a message's role gives the role that the template saw.
        CHECK_THAT(read, contains(trial.name == "observation" ? "tool" : trial.name) ||
                             contains("\"content\"") || contains("\"data\""));
        ++in_error;
        continue;
      }
      const std::string tokens = read.substr(0, read.find(" # "));
      CHECK_THAT(tokens, contains("Hello.") && contains("Welcome."));
      if (tokens.find("QZ") != std::string::npos) {
        ++in_tokens;
      } else {
        CHECK(trial.may_be_noted);
        CHECK_THAT(read, contains("Fields not used: \"" + trial.name + "\""));
        ++in_note;
      }
    }
  }
  CHECK(std::min({in_tokens, in_note, in_error}) > 50);
}

}  // namespace accounting_test
