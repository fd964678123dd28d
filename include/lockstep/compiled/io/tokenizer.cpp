// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/data/tokenizer.ipp"
#include "lockstep/data/corpus_reader.ipp"
#include "lockstep/data/json.ipp"
#include "lockstep/data/tokenizer/bert_normalizer.ipp"
#include "lockstep/data/tokenizer/files.ipp"
#include "lockstep/data/tokenizer/metaspace.ipp"
#include "lockstep/data/tokenizer/model.ipp"
#include "lockstep/data/tokenizer/normalizer.ipp"
#include "lockstep/data/tokenizer/pattern.ipp"
#include "lockstep/data/tokenizer/pre_tokenizer.ipp"
#include "lockstep/data/tokenizer/settings.ipp"
#include "lockstep/data/tokenizer/text_encoder.ipp"
#include "lockstep/data/tokenizer/word_piece.ipp"
#include "lockstep/data/tokenizer/word_piece_files.ipp"
