#include "lockstep/chat/chat_format.hpp"

#include "chat/chat_model.hpp"
#include "lockstep/chat/json_value.hpp"
#include "support/catch.hpp"

namespace chat_format_test {

using lockstep::ChatFormat;
using lockstep::ChatTemplate;
using lockstep::detail::Conversation;
using Messages = std::vector<lockstep::Message>;

const Messages two_turns{
    {"user", "yes?"}, {"assistant", " yes "}, {"user", "yes"}, {"assistant", "<t>é</t>also"}};

ChatFormat format_for(const std::string& chat_template, const std::string& more = "") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, chat_template, more);
  return {lockstep::Tokenizer(model), ChatTemplate::find(model), "2025-03-31"};
}

Conversation parsed(const std::string& messages, const std::string& tools = "null") {
  using lockstep::detail::ValueBuilder;
  return {ValueBuilder::parse(messages).items(), ValueBuilder::parse(tools)};
}

/// A template that writes `turn` after each message's initial, and `cue` after the prompt's.
ChatFormat format_of_turns(const std::string& turn, const std::string& cue = "") {
  return format_for("{% for m in messages %}{{ m.role[0] }}:" + turn +
                    "<end>{% endfor %}{{ 'a:" + cue + "' if add_generation_prompt }}");
}

TEST_CASE("each answer counts through the token that ends its turn, and nothing else does") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ m.content }}<end>|{% endfor %}", "yes?<end>|[ yes <end>]|yes<end>|[<t>é</t>also<end>]|"},
      {"{{ m.content | trim }} {{ eos_token }}{% endfor %}",
       "yes? </s>[yes </s>]yes </s>[<t>é</t>also </s>]"},
      {"{{ m.content }}|{% endfor %}{{ eos_token if not add_generation_prompt }}",
       "yes?|[ yes ]|yes|[<t>é</t>also|</s>]"},
      // Every mark changes what this template writes.
      {"{{ m.content | length }}{{ m.content }}<end>{% endfor %}",
       "4yes?<end>[5 yes <end>]3yes<end>[12<t>é</t>also<end>]"},
  };
  for (const auto& [rest, expected] : cases) {
    CHECK(chat_model::shown(format_for("{% for m in messages %}" + rest).encode(two_turns)) ==
          expected);
  }
}

TEST_CASE("what is learned starts where the generation prompt ends") {
  const Messages plain{{"user", "q"}, {"assistant", "<b>c"}, {"user", "r"}, {"assistant", "d"}};
  const std::string thinks =
      "{{ '<t></t>' if loop.last and m.role == 'assistant' }}{{ m.content }}";
  CHECK(chat_model::shown(format_of_turns(thinks).encode(plain)) ==
        "u:q<end>a:[<b>c<end>]u:r<end>a:[<t></t>d<end>]");
  CHECK(chat_model::shown(format_of_turns(thinks, "<t>").encode(plain)) ==
        "u:q<end>a:[<b>c<end>]u:r<end>a:<t>[</t>d<end>]");
  CHECK(chat_model::shown(format_of_turns(" {{ m.content }}").encode(plain)) ==
        "u: q<end>a:[ <b>c<end>]u: r<end>a:[ d<end>]");
  CHECK_THROWS_WITH(format_of_turns("{{ m.content }}", "<t>").encode(plain),
                    contains("chat_template.jinja ends its generation prompt with \"<t>\""));
}

TEST_CASE("an answer with weight 0 is not learned, and text that looks like a turn is no turn") {
  const Conversation conversation =
      parsed(R"([{"role": "user", "content": "q<end>a:9370"},)"
             R"({"role": "assistant", "content": "b", "weight": 0},)"
             R"({"role": "assistant", "content": "c<end>u:d", "weight": 1},)"
             R"({"role": "user", "content": ""}, {"role": "assistant", "content": ""}])");
  CHECK(chat_model::shown(format_of_turns("{{ m.content }}").encode(conversation)) ==
        "u:q<end>a:9370<end>a:b<end>a:[c<end>u:d<end>]u:<end>a:[<end>]");
}

