#include "lockstep/chat/jinja/template.hpp"

#include <string>
#include <utility>
#include <vector>

#include "support/catch.hpp"

namespace template_test {

using lockstep::detail::jinja::Template;
using lockstep::detail::jinja::Value;
using Cases = std::vector<std::pair<std::string, std::string>>;

std::string render(const std::string& source) {
  constexpr std::time_t last_of_march_2025 = 1'743'379'200;
  return Template(source, "t.jinja").render({{"word", Value::string(" Né ")}}, last_of_march_2025);
}

void check_texts(const Cases& cases) {
  for (const auto& [source, text] : cases) {
    INFO(source);
    CHECK(render(source) == text);
  }
}

void check_errors(const Cases& cases) {
  for (const auto& [source, cause] : cases) {
    INFO(source.substr(0, 200));
    CHECK_THROWS_WITH(render(source), contains("t.jinja") && contains(cause));
  }
}

std::string times(const std::string& text, std::size_t count) {
  std::string all;
  while (count-- > 0) {
    all += text;
  }
  return all;
}

TEST_CASE("a template's expressions have Python's values") {
  check_texts({
      {"{{ -7 // 2 }} {{ -7 % 3 }} {{ 1 / 4 }} {{ 2 * 1e16 }} {{ 1 + 2 * 3 }}",
       "-4 2 0.25 2e+16 7"},
      {"{{ word | trim | length }}{{ word[2] }}{{ word[::-1] }}{{ word[9] }}", "2é éN "},
      {"{{ '' or 0 or 'x' }} {{ 1 < 2 < 2 }} {{ 1 not in [true] }} {{ 1 if none }}",
       "x False False "},
      {R"({{ [1, "it's", none, (2,), {'a': 1.0}] }})", R"([1, "it's", None, (2,), {'a': 1.0}])"},
      {"{{ {'b': [], 'a': '<é\\n'} | tojson }}", R"({"b": [], "a": "<é\n"})"},
      {"{{ {'a': [1]} | tojson(indent=1) }}", "{\n \"a\": [\n  1\n ]\n}"},
      {"{{ 'a  b c'.split(none, 1) }}{{ 'a,,b'.split(',') }}", "['a', 'b c']['a', '', 'b']"},
      {"{{ ['b', 'A', 'B'] | unique | sort | map('upper') | join('-') }}", "A-B"},
      {"{{ [{'r': 1}, {'r': 2}] | rejectattr('r', 'equalto', 1) | list }}", "[{'r': 2}]"},
      {"{{ absent is iterable }}{{ absent | default('d') }}{{ none.x is defined }}", "TruedFalse"},
      {"{{ '<' + '<' | safe }}", "&lt;<"},
      {"{{ strftime_now('%d %b %Y') }}", "31 Mar 2025"},
  });
}

TEST_CASE("a template's blocks have Jinja's scopes and whitespace") {
  check_texts({
      {"  {% if true %}\n a\n  {% endif %}\n{# c #}\n  {{ 1 }}\r\n", " a\n  1"},
      {"a \n{{- 1 -}}\n b {%+ if true +%}\n{% endif %}", "a1b \n"},
      {"{% set n = 0 %}{% for i in 'ab' %}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}", "110"},
      {"{% set s = namespace(n=0) %}{% for i in range(9) if s.n < 3 %}{% set s.n = s.n + 1 %}"
       "{% endfor %}{{ s.n }}",
       "3"},
      {"{% for k, v in {'a': 1, 'b': 2, 'c': 3}.items() %}{% if loop.first %}{% continue %}"
       "{% endif %}{{ k }}{{ loop.nextitem[1] }}{% break %}{% endfor %}",
       "b3"},
      {"{% for i in [] %}{% else %}none{% endfor %}", "none"},
      {"{% macro f(n, s='.') %}{{ s }}{{ f(n - 1, s=s) if n }}{% endmacro %}{{ f(2) }}", "..."},
      {"{% set x %}{% generation %}a{% endgeneration %}{% endset %}{{ x * 2 }}", "aa"},
  });
}

TEST_CASE("what a template may not use is refused by name, with its line") {
  check_errors({
      {"\n\n{{ word | wordwrap }}", "line 3: the filter 'wordwrap' is outside the subset"},
      {"{% include 'other' %}", "the tag 'include'"},
      {"{% raw %}{{ ' {% endraw %}", "the tag 'raw'"},
      {"{{ word.zfill(3) }}", "the method 'zfill'"},
      {"{{ word is lower }}", "the test 'lower'"},
      {"{{ word | upper }}", "not ASCII"},
      {"{{ '%s' % 1 }}", "formatting a string"},
      {"{{ 9223372036854775807 + 1 }}", "64 bits"},
      {"{{ absent.x }}", "'absent' is undefined"},
      {"{{ 'a' + 1 }}", "cannot apply '+' to a string and an integer"},
      {"{% if true %}", "expected 'endif'"},
      {"{{ raise_exception('No ' ~ 'system') }}", "refuses the conversation: No system"},
  });
}

TEST_CASE("a template cannot take unbounded time, depth or memory") {
  const std::string doubling = "{% set s = namespace(x='ab') %}{% for i in range(60) %}";
  check_errors({
      {"{% for i in range(9999) %}{{ []" + times(" or 0", 100) + " }}{% endfor %}", "steps"},
      {"{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "limit"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests deeper"},
      {"{{ " + times("(", 5000) + " }}", "nests deeper"},
      {"{{ 1" + times("+1", 500) + " }}", "nests deeper"},
      {times("{% if true %}", 100), "nests deeper"},
      {doubling + "{% set s.x = s.x + s.x %}{% endfor %}", "bytes"},
      {doubling + "{% set s.x = [s.x, s.x] %}{% endfor %}{{ s.x }}", "bytes"},
      {"{{ 'a' * 9000000000000000000 }}", "bytes"},
      {"{{ range(1000000) }}", "range is longer"},
      {std::string(2'000'000, 'a'), "past the limit"},
  });
}

}  // namespace template_test
