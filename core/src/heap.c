#include "heap.h"

#include "counters.h"

// The least size of a segment. Untouched pages are free, and each segment costs a descriptor in every process.
#define ARENA_BYTES ((size_t)128 << 20)

// Sizes are rounded up to one of 8 steps in each doubling, so that a freed block serves the next request of
// about its size. Near the limit sizes are not rounded, so a class holds several, and its latest are searched.
enum { CLASS_BITS = 3, CLASSES = 64 << CLASS_BITS, WARM_SEARCH = 32 };

typedef struct extent {
	size_t offset, size;
} extent;

// One segment of a heap.
struct tdi_arena {
	tdi_segment *segment;
	extent *cold; // ranges with no pages behind them: sorted, with neighbours merged
	size_t cold_count, cold_capacity;
	size_t blocks; // in use or warm
	bool retired;  // it serves no more allocations
	tdi_list node;
};

struct tdi_heap {
	tdi_budget *budget;
	tdi_word *counters;
	size_t held, in_use;
	tdi_list arenas;
	tdi_list node;          // in the budget's list, until the heap is closed
	tdi_list warm[CLASSES]; // free blocks, latest first
};

tdi_heap *tdi_heap_new(tdi_budget *budget, tdi_word *counters) {
	tdi_heap *heap = tdi_alloc(sizeof *heap);
	*heap = (tdi_heap){.budget = budget, .counters = counters};
	budget->references++;
	tdi_list_append(&budget->heaps, &heap->node);
	tdi_list_init(&heap->arenas);
	for (size_t i = 0; i < CLASSES; i++) {
		tdi_list_init(&heap->warm[i]);
	}
	return heap;
}

size_t tdi_heap_in_use(const tdi_heap *heap) { return heap->in_use; }

void tdi_heap_count_copy(tdi_heap *heap, size_t size) { tdi_count(&heap->counters[TDI_COPIED_BYTES], (int64_t)size); }

static size_t class_shift(size_t size) { return (size_t)(63 - __builtin_clzll(size) - CLASS_BITS); }

// Numbers the largest class that is not above a size, which is a page or more.
static size_t class_of(size_t size) { return (class_shift(size) << CLASS_BITS) + (size >> class_shift(size)); }

static size_t whole_pages(size_t size) { return tdi_round_up(TDI_MAX(size, 1), tdi_page_bytes()); }

static void remove_cold(tdi_arena *arena, size_t index) {
	arena->cold_count--;
	memmove(&arena->cold[index], &arena->cold[index + 1], (arena->cold_count - index) * sizeof(extent));
}

static bool take_cold(tdi_arena *arena, size_t size, size_t *offset) {
	for (size_t i = 0; i < arena->cold_count; i++) {
		extent *cold = &arena->cold[i];
		if (cold->size >= size) {
			*offset = cold->offset;
			*cold = (extent){cold->offset + size, cold->size - size};
			if (cold->size == 0) {
				remove_cold(arena, i);
			}
			return true;
		}
	}
	return false;
}

static void put_cold(tdi_arena *arena, extent range) {
	size_t at = 0;
	while (at < arena->cold_count && arena->cold[at].offset < range.offset) {
		at++;
	}
	if (at < arena->cold_count && range.offset + range.size == arena->cold[at].offset) {
		range.size += arena->cold[at].size;
		remove_cold(arena, at);
	}
	if (at > 0 && arena->cold[at - 1].offset + arena->cold[at - 1].size == range.offset) {
		arena->cold[at - 1].size += range.size;
		return;
	}
	TDI_RESERVE(arena->cold, arena->cold_capacity, arena->cold_count + 1);
	memmove(&arena->cold[at + 1], &arena->cold[at], (arena->cold_count - at) * sizeof(extent));
	arena->cold[at] = range;
	arena->cold_count++;
}

static void note_room(tdi_budget *budget) {
	if (!tdi_list_empty(&budget->claims)) {
		tdi_chore_request(&budget->room);
	}
}

static void reduce_held(tdi_heap *heap, size_t size) {
	heap->held -= size;
	heap->budget->held -= size;
	tdi_count(&heap->counters[TDI_MEMORY_BYTES], -(int64_t)size);
	tdi_budget_publish(heap->budget, 0);
}