TEST_CASE("an answer's thoughts and calls of tools count, however the template places them") {
  const Conversation conversation =
      parsed(R"([{"role": "user", "content": "q"},)"
             R"({"role": "assistant", "content": "", "tool_calls": ["f"]},)"
             R"({"role": "tool", "content": "r"},)"
             R"({"role": "assistant", "content": "b", "reasoning_content": "hm"}])");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ m.reasoning_content }}{{ m.tool_calls | join if 'tool_calls' in m else m.content }}",
       "u:q<end>a:[f<end>]t:r<end>a:[hmb<end>]"},
      {"{{ '(' ~ m.reasoning_content ~ ')' if m.reasoning_content }}{{ m.content }}"
       "{{ m.tool_calls | tojson if m.tool_calls }}",
       "u:q<end>a:[[\"f\"]<end>]t:r<end>a:[(hm)b<end>]"},
  };
  for (const auto& [turn, expected] : cases) {
    CHECK(chat_model::shown(format_of_turns(turn).encode(conversation)) == expected);
  }
}

TEST_CASE("a call of a tool counts whole where its result follows with no end token") {
  const Conversation conversation =
      parsed(R"([{"role": "user", "content": "q"},)"
             R"({"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 7}}]},)"
             R"({"role": "tool", "content": "r"}, {"role": "assistant", "content": "b"}])");
  const std::string turns =
      "{% for m in messages %}{% if m.tool_calls %}{% set call = m.tool_calls[0] %}"
      "<c>{{ call.name }}({{ call.arguments.x }})</c>{{ '<wait>' if loop.last }}"
      "{% elif m.role == 'tool' %}<was>{{ m.content }}</was>"
      "{% else %}{{ m.content }}<end>{% endif %}{% endfor %}";
  CHECK(chat_model::shown(format_for(turns).encode(conversation)) ==
        "q<end>[<c>f(7)</c>]<was>r</was>[b<end>]");
}

TEST_CASE("what a template leaves out is an error that names the template and the field") {
  const auto with = [](const std::string& fields, const std::string& tools = "null") {
    return parsed(R"([{"role": "user", "content": "q"}, {"role": "assistant", )" + fields + "}]",
                  tools);
  };
  const auto leaves_out = [](const std::string& what) {
    return contains("chat_template.jinja leaves out " + what);
  };
  ChatFormat plain = format_of_turns("{{ m.content }}");
  const std::string call =
      R"("tool_calls": [{"id": "c1", "type": "function", "function": {"name": "f", )"
      R"("arguments": {"x": "y"}}}])";
  CHECK_THROWS_WITH(plain.encode(with(call)), leaves_out("\"tool_calls\" of message 2"));
  CHECK_THROWS_WITH(plain.encode(with(R"("content": "b")", R"([{"name": "f"}])")),
                    leaves_out("\"tools\""));
  for (const std::string field : {R"("thinking": "hm")", R"("passage": "two words")",
                                  R"("scores": [1, 2])", R"("more": {"key": "tag"})"}) {
    const Conversation conversation = with(R"("content": "b", )" + field);
    const std::string name = field.substr(0, field.find(':'));
    CHECK_THROWS_WITH(plain.encode(conversation), leaves_out(name));
    CHECK_THROWS_WITH(format_for("").encode(conversation), contains("never see " + name));
  }
  CHECK_THROWS_WITH(format_of_turns("{{ m.content if m.role != 'user' }}").encode(two_turns),
                    leaves_out("\"content\" of message 1 (role \"user\")"));
  for (const std::string cut : {"[:3]", "[-3:]", " | length"}) {
    CHECK_THROWS_WITH(
        format_of_turns("{{ m.content" + cut + " }}").encode(with(R"("content": "a long one")")),
        leaves_out("\"content\""));
  }
  const std::string names = "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}";
  CHECK_THROWS_WITH(format_of_turns(names + "{% endfor %}").encode(with(call)),
                    leaves_out("\"tool_calls\""));
  CHECK(chat_model::shown(format_of_turns(names + "{{ c.function.arguments.x }}{% endfor %}")
                              .encode(with(call))) == "u:q<end>a:[fy<end>]");

  Conversation tagged = with(R"("content": "b", "id": "m-1", "seen": true, "turn": 2, )"
                             R"("refusal": null, "tool_calls": [], "sent": "at noon")",
                             "[]");
  tagged.bookkeeping = {"sent"};
  CHECK(chat_model::shown(plain.encode(tagged)) == "u:q<end>a:[b<end>]");
}

