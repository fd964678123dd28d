#include "trainer/program.hpp"

TEST_CASE("a GGUF export of a chat model has a Modelfile with its template") {
  const Workspace here;
  here.json(small_run + "--out run");
  here.json("export --model run --out plain.gguf");
  CHECK_FALSE(here.has("plain.gguf.Modelfile"));

  here.write(
      "run/chat_template.jinja",
      R"({% if messages[0].role != 'system' %}<system>Say """é""".{{ '\n' }}{% endif %})"
      R"({% for m in messages %}<{{ m.role }}>{{ m.content + '\n' }}{% endfor %}<assistant>)");
  const std::string call = "export --model run --overwrite --out a.gguf";
  here.json(call);
  CHECK(here.read("a.gguf.Modelfile") == R"(FROM ./a.gguf
TEMPLATE """{{ if .System }}{{ "<system>" }}{{ .System }}{{ "\n<user>" }}
{{- else }}{{ "<system>Say \x22\x22\x22\xc3\xa9\x22\x22\x22.\n<user>" }}{{ end }}
{{- $answered := false }}{{ range .Messages }}
{{- if eq .Role "user" }}{{ if $answered }}{{ "\n<user>" }}{{ end }}{{ .Content }}
{{- else if eq .Role "assistant" }}{{ "\n<assistant>" }}{{ .Content }}{{ $answered = true }}
{{- end }}{{ end }}{{ "\n<assistant>" }}"""
PARAMETER temperature 0
PARAMETER repeat_penalty 1
)");

  here.write("a.gguf.Modelfile", "edited");
  CHECK_THAT(here.run(call).err, contains("no Modelfile") && contains("Wrote"));
  CHECK(here.read("a.gguf.Modelfile") == "edited");

  here.json("export --model run --out b.gguf");
  CHECK(here.has("b.gguf.Modelfile"));
  here.write("run/chat_template.jinja",
             "{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}");
  CHECK_THAT(here.run("export --model run --overwrite --out b.gguf").err,
             contains("every turn in the same"));
  CHECK_FALSE(here.has("b.gguf.Modelfile"));
}
