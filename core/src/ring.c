#include "ring.h"

#include <inttypes.h>

#define SKIP_MARK UINT32_MAX

// About as many cache misses as a core keeps in flight.
enum { PREFETCH_BYTES = 16 * TDI_FRAME_ALIGN };

static uint64_t frame_bytes(uint64_t record_bytes) {
	return tdi_round_up(record_bytes + TDI_FRAME_HEADER_BYTES, TDI_FRAME_ALIGN);
}

static uint8_t *at_cursor(const tdi_ring *ring, uint64_t cursor) { return ring->data + (cursor & (ring->size - 1)); }

static td_status see_head(tdi_writer *writer, uint64_t end) {
	uint64_t head = tdi_load(writer->ring.head);
	if (head - writer->seen_head > writer->published - writer->seen_head || head % TDI_FRAME_ALIGN != 0) {
		return TD_INTERNAL;
	}
	writer->seen_head = head;
	return end - head > writer->ring.size ? TD_AGAIN : TD_OK;
}

td_status tdi_writer_reserve(tdi_writer *writer, size_t size, uint8_t **record) {
	const tdi_ring *ring = &writer->ring;
	uint64_t frame = frame_bytes(size);
	uint64_t before_end = ring->size - (writer->reserved & (ring->size - 1));
	uint64_t skip = frame > before_end ? before_end : 0;
	uint64_t end = writer->reserved + skip + frame;
	if (end - writer->seen_head > ring->size) {
		td_status status = see_head(writer, end);
		if (status != TD_OK) {
			return status;
		}
	}
	if (skip > 0) {
		tdi_put64(at_cursor(ring, writer->reserved), SKIP_MARK);
	}
	uint8_t *start = at_cursor(ring, writer->reserved + skip);
	tdi_put64(start, size);
	writer->reserved = end;
	*record = start + TDI_FRAME_HEADER_BYTES;
	return TD_OK;
}

static void prefetch_for_writing(const uint8_t *line) {
#ifdef __x86_64__
	__asm__("prefetchw %0" : : "m"(*line)); // for the base instruction set, the builtin would fetch for reading
#else
	__builtin_prefetch(line, 1);
#endif
}

void tdi_writer_publish(tdi_writer *writer) {
	// What comes next is often like this, so its cache lines start moving over from the reader's core.
	uint64_t likely = TDI_MIN(writer->reserved - writer->published + 2 * TDI_FRAME_ALIGN, PREFETCH_BYTES);
	writer->published = writer->reserved;
	tdi_store(writer->ring.tail, writer->reserved);
	for (uint64_t ahead = 0; ahead < likely; ahead += TDI_FRAME_ALIGN) {
		prefetch_for_writing(at_cursor(&writer->ring, writer->reserved + ahead));
	}
}

void tdi_ring_prefetch(const tdi_ring *ring, uint64_t from, uint64_t to) {
	for (uint64_t ahead = 0; ahead < TDI_MIN(to - from, PREFETCH_BYTES); ahead += TDI_FRAME_ALIGN) {
		__builtin_prefetch(at_cursor(ring, from + ahead));
	}
}

static td_status see_tail(tdi_reader *reader) {
	uint64_t tail = tdi_load(reader->ring.tail);
	uint64_t unread = tail - reader->read;
	if (unread == 0) {
		return TD_AGAIN;
	}
	if (unread > reader->ring.size || tail % TDI_FRAME_ALIGN != 0) {
		return TDI_VIOLATION("ring is corrupt: tail is %" PRIu64 ", with %" PRIu64 " read of a %" PRIu64 "-byte ring",
		                     tail, reader->read, reader->ring.size);
	}
	reader->seen_tail = tail;
	tdi_ring_prefetch(&reader->ring, reader->read, tail);
	return TD_OK;
}

td_status tdi_reader_next(tdi_reader *reader, const uint8_t **record, size_t *size) {
	const tdi_ring *ring = &reader->ring;
	if (reader->read == reader->seen_tail) {
		td_status status = see_tail(reader);
		if (status != TD_OK) {
			return status;
		}
	}
	for (;;) {
		const uint8_t *start = at_cursor(ring, reader->read);
		uint32_t length = TDI_LITTLE(32, *(const volatile uint32_t *)(const void *)start);
		uint64_t published = reader->seen_tail - reader->read;
		uint64_t room = TDI_MIN(published, (uint64_t)(ring->data + ring->size - start));
		if (length <= tdi_ring_max_record(ring) && frame_bytes(length) <= room) {
			reader->read += frame_bytes(length);
			*record = start + TDI_FRAME_HEADER_BYTES;
			*size = length;
			return TD_OK;
		}
		if (length != SKIP_MARK || room == published) {
			return TDI_VIOLATION("ring is corrupt: record at %" PRIu64 " states %" PRIu32 " bytes, with %" PRIu64
			                     " published and a limit of %zu",
			                     reader->read, length, room, tdi_ring_max_record(ring));
		}
		reader->read += room;
	}
}
