// What a handle and a stub must agree on to share one queue, as in docs/queue-protocol.md. It needs no lock.

#ifndef TDI_SCHEDULING_H
#define TDI_SCHEDULING_H

#include "proto.h"

// The control channel's Scheduling. All zeros is first come, first served.
typedef struct tdi_scheduling {
	int64_t max_batch_rows;
	bool batches, callers_hold, preserve_ordering, sequences, iterative;
	uint64_t levels, default_level;
	td_level_policy *policies; // that of level 0 is for the rest
	size_t policy_count;
} tdi_scheduling;

// Reports whether any call may join any instance's batch.
static inline bool tdi_gathers(const tdi_scheduling *scheduling) {
	return scheduling->batches && !scheduling->sequences;
}

// Checks a user's policy. Free the result, even after a failure.
td_status tdi_scheduling_of(const td_queue_policy *policy, tdi_scheduling *scheduling);
tdi_scheduling tdi_scheduling_decode(tdi_span message);
tdi_bytes tdi_scheduling_encode(const tdi_scheduling *scheduling);
void tdi_scheduling_free(tdi_scheduling *scheduling);

// A call's standing in a queue.
typedef struct tdi_rank {
	uint64_t level;
	size_t max_calls;   // that may wait at its level, or 0
	int64_t timeout_ns; // or TD_FOREVER
	bool delay;
} tdi_rank;

tdi_rank tdi_rank_of(const tdi_scheduling *scheduling, const td_message *call);
td_status tdi_queue_is_full(size_t max_calls);
#define TDI_TIMED_OUT_IN_QUEUE "the request's timeout expired in the queue"

// Returns what a call takes of an instance's room. `opens` says whether it opens a sequence.
uint64_t tdi_call_size(const tdi_scheduling *scheduling, const td_message *call, bool opens);

// A number, or else a text. With neither, it names no sequence.
typedef struct tdi_sequence_id {
	uint64_t number;
	td_text text;
} tdi_sequence_id;

// A call's place in its sequence. The text is the message's.
typedef struct tdi_step {
	tdi_sequence_id id;
	bool start, end;
} tdi_step;

// A call with no id to an iterative model is a start with no id. A failure leaves zeros.
td_status tdi_step_parse(const char *model, bool iterative, const td_message *call, tdi_step *step);

static inline bool tdi_names_sequence(tdi_sequence_id id) { return id.number != 0 || id.text.size_bytes > 0; }
bool tdi_sequence_id_equal(tdi_sequence_id a, tdi_sequence_id b);
// The copy's text is from malloc.
tdi_sequence_id tdi_sequence_id_copy(tdi_sequence_id id);
// Returns the word that a stub publishes for the sequence, which is never zero.
uint64_t tdi_sequence_key(tdi_sequence_id id);
// Tells 5 from "5".
tdi_phrase tdi_sequence_phrase(tdi_sequence_id id);

// The failures of a call whose sequence is not live, and of a call behind one that has left a gap.
td_status tdi_sequence_not_started(const char *model, tdi_sequence_id id);
void tdi_sequence_broken(tdi_failure *failure, tdi_sequence_id id, td_status code, const char *why);

#endif
