// A peer that obeys the commands of tests/ordeal/protocol.go.

#ifndef ORDEAL_H
#define ORDEAL_H

#include "json.h"

// The fields of a command that describe a call.
typedef struct order {
	const char *model;
	const char *want[2];
	size_t want_count;
	int64_t words, count;
	int64_t timeout_ns;
	int64_t cancel_after_ns; // of waiting for a response, unless it is 0
	int64_t priority, sequence, step;
	bool sparse, hold, keep, last;
	const char *pause;
} order;

// A tensor whose word i is first + i*step.
typedef struct pattern {
	uint64_t first, step;
	int64_t words;
	bool sparse;
} pattern;

// main.c

extern td_options options;
void pause_if(bool here);
int64_t now(void);

// pattern.c

// Returns the y of response k to an x.
pattern answer_to(pattern x, int64_t k);
// Pauses half way if it is asked to.
void fill(pattern wanted, uint64_t *data, bool pause);
void check_pattern(pattern wanted, const td_tensor *tensor);
// Takes a tensor out of a message and holds it, among the latest few.
void hold(pattern wanted, td_message *message, size_t index);
// Checks and lets go of all held tensors but the latest.
void release(size_t leave);

// caller.c

td_status open_model(const char *name, int64_t timeout_ns);
void close_model(const char *name);
td_status call_once(const order *call);
td_status flood(const order *call);

// hammer.c

td_status hammer(const cJSON *command);
void halt(void);
void tally(cJSON *reply);

// stub.c: returns after SIGTERM.
void serve(const char *name);

#endif
