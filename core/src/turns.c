// A stub shows which calls it has started, so that a backend can send the others elsewhere. Each call flips its
// slot's turn bit once. The stub flips and then looks for a withdrawal, and the backend withdraws and then looks
// at the bits, so no call starts twice.

#include "link.h"

// In a link segment: a backend's word, and a stub's bits for each half of the slots.
enum { WITHDRAWN_OFFSET = 64, EARLY_TURNS_OFFSET = 64, LATE_TURNS_OFFSET = 448 };

static tdi_word *turns_of(const tdi_segment *segment, size_t slot) {
	size_t half = TDI_MAX_CALLS / 2;
	return tdi_word_at(segment, (slot < half ? EARLY_TURNS_OFFSET : LATE_TURNS_OFFSET) + slot % half / 64 * 8);
}

void tdi_link_pass_turn(tdi_link *link, size_t slot) {
	if (tdi_link_open(link) && tdi_link_has(link, TDI_FEATURE_QUEUE)) {
		tdi_word *turns = turns_of(link->own, slot);
		tdi_store(turns, tdi_load(turns) ^ UINT64_C(1) << slot % 64);
	}
}

bool tdi_link_take_turn(tdi_link *link, size_t slot) {
	tdi_link_pass_turn(link, slot);
	if (tdi_link_has(link, TDI_FEATURE_QUEUE) && tdi_load(tdi_word_at(link->peer, WITHDRAWN_OFFSET)) != 0) {
		tdi_link_fail(link, TD_UNAVAILABLE, "the backend has withdrawn its calls");
	}
	return tdi_link_open(link);
}

void tdi_link_withdraw(tdi_link *link) { tdi_store(tdi_word_at(link->own, WITHDRAWN_OFFSET), 1); }

bool tdi_link_peer_turn(const tdi_link *link, size_t slot) {
	return tdi_load(turns_of(link->peer, slot)) >> slot % 64 & 1;
}
