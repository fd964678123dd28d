// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/data/batches.ipp"
#include "lockstep/data/corpus_files.ipp"
#include "lockstep/data/encoding.ipp"
#include "lockstep/data/examples.ipp"
#include "lockstep/data/files.ipp"
#include "lockstep/data/idx.ipp"
#include "lockstep/data/packing.ipp"
#include "lockstep/data/portable_path.ipp"
#include "lockstep/data/run_files.ipp"
#include "lockstep/data/staging.ipp"
#include "lockstep/data/text_reader.ipp"
#include "lockstep/data/token_block.ipp"
#include "lockstep/data/token_file.ipp"
#include "lockstep/data/tokenizer/added_tokens.ipp"
#include "lockstep/data/tokenizer/alphabet.ipp"
#include "lockstep/data/tokenizer/bpe.ipp"
#include "lockstep/data/tokens.ipp"
#include "lockstep/data/utf8.ipp"
