// Who holds shared memory, and who may write to it. Every path that sends or receives a tensor asks here.
//
// A buffer is a range of shared memory. Its holders in this process are its views, through which the user
// can write, and its loans, which are tensors that are prepared for sending or are lent. After its last
// reference, a buffer goes back to its heap or to the peer that lent it.

#ifndef TDI_BUFFER_H
#define TDI_BUFFER_H

#include "heap.h"

typedef struct tdi_link tdi_link;

typedef struct tdi_buffer {
	size_t references;
	size_t views, loans;
	tdi_segment *segment;
	tdi_block *block; // if it is from one of this process's heaps
	tdi_link *lender; // if it is borrowed
	uint64_t lease_id;
	size_t size;
	uint64_t job;   // the serial of the job that it came with, if it did
	uint64_t forks; // that the process had made before the buffer
	bool abandoned; // a peer that is out of reach may still use it
	bool retained;  // it is an input that its caller can see, and may rewrite once the call has ended
} tdi_buffer;

// Each of these returns a buffer with no reference. Give it a view or a loan at once.
tdi_buffer *tdi_buffer_of_block(tdi_block *block);
tdi_buffer *tdi_buffer_borrow(tdi_link *lender, tdi_segment *segment, uint64_t lease_id, size_t size);

static inline void tdi_buffer_begin_loan(tdi_buffer *buffer) {
	buffer->references++;
	buffer->loans++;
}
void tdi_buffer_end_loan(tdi_buffer *buffer);
void tdi_buffer_release(tdi_buffer *buffer);

// Reports whether a lost peer or a forked child may be using the memory.
bool tdi_out_of_reach(const tdi_buffer *buffer);

// Reports whether a tensor must be copied, because the buffer could be written after the tensor is sent.
// `job` is the serial of the job that the tensor answers, or 0.
bool tdi_may_change(const tdi_buffer *buffer, td_promise promise, uint64_t job);

// Reports whether anyone can see a buffer, apart from `own_holds` of its views and loans.
static inline bool tdi_seen_by_others(const tdi_buffer *buffer, size_t own_holds) {
	return buffer->views + buffer->loans > own_holds;
}

typedef enum tdi_view_kind {
	TDI_IN_PLACE, // the buffer's own memory; the view is one of its holders
	TDI_DONATED,  // the same, but no longer a holder
	TDI_MAPPED,   // a second mapping of the buffer, or once that is detached, a copy with no buffer
	TDI_COPIED,   // memory from malloc
} tdi_view_kind;

struct td_view {
	_Atomic(tdi_view_kind) kind;
	uint8_t *data;
	size_t size;
	tdi_buffer *buffer;
	size_t offset; // in the buffer's segment
	bool shared;   // someone else could see the range when it came to this process
	tdi_mapping *mapping;
	uint64_t job;  // whose final reply detaches the mapping
	tdi_list node; // while it has a mapping that is not detached
};

td_view *tdi_view_in_place(tdi_buffer *buffer, size_t offset, size_t size, bool shared);
// Maps what another view shows. `job` is as in td_view.
td_status tdi_view_map(const td_view *source, tdi_mapping_kind kind, uint64_t job, td_view **view);
// Needs no lock.
td_status tdi_view_copy(const void *data, size_t size, td_view **view);
// Takes NULL.
void tdi_view_free(td_view *view);

// Finds a tensor's offset in its view's buffer, or reports that the tensor cannot go by reference.
bool tdi_view_locate(const td_tensor *tensor, size_t *offset);

// Stops counting a view among the holders of its memory.
void tdi_view_donate(td_view *view);

// Makes a job's mapped inputs real copies, since their caller may now rewrite them.
void tdi_views_detach(uint64_t job);

// Comes before a fork. A child cannot learn when an owner may write again, nor say when it has finished.
void tdi_buffers_forking(void);

#endif
