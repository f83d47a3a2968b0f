// Who waits, who overdraws and who fails when the budget is used up. docs/guarantees.md explains the rules:
// work that is entering waits for room, and a running call overdraws.

#ifndef TDI_MEMORY_H
#define TDI_MEMORY_H

#include "buffer.h"
#include "endpoint.h"

// How often a waiter looks for a change that nobody announces: a release, or another process's memory.
#define TDI_RECHECK (5 * TDI_MILLISECOND)

// A place among those who wait for room. All zeros is none.
typedef struct tdi_claim {
	tdi_list node;
	size_t size;
	int64_t since;
} tdi_claim;

typedef struct tdi_need {
	tdi_heap *heap;
	size_t size;
	size_t holding;  // what was allocated for the same message
	size_t upcoming; // what the message needs after this, for which there must be room too
	bool overdraws;  // work that is entering waits only for room in the overdraft
} tdi_need;

// Returns a buffer with no reference, or TD_AGAIN. Whoever will try again passes a claim, and must end it.
td_status tdi_memory_try(tdi_endpoint *endpoint, tdi_need need, tdi_claim *claim, tdi_buffer **buffer);
void tdi_claim_end(tdi_endpoint *endpoint, tdi_claim *claim);

// Reports whether a holder of so many bytes must get no more for now. That is so only while the budget is
// overdrawn, and the deeper the overdraft, the smaller each holder's share.
bool tdi_over_share(tdi_budget *budget, size_t held_bytes);

// Fails with the reason why there is no room for something, and with who holds the most.
td_status tdi_no_room(const tdi_endpoint *endpoint, td_status code, const char *what);
td_status tdi_no_room_for_bytes(const tdi_endpoint *endpoint, td_status code, size_t size);

// Measures for how long a holder has given nothing back. All zeros has not begun.
typedef struct tdi_stall {
	size_t held_bytes;
	int64_t since;
} tdi_stall;

// Takes what the holder has now, and returns the time since that last fell.
int64_t tdi_stall_observe(tdi_stall *stall, size_t held_bytes);

// Is a budget's chore.
void tdi_memory_on_room(tdi_chore *chore);

#endif
