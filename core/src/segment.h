// Segments and regions, and further mappings of their parts.

#ifndef TDI_SEGMENT_H
#define TDI_SEGMENT_H

#include "base.h"

enum { TDI_SEGMENT_HEADER_BYTES = 64 };

#define TDI_LOST_REGION "its shared-memory region was truncated, or its file system is full; register it again"

typedef struct tdi_guard tdi_guard;

// A mapped memfd, or a client's region.
typedef struct tdi_segment {
	size_t references;
	int fd; // -1 once it will not be passed on or mapped again
	uint8_t *data;
	size_t size;
	bool writable;
	bool inherited;        // from before a fork: the mapping is private, and the file is the parent's
	tdi_guard *guard;      // not NULL if it is a region
	atomic_bool truncated; // a mapping of the region has had zeros put in
	tdi_list spares;       // mappings that may be used again, oldest first
	size_t spare_count;
	tdi_list observers;
	tdi_list node;
} tdi_segment;

// Is told when a segment is unmapped, and is by then off the segment's list.
typedef struct tdi_segment_observer {
	tdi_list node;
	void (*unmapped)(struct tdi_segment_observer *observer);
} tdi_segment_observer;

// The creator may always write. `peers` is what other processes may do.
td_status tdi_segment_create(size_t size, td_access peers, tdi_segment **segment);
// These two take over fd, even if they fail.
td_status tdi_segment_open(int fd, td_access access, size_t least_size, tdi_segment **segment);
td_status tdi_segment_open_region(int fd, size_t size, tdi_segment **segment);

static inline tdi_word *tdi_word_at(const tdi_segment *segment, size_t offset) {
	return (tdi_word *)(void *)(segment->data + offset);
}
static inline bool tdi_is_region(const tdi_segment *segment) { return segment->guard != NULL; }
static inline tdi_segment *tdi_segment_retain(tdi_segment *segment) {
	segment->references++;
	return segment;
}
// Takes NULL.
void tdi_segment_release(tdi_segment *segment);

// Gives whole pages back to the kernel, and reports whether it could. gVisor refuses.
bool tdi_segment_discard(tdi_segment *segment, size_t offset, size_t size);

// In a forked child, makes every writable mapping private.
void tdi_segments_forked(void);

typedef enum tdi_mapping_kind { TDI_READ_ONLY, TDI_COPY_ON_WRITE, TDI_SHARED } tdi_mapping_kind;

// A second mapping of part of a segment. Until it is detached, its user keeps the segment.
typedef struct tdi_mapping {
	tdi_segment *segment; // NULL once it is detached
	tdi_mapping_kind kind;
	size_t offset; // a multiple of the page size
	size_t size;
	uint8_t *data;
	tdi_guard *guard;
	tdi_list node;
} tdi_mapping;

// Prefers a spare mapping, whose pages are already there.
td_status tdi_mapping_open(tdi_segment *segment, size_t offset, size_t size, tdi_mapping_kind kind,
                           tdi_mapping **mapping);
// Reports whether a mapping that is not detached is known to hold just what its segment does.
bool tdi_mapping_unwritten(const tdi_mapping *mapping);
// Makes the mapping a real copy where it is, and reports whether it could.
bool tdi_mapping_detach(tdi_mapping *mapping);
// Keeps the mapping as a spare if it can.
void tdi_mapping_close(tdi_mapping *mapping);
void tdi_mapping_drop_spares(tdi_segment *segment);
void tdi_mappings_forked(void);

// While a range is guarded, a SIGBUS in it maps zeros from there on, and sets *truncated.
tdi_guard *tdi_guard_add(void *start, size_t size, int protection, atomic_bool *truncated);
// Takes NULL.
void tdi_guard_remove(tdi_guard *guard);

#endif