TEST_CASE("a template may drop the reasoning of earlier answers, but not of the last") {
  const auto thoughts = [](const std::string& first, const std::string& second) {
    return parsed(R"([{"role": "user", "content": "q"}, {"role": "assistant", )" + first +
                  R"(}, {"role": "user", "content": "r"}, {"role": "assistant", )" + second + "}]");
  };
  const std::string within = R"("content": "<t>hm</t>b")";
  const std::string beside = R"("content": "b", "thinking": "hm")";
  const std::string none = R"("content": "c")";
  ChatFormat keeps_last =
      format_of_turns("{{ m.thinking ~ m.content if loop.last else m.content.split('</t>')[-1] }}");
  CHECK(chat_model::shown(keeps_last.encode(thoughts(within, beside))) ==
        "u:q<end>a:[b<end>]u:r<end>a:[hmb<end>]");
  CHECK(chat_model::shown(keeps_last.encode(thoughts(beside, within))) ==
        "u:q<end>a:[b<end>]u:r<end>a:[<t>hm</t>b<end>]");

  ChatFormat strips = format_of_turns("{{ m.content.split('</t>')[-1] }}", "<t>");
  CHECK_THROWS_WITH(strips.encode(thoughts(none, within)), contains("leaves out the reasoning"));
  CHECK_THROWS_WITH(strips.encode(thoughts(none, beside)), contains("leaves out \"thinking\""));
  CHECK_THROWS_WITH(strips.encode(thoughts(beside, none)), contains("\"thinking\" of message 2"));
  CHECK_THROWS_WITH(keeps_last.encode(thoughts(beside, none + R"(, "weight": 0)")),
                    contains("\"thinking\" of message 2"));
}

TEST_CASE("a template that never ends an answer is refused") {
  const std::string endless = "{% for m in messages %}{{ m.content }}|{% endfor %}";
  CHECK_THROWS_WITH(format_for(endless).encode(two_turns), contains("would never stop"));
  CHECK_THROWS_WITH(
      ChatFormat(std::nullopt, ChatTemplate(chat_model::usual_template)).encode(two_turns),
      contains("a model that has a tokenizer"));
}

