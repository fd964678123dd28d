// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/data/corpus.ipp"
#include "lockstep/data/labelled_text.ipp"
#include "lockstep/io/checksum.ipp"
#include "lockstep/records/accounting.ipp"
#include "lockstep/records/conversation_queue.ipp"
#include "lockstep/records/copies.ipp"
#include "lockstep/records/field_values.ipp"
#include "lockstep/records/file_reader.ipp"
#include "lockstep/records/messages.ipp"
#include "lockstep/records/notes.ipp"
#include "lockstep/records/record.ipp"
#include "lockstep/records/splits.ipp"
