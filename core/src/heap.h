// Blocks of shared memory, within a budget. All bookkeeping is private, so a peer can spoil the contents
// of blocks and nothing else. Nothing here waits: memory.h has the rules of who does.

#ifndef TDI_HEAP_H
#define TDI_HEAP_H

#include "keeper.h"
#include "ledger.h"
#include "segment.h"

// Limits the memory of some heaps: their blocks in use, plus the free blocks that they keep warm.
typedef struct tdi_budget {
	size_t references;
	size_t limit, overdraft;
	size_t held, in_use;
	tdi_ledger *ledger; // NULL unless the budget is a daemon's
	tdi_list heaps;     // that are open
	uint64_t round;     // counts trims, to date free blocks with no clock
	tdi_timer trim, yield;

	tdi_list claims;                     // of those who wait for room, oldest first
	tdi_chore room;                      // is requested when a block is freed while there are claims
	bool overdrawn;                      // as last seen
	int64_t first_refusal, last_refusal; // of the overdraft, since it last had room
} tdi_budget;

// A limit of 0 asks for the default, which in a process that a daemon has started is one budget for all.
td_status tdi_budget_open(size_t limit, void (*on_room)(tdi_chore *), tdi_budget **budget);
void tdi_budget_release(tdi_budget *budget);
// Tells the ledger, if there is one, what the budget holds, with extra_bytes more.
void tdi_budget_publish(tdi_budget *budget, size_t extra_bytes);
// Returns the bytes that are left below the limit, which is negative while the budget is overdrawn.
int64_t tdi_budget_balance(tdi_budget *budget);
// Reports whether another process waits for memory, or all together hold more than the budget.
bool tdi_budget_wanted_elsewhere(tdi_budget *budget);
// In a forked child, leaves the parent's entry in the ledger.
void tdi_budgets_forked(void);

typedef struct tdi_heap tdi_heap;
typedef struct tdi_arena tdi_arena;

typedef struct tdi_block {
	tdi_heap *heap;
	tdi_arena *arena;
	tdi_segment *segment;
	size_t offset, size;
	size_t asked_bytes;
	uint64_t freed_in; // the budget's round
	tdi_list node;     // while it is warm
} tdi_block;

// The heap counts its memory in `counters` until it is closed.
tdi_heap *tdi_heap_new(tdi_budget *budget, tdi_word *counters);
// Gives back the free memory. Blocks in use stay valid, and the heap goes with the last of them.
void tdi_heap_close(tdi_heap *heap);
size_t tdi_heap_in_use(const tdi_heap *heap);
void tdi_heap_count_copy(tdi_heap *heap, size_t size);

// Returns a page-aligned block, or TD_AGAIN if the budget has no room. It may pass the budget's limit by
// `allowance`, or if that is negative, leaves as much free.
td_status tdi_heap_alloc(tdi_heap *heap, size_t size, int64_t allowance, tdi_block **block);

// Gives back the warm blocks that were freed before a round, until about want_bytes have gone. It returns their size.
size_t tdi_budget_reclaim(tdi_budget *budget, uint64_t before_round, size_t want_bytes);
// Follows the freeing of a block that stays warm.
void tdi_budget_schedule_trim(tdi_budget *budget);

void tdi_block_free(tdi_block *block);
// Ends a block that another process may still be using. The block keeps its contents, and is never reused.
void tdi_block_abandon(tdi_block *block);
// Cuts a block down to the pages that were asked for, so that rounding never makes its holder wait for itself.
void tdi_block_tighten(tdi_block *block);

#endif