static void reduce_use(tdi_heap *heap, size_t size) {
	heap->in_use -= size;
	heap->budget->in_use -= size;
	note_room(heap->budget);
}

// Takes a block that is on no list off the books, and closes its segment after the last.
static void forget(tdi_block *block) {
	tdi_arena *arena = block->arena;
	reduce_held(block->heap, block->size);
	free(block);
	arena->blocks--;
	if (arena->blocks == 0) {
		tdi_list_remove(&arena->node);
		tdi_segment_release(arena->segment);
		free(arena->cold);
		free(arena);
	}
}

static void discard_range(tdi_arena *arena, extent range) {
	if (tdi_segment_discard(arena->segment, range.offset, range.size)) {
		put_cold(arena, range);
	} else {
		arena->retired = true; // its pages then go with the segment
	}
}

static void discard(tdi_block *block) {
	tdi_list_remove(&block->node);
	discard_range(block->arena, (extent){block->offset, block->size});
	forget(block);
}

// Discards the warm blocks of retired arenas.
static void discard_retired(tdi_heap *heap) {
	for (size_t i = 0; i < CLASSES; i++) {
		TDI_EACH (node, &heap->warm[i]) {
			tdi_block *block = TDI_OWNER(node, tdi_block, node);
			if (block->arena->retired) {
				discard(block);
			}
		}
	}
}

static void free_if_done(tdi_heap *heap) {
	if (!tdi_listed(&heap->node) && tdi_list_empty(&heap->arenas)) {
		tdi_budget_release(heap->budget);
		free(heap);
	}
}

void tdi_heap_close(tdi_heap *heap) {
	TDI_EACH (node, &heap->arenas) {
		TDI_OWNER(node, tdi_arena, node)->retired = true;
	}
	discard_retired(heap);
	tdi_count(&heap->counters[TDI_MEMORY_BYTES], -(int64_t)heap->held);
	heap->counters = tdi_no_counters;
	tdi_list_remove(&heap->node);
	free_if_done(heap);
}

size_t tdi_budget_reclaim(tdi_budget *budget, uint64_t before_round, size_t want_bytes) {
	size_t reclaimed = 0;
	TDI_EACH (heap_node, &budget->heaps) {
		tdi_heap *heap = TDI_OWNER(heap_node, tdi_heap, node);
		for (size_t i = 0; i < CLASSES && heap->held > heap->in_use; i++) {
			TDI_EACH (node, &heap->warm[i]) {
				tdi_block *block = TDI_OWNER(node, tdi_block, node);
				if (block->freed_in < before_round && reclaimed < want_bytes) {
					reclaimed += block->size;
					discard(block);
				}
			}
		}
	}
	return reclaimed;
}

// Takes the latest freed block of the smallest class that has one within the bounds.
static tdi_block *take_warm(tdi_heap *heap, size_t least, size_t most) {
	for (size_t i = class_of(least); i <= class_of(most); i++) {
		tdi_list *node = heap->warm[i].next;
		for (int searched = 0; node != &heap->warm[i] && searched < WARM_SEARCH; searched++, node = node->next) {
			tdi_block *block = TDI_OWNER(node, tdi_block, node);
			if (block->size >= least && block->size <= most) {
				tdi_list_remove(node);
				return block;
			}
		}
	}
	return NULL;
}

static td_status add_arena(tdi_heap *heap, size_t size, tdi_arena **result) {
	const tdi_budget *budget = heap->budget;
	size_t room = whole_pages(TDI_MAX(size, TDI_MIN(TDI_MAX(ARENA_BYTES, budget->held / 2), budget->limit)));
	tdi_segment *segment;
	td_status status = tdi_segment_create(tdi_page_bytes() + room, TD_WRITE, &segment);
	if (status != TD_OK) {
		return status;
	}
	tdi_arena *arena = tdi_alloc(sizeof *arena);
	*arena = (tdi_arena){.segment = segment};
	put_cold(arena, (extent){tdi_page_bytes(), room});
	tdi_list_append(&heap->arenas, &arena->node);
	*result = arena;
	return TD_OK;
}