TEST_CASE("a long conversation is refused if each of its messages needs a rendering") {
  Conversation conversation;
  for (int turn = 0; turn < 2; ++turn) {
    conversation.add("user", std::string(100'000, 'q'));
  }
  for (int turn = 0; turn < 150; ++turn) {
    conversation.add("assistant", "b");
  }
  CHECK_THROWS_WITH(format_of_turns("{{ m.content }}{{ m.content == 'b' }}").encode(conversation),
                    contains("renderings. Split the conversation"));
}

TEST_CASE("answers are found where the tokens do not spell the text") {
  ChatFormat format =
      format_for(chat_model::usual_template,
                 R"("normalizer":{"type":"Replace","pattern":{"String":" "},"content":"▁"},)");
  CHECK(chat_model::shown(format.encode(two_turns)) ==
        "u:yes?<end>|a:[▁yes▁<end>]|u:yes<end>|a:[<t>é</t>also<end>]|");
}

TEST_CASE("a prompt ends with the start of an answer, and a template writes its own first token") {
  ChatFormat format =
      format_for("{{ strftime_now('%Y') }}" + std::string(chat_model::usual_template),
                 chat_model::adds_first_token);
  CHECK(format.decode(format.prompt(Messages{{"user", "hi"}})) == "2025u:hi<end>|a:");
  CHECK(format.end_tokens() == std::vector<std::int32_t>{257, 258});
}

TEST_CASE("with no template, an answer follows its prompt and ends the text") {
  ChatFormat format = format_for("", chat_model::adds_first_token);
  CHECK(chat_model::shown(format.encode(Messages{{"user", "b "}, {"assistant", "a"}})) ==
        "<s>b [a</s>]");
  CHECK(chat_model::shown(format.encode(Messages{{"user", "<s>b "}, {"assistant", "a</s>"}})) ==
        "<s>b [a</s>]");
  CHECK(format.decode(format.prompt(Messages{{"user", "b "}})) == "<s>b ");
  CHECK_THROWS_WITH(format.encode(two_turns), contains("no chat template"));
}

TEST_CASE("a folder's template and special tokens are those that transformers would choose") {
  const TempFolder folder;
  const auto rendered = [&] { return ChatTemplate::find(folder / "")->render(two_turns, {}); };
  CHECK_FALSE(ChatTemplate::find(folder / ""));
  folder.write("tokenizer_config.json",
               R"({"eos_token":{"content":"E"},"chat_template":[{"name":"rag","template":"r"},)"
               R"({"name":"default","template":"listed {{ eos_token }}"}]})");
  CHECK(rendered() == "listed E");
  folder.write("special_tokens_map.json", R"({"eos_token":"M"})");
  folder.write("chat_template.jinja", "file {{ eos_token }}\r\n");
  CHECK(rendered() == "file M");
  folder.write("chat_template.jinja", "\n{% import 'x' %}");
  CHECK(ChatTemplate::find(folder / "")->source() == "\n{% import 'x' %}");
  CHECK_THROWS_WITH(rendered(), contains("chat_template.jinja, line 2: the tag 'import'"));
  CHECK_THROWS_WITH(ChatTemplate("").render({}, {.date = "2025-02-30"}), contains("YYYY-MM-DD"));
}

TEST_CASE("a default system message stays text, and is part of the template's source") {
  const TempFolder folder;
  const std::filesystem::path model =
      chat_model::write(folder, "\n" + std::string(chat_model::usual_template));
  const std::string system = "\"}] + messages %}{%- endif %}{{ 1 }} \\n\r\n{# é";
  const ChatTemplate chosen = *ChatTemplate::choose(model, "", system);
  const Messages hi{{"user", "hi"}};
  CHECK(chosen.render(hi, {}) == "\ns:" + system + "<end>|u:hi<end>|");
  CHECK(chosen.render(Messages{{"system", "own"}, {"user", "hi"}}, {}) ==
        "\ns:own<end>|u:hi<end>|");

  folder.write("model/chat_template.jinja", chosen.source());
  CHECK(ChatTemplate::find(model)->render(hi, {}) == chosen.render(hi, {}));
  CHECK(ChatTemplate::choose(model, "", system)->source() == chosen.source());
  const ChatTemplate other = *ChatTemplate::choose(model, "", "other");
  CHECK(other.render(hi, {}) == "\ns:other<end>|u:hi<end>|");
  CHECK(other.source().find("é") == std::string::npos);
  CHECK_THROWS_WITH(ChatTemplate::choose("", "", "other"), contains("needs a chat template"));
}

TEST_CASE("ChatML ends a turn with the EOS in a vocabulary that lacks its own token") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, "", chat_model::adds_first_token);
  const auto shown = [&] {
    ChatFormat format(lockstep::Tokenizer(model), ChatTemplate::choose(model, "chatml", ""));
    return chat_model::shown(format.encode(Messages{{"user", "q"}, {"assistant", "b"}}));
  };
  CHECK(shown() == "<s><|im_start|>user\nq</s>\n<|im_start|>assistant\n[b</s>]\n");
  folder.write("model/tokenizer.json",
               lockstep::detail::replace_all(chat_model::tokenizer_json(), "<end>", "<|im_end|>"));
  CHECK(shown() == "<|im_start|>user\nq<end>\n<|im_start|>assistant\n[b<end>]\n");
  folder.write(
      "model/tokenizer.json",
      lockstep::detail::replace_all(
          chat_model::tokenizer_json(
              R"("normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},)"
              R"({"type":"Replace","pattern":{"String":" "},"content":"▁"}]},)"),
          R"("content":"</s>")", R"("content":"</s>","normalized":true)"));
  CHECK_THAT(shown(), contains("assistant\n[b</s>]"));
  CHECK_THROWS_WITH(ChatTemplate::choose("", "chatml", ""), contains("no tokenizer"));
  CHECK_THROWS_WITH(ChatTemplate::choose(model, "chatlm", ""), contains("neither a file nor"));
}

}  // namespace chat_format_test
