// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/models/bert.ipp"
#include "lockstep/models/bert_config.ipp"
#include "lockstep/models/classifier.ipp"
#include "lockstep/models/config_check.ipp"
#include "lockstep/models/decoder.ipp"
#include "lockstep/models/delta_rule.ipp"
#include "lockstep/models/footprint.ipp"
#include "lockstep/models/generator.ipp"
#include "lockstep/models/gpt2.ipp"
#include "lockstep/models/gpt2_config.ipp"
#include "lockstep/models/head_loss.ipp"
#include "lockstep/models/key_value_cache.ipp"
#include "lockstep/models/language_model.ipp"
#include "lockstep/models/lineage.ipp"
#include "lockstep/models/llama.ipp"
#include "lockstep/models/llama_config.ipp"
#include "lockstep/models/rotary.ipp"
#include "lockstep/models/sampling.ipp"
#include "lockstep/models/split_vocabulary.ipp"
#include "lockstep/models/token_places.ipp"
