// An input is a chat template, then after a form feed the answer in the conversation that it gets.

#include "fuzz/fuzzer.hpp"
#include "lockstep/chat/answers.hpp"
#include "lockstep/data/utf8.hpp"

std::vector<std::string> fuzz_seeds() {
  return {
      "{% for m in messages if m.role != 'x' %}{{ '<' + m['role'] ~ loop.index0 % 2 }}\n"
      "  {%- if not loop.last and m.content is string %}{{ m.content | trim }}{% continue %}"
      "{% elif loop.previtem.role in ('user', 1.5e3) %}{{ m.content.split('</t>')[-1][::-1] }}"
      "{% else %}{% break %}{% endif +%}{% else %}{# none #}{% endfor %}\f<t>a</t> é ",
      "{% macro show(x, depth=0) -%}{% if x is mapping %}{% for k, v in x | dictsort %}"
      "{{ k.upper() }}={{ show(v, depth + 1) }}{% endfor %}{% else %}{{ [x] * 2 }}{% endif %}"
      "{%- endmacro %}{% set ns = namespace(n=0) %}{% set ns.n = ns.n - 7 // 2 %}"
      "{% set all %}{% generation %}{{ show(messages[1]) }}{% endgeneration %}{% endset %}"
      "{{ all | replace('a', \"\\u00e9\\n\") | safe + '<' if ns.n < 0 <= 1 else none }}\fb",
      "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | unique |"
      " sort(reverse=true) | join(', ') }}{{ {'a': range(1, 9, 2) | list, 'b': tools} |"
      " tojson(indent=2, sort_keys=true) }}{{ '12' | int + '.5' | float | default(1) }}"
      "{{ strftime_now('%d %b %Y') }}{{ dict(a=1).get('a') }}{{ ' a '.strip().startswith('a') }}"
      "{{ raise_exception('no') if messages | length > 4 }}"};
}

void fuzz_one(std::string_view bytes) {
  using lockstep::detail::Conversation;
  const std::vector<std::string_view> parts = fuzz_parts(bytes, "\f", 2);
  const lockstep::ChatTemplate chat_template{std::string(parts[0])};
  Conversation conversation;
  for (int turn = 0; turn < 2; ++turn) {
    conversation.add("user", "Where is the otter?");
    conversation.add("assistant", lockstep::to_valid_utf8(parts[1]));
  }
  lockstep::detail::ProbedText probed(chat_template, conversation, 0);
  const std::string& text = probed.text();
  fuzz_require(lockstep::detail::valid_utf8_prefix(text) == text.size(), "the text is UTF-8");
  for (const lockstep::detail::Answer& answer : lockstep::detail::AnswerFinder::find(
           probed, lockstep::detail::text_after_turns(chat_template, 1, 0))) {
    fuzz_require(answer.bytes.begin <= answer.bytes.end && answer.bytes.end <= answer.limit &&
                     answer.limit <= text.size(),
                 "answers are in the text");
  }
}
