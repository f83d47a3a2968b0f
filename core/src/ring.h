// The two ends of a ring of records, as in docs/format.md. Each end checks all that it reads from the
// other's memory. Nothing here waits, allocates or makes a system call.

#ifndef TDI_RING_H
#define TDI_RING_H

#include "base.h"

enum { TDI_FRAME_ALIGN = 64, TDI_FRAME_HEADER_BYTES = 8 };

typedef struct tdi_ring {
	uint8_t *data;
	uint64_t size; // a power of two
	tdi_word *tail, *head;
} tdi_ring;

// Such a frame fits an empty ring wherever the cursors stand.
static inline size_t tdi_ring_max_record(const tdi_ring *ring) { return ring->size / 2 - TDI_FRAME_HEADER_BYTES; }

// Starts fetching the first frames between two cursors, which need not be valid.
void tdi_ring_prefetch(const tdi_ring *ring, uint64_t from, uint64_t to);

typedef struct tdi_writer {
	tdi_ring ring;
	uint64_t reserved, published;
	uint64_t seen_head; // read again only when room runs out
} tdi_writer;

// Returns the memory of a record that is within the limit, to fill before the next publish. It returns
// TD_AGAIN if the ring is full, and TD_INTERNAL, with no message, if the reader's cursor is impossible.
td_status tdi_writer_reserve(tdi_writer *writer, size_t size, uint8_t **record);

// Shows the reader every record that is reserved. It is a full barrier.
void tdi_writer_publish(tdi_writer *writer);

typedef struct tdi_reader {
	tdi_ring ring;
	uint64_t read;
	uint64_t seen_tail; // read again only when records run out
} tdi_reader;

static inline bool tdi_reader_ready(const tdi_reader *reader) {
	return reader->read != reader->seen_tail || tdi_load(reader->ring.tail) != reader->read;
}

// Returns the next record in place, or TD_AGAIN. A faulty writer can still change the record.
td_status tdi_reader_next(tdi_reader *reader, const uint8_t **record, size_t *size);

// Gives the writer back the room of every record that was read. It is a full barrier.
static inline void tdi_reader_release(tdi_reader *reader) { tdi_store(reader->ring.head, reader->read); }

#endif
