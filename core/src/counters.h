// The layout of a counters segment, as in docs/format.md and docs/queue-protocol.md.

#ifndef TDI_COUNTERS_H
#define TDI_COUNTERS_H

#include "base.h"

enum { TDI_MAX_LINKS = 1024, TDI_FIRST_ROW = 4096 / 8, TDI_ROW_WORDS = 2048 / 8 };
enum { TDI_MAX_COUNTED_ROWS = 65535, TDI_MAX_SEATS = 65536 };
enum {
	TDI_FIRST_EXECUTIONS = TDI_FIRST_ROW + TDI_MAX_LINKS * TDI_ROW_WORDS, // a count and a time for each number of rows
	TDI_FIRST_SEAT = TDI_FIRST_EXECUTIONS + 2 * (TDI_MAX_COUNTED_ROWS + 1),
	TDI_LEAST_COUNTERS_BYTES = 8 * TDI_FIRST_EXECUTIONS, // of a peer without the feature "queue"
	TDI_COUNTERS_BYTES = 8 * (TDI_FIRST_SEAT + TDI_MAX_SEATS),
};

// Words of the segment.
enum {
	TDI_IN_FLIGHT = 128 / 8,
	TDI_CALLS = 256 / 8,
	TDI_FAILED,
	TDI_BUSY_NS,
	TDI_COPIED_BYTES,
	TDI_MEMORY_BYTES,
	TDI_ROW_COUNT,
	TDI_RUNNING,
	TDI_RING_FULL,

	// A handle's line.
	TDI_HELD = 320 / 8,
	TDI_FIRST_LEVEL,
	TDI_FIRST_SINCE,
	TDI_BEHIND,
	TDI_REJECTED_IN_LINE,
	TDI_CANCELLED_IN_LINE,

	// A stub's room.
	TDI_ROOM = 384 / 8,
	TDI_GATHERING,
	TDI_SEATS_USED,

	// A stub's statistics.
	TDI_KEEPS_STATISTICS = 512 / 8,
	TDI_WAITING,
	TDI_SUCCEEDED_ROWS,
	TDI_QUEUE_NS,
	TDI_COMPUTE_NS,
	TDI_FAILED_NS,
	TDI_REJECTED,
	TDI_GIVEN_UP,
	TDI_LAST_CALL,
	TDI_MOST_ROWS,
	TDI_SUCCEEDED,
	TDI_FAILED_OTHERWISE,
};

// Words of a link's row.
enum {
	TDI_ROW_OPEN,
	TDI_ROW_PID,
	TDI_ROW_CALLS,
	TDI_ROW_IN_FLIGHT,
	TDI_ROW_LENT_BYTES,
	TDI_ROW_BORROWED_BYTES,
	TDI_ROW_LINK_ID,
	TDI_ROW_PAYLOAD_BYTES,
	TDI_ROW_OLDEST_LEASE,
	TDI_ROW_RECEIVED,
	TDI_ROW_LATENCIES = 16,
};

// Takes the place of a segment or a row that has gone, for whatever is still counted.
extern tdi_word tdi_no_counters[TDI_ROW_WORDS];

static inline tdi_word *tdi_row_at(tdi_word *counters, size_t row) {
	return counters + TDI_FIRST_ROW + row * TDI_ROW_WORDS;
}

// Returns the word of a row that counts calls with a latency.
static inline size_t tdi_latency_word(int64_t nanoseconds) {
	uint64_t units = (uint64_t)TDI_MAX(nanoseconds, 0) >> 6;
	size_t shift = units < 16 ? 0 : (size_t)(64 - __builtin_clzll(units) - 4);
	return TDI_MIN(TDI_ROW_LATENCIES + 8 * shift + (units >> shift), TDI_ROW_WORDS - 1);
}

#endif