// Makes a block from cold memory, in a new segment if need be.
static td_status carve(tdi_heap *heap, size_t size, tdi_block **result) {
	tdi_arena *arena = NULL;
	size_t offset = 0;
	TDI_EACH (node, &heap->arenas) {
		tdi_arena *other = TDI_OWNER(node, tdi_arena, node);
		if (!other->retired && take_cold(other, size, &offset)) {
			arena = other;
			break;
		}
	}
	if (arena == NULL) {
		td_status status = add_arena(heap, size, &arena);
		if (status != TD_OK) {
			tdi_budget_publish(heap->budget, 0);
			return status;
		}
		take_cold(arena, size, &offset);
	}
	arena->blocks++;
	heap->held += size;
	heap->budget->held += size;
	tdi_count(&heap->counters[TDI_MEMORY_BYTES], (int64_t)size);
	*result = tdi_alloc(sizeof **result);
	**result = (tdi_block){.heap = heap, .arena = arena, .segment = arena->segment, .offset = offset, .size = size};
	return TD_OK;
}

// Returns by how much growing would pass the limit and the allowance. If it would not, the ledger has the
// new figure. Writing comes before reading, so two processes that grow cannot both miss the other.
static int64_t excess(tdi_budget *budget, size_t size, int64_t allowance) {
	int64_t grown = (int64_t)(budget->held + size);
	int64_t over = grown - (int64_t)budget->limit - TDI_MAX(allowance, 0);
	tdi_ledger *ledger = budget->ledger;
	if (over > 0 || ledger == NULL) {
		return over;
	}
	tdi_budget_publish(budget, size);
	tdi_ledger_read(ledger);
	over = grown + (int64_t)ledger->others_bytes - (int64_t)ledger->budget_bytes - allowance;
	if (over > 0) {
		tdi_budget_publish(budget, 0);
	}
	return over;
}

static td_status find_block(tdi_heap *heap, size_t exact, int64_t allowance, tdi_block **block) {
	tdi_budget *budget = heap->budget;
	size_t size = tdi_round_up(exact, (size_t)1 << class_shift(exact));
	size_t largest = 2 * size;
	if (budget->in_use + largest > budget->limit / 2) { // near the limit, waste nothing
		size = exact;
		largest = exact;
	}
	*block = take_warm(heap, size, largest);
	while (*block == NULL) {
		int64_t over = excess(budget, size, allowance);
		if (over <= 0) {
			return carve(heap, size, block);
		}
		if (tdi_budget_reclaim(budget, UINT64_MAX, (size_t)over) == 0) {
			if (size == exact) {
				return TD_AGAIN;
			}
			size = exact;
		}
	}
	return TD_OK;
}

td_status tdi_heap_alloc(tdi_heap *heap, size_t size, int64_t allowance, tdi_block **result) {
	tdi_budget *budget = heap->budget;
	size_t exact = whole_pages(size);
	if ((int64_t)(budget->in_use + exact) > (int64_t)budget->limit + allowance) {
		return TD_AGAIN;
	}
	tdi_block *block;
	td_status status = find_block(heap, exact, allowance, &block);
	if (status == TD_OK) {
		block->asked_bytes = size;
		heap->in_use += block->size;
		budget->in_use += block->size;
		*result = block;
	}
	return status;
}

void tdi_block_free(tdi_block *block) {
	tdi_heap *heap = block->heap;
	reduce_use(heap, block->size);
	if (block->arena->retired) {
		discard(block);
		free_if_done(heap);
		return;
	}
	block->freed_in = heap->budget->round;
	tdi_list_insert(heap->warm[class_of(block->size)].next, &block->node);
	tdi_budget_schedule_trim(heap->budget);
}

void tdi_block_abandon(tdi_block *block) {
	tdi_heap *heap = block->heap;
	reduce_use(heap, block->size);
	if (!block->arena->retired) {
		block->arena->retired = true; // so that the kernel can free the segment when its last process unmaps it
		discard_retired(heap);
	}
	forget(block);
	free_if_done(heap);
}

void tdi_block_tighten(tdi_block *block) {
	size_t needed = whole_pages(block->asked_bytes);
	if (needed < block->size) {
		extent slack = {block->offset + needed, block->size - needed};
		block->size = needed;
		discard_range(block->arena, slack);
		reduce_use(block->heap, slack.size);
		reduce_held(block->heap, slack.size);
	}
}
