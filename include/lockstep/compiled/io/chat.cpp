// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/chat/answers.ipp"
#include "lockstep/chat/chat_format.ipp"
#include "lockstep/chat/chat_template.ipp"
#include "lockstep/chat/jinja/expression_parser.ipp"
#include "lockstep/chat/jinja/lexer.ipp"
#include "lockstep/chat/jinja/limits.ipp"
#include "lockstep/chat/jinja/methods.ipp"
#include "lockstep/chat/jinja/operators.ipp"
#include "lockstep/chat/jinja/parser.ipp"
#include "lockstep/chat/jinja/printing.ipp"
#include "lockstep/chat/jinja/strings.ipp"
#include "lockstep/chat/jinja/template.ipp"
#include "lockstep/chat/jinja/value.ipp"
#include "lockstep/chat/json_value.ipp"
#include "lockstep/chat/marker.ipp"
#include "lockstep/chat/probes.ipp"
#include "lockstep/chat/saved_chat.ipp"
#include "lockstep/chat/template_source.ipp"
