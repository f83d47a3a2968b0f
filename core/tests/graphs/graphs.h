// The generic C model of tests/graphs. It runs the programs that machine.py there describes.

#ifndef GRAPHS_H
#define GRAPHS_H

#include "json.h"

enum { MAX_TENSORS = 36 };

// The memory behind a register and its slices. A write that the API does not allow in place moves the source
// to other memory, so that to a program every register behaves as a NumPy array does.
typedef struct source {
	size_t references;
	uint32_t *values;
	size_t length;
	td_view *view;      // NULL if the values are from malloc, or are an input that came inline
	td_message *inputs; // that still own the values, or NULL
	size_t index;       // among those
	bool frozen;        // someone else can see the values, or has been promised that they will not change
} source;

// source.c

source *source_new(size_t length);
source *source_in_view(td_view *view);
source *source_of_input(td_message *inputs, size_t index);
source *source_of_output(td_message *response, size_t index, td_access access);
// Gives a source that is in its job's inputs a view of its own.
void source_take(source *of, td_access access);
uint32_t *source_writable(source *of);
// Takes NULL.
void source_release(source *of);

// keeper.c

// Takes over a source, which nothing else refers to, and requires that it never changes.
void keep(source *kept, int64_t graph);
// Fails the job, and reports false, if a kept tensor has changed.
bool check_kept(td_job *job);
// Adds an output from a kept tensor that has the same values, and reports whether there was one.
bool recall(td_message *reply, td_tensor output);

// machine.c

void run_program(td_job *job, bool decoupled);

#endif
