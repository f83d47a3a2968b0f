// The numbers of docs/format.md.

#ifndef TDI_WIRE_H
#define TDI_WIRE_H

#include "base.h"

// Kinds of record. A reader passes over one that it does not know, from TDI_FIRST_SKIPPABLE on.
enum {
	TDI_CALL = 1,
	TDI_REPLY,
	TDI_CANCEL,
	TDI_CREDIT,
	TDI_FORGET,
	TDI_DRAIN,
	TDI_RELEASE,
	TDI_UNMAP,
	TDI_FIRST_SKIPPABLE = 128,
	TDI_URGE = 128,
	TDI_EXPECT,
	TDI_SHARE,
	TDI_OFFER,
	TDI_INVITE,
	TDI_ANSWER,
	TDI_SEATED,
	TDI_JOIN,
	TDI_FULL,
	TDI_RECALL,
};

// Flags of a call, of a reply, and of a release.
enum { TDI_TIMED = 1, TDI_FINAL = 1, TDI_RESPONSE = 2, TDI_HANDED_BACK = 4, TDI_ABANDON = 1 };

enum {
	TDI_FEATURE_URGE = 1,
	TDI_FEATURE_COPIES_KEPT_INPUTS = 2,
	TDI_FEATURE_ERROR_RESPONSES = 4,
	TDI_FEATURE_EXPECT = 8,
	TDI_FEATURE_BELL = 16,
	TDI_FEATURE_QUEUE = 32,
	TDI_FEATURE_QUIET_RELEASES = 64,
	TDI_FEATURE_TOPIC = 128,
};

// Those that every end offers.
enum {
	TDI_COMMON_FEATURES = TDI_FEATURE_QUEUE | TDI_FEATURE_URGE | TDI_FEATURE_COPIES_KEPT_INPUTS | TDI_FEATURE_BELL |
	TDI_FEATURE_QUIET_RELEASES
};

// Messages on a link's socket.
enum { TDI_HELLO = 1, TDI_WAKE, TDI_SEGMENT, TDI_BYE, TDI_REGION, TDI_BELL };
enum {
	TDI_SEGMENT_ID_OFFSET = 4,
	TDI_REGION_SIZE_OFFSET = 8,
	TDI_SEGMENT_MESSAGE_BYTES = 8,
	TDI_REGION_MESSAGE_BYTES = 16
};

enum {
	TDI_MAX_CALLS = 1024, // in flight on a link
	TDI_WINDOW = 16,      // responses that a call may send with no credit, unless it states a window
	TDI_MAX_WINDOW = 4096,
	TDI_MAX_PLANS = 1024,
	TDI_MAX_SEGMENTS = 1024,
};

// The size up to which a tensor, or all that a peer holds, never makes anyone wait for memory.
enum { TDI_SMALL_BYTES = 64 << 10 };

enum { TDI_HEADER_BYTES = 16 };

typedef struct tdi_header {
	uint8_t kind, flags;
	uint16_t tensors;
	uint32_t arg;
	uint64_t id;
} tdi_header;

static inline size_t tdi_slot_of(uint64_t call_id) { return call_id & 0xFFFF; }

static inline void tdi_header_put(uint8_t *record, tdi_header header) {
	tdi_put64(record,
	          header.kind | (uint64_t)header.flags << 8 | (uint64_t)header.tensors << 16 | (uint64_t)header.arg << 32);
	tdi_put64(record + 8, header.id);
}

// Reads each word once, so the record may still be in the peer's ring.
static inline tdi_header tdi_header_get(const uint8_t *record) {
	const volatile uint64_t *words = (const volatile uint64_t *)(const void *)record;
	uint64_t first = TDI_LITTLE(64, words[0]);
	return (tdi_header){(uint8_t)first, (uint8_t)(first >> 8), (uint16_t)(first >> 16), (uint32_t)(first >> 32),
	                    TDI_LITTLE(64, words[1])};
}

#endif
