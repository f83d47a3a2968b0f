// Checks two heaps of one budget against a list of the blocks that they have given out: heap SEED STEPS

#include <unistd.h>

#include "check.h"
#include "counters.h"
#include "heap.h"

enum { MAX_LIVE = 512, MAX_ABANDONED = 8 };

typedef struct entry {
	tdi_block *block;
	tdi_segment *segment; // which the entry keeps
	size_t offset, size;
	uint8_t mark; // at the start of each page, where an overlap or a stray discard would change it
} entry;

typedef struct trial {
	unsigned seed;
	tdi_budget *budget;
	tdi_heap *heaps[2];
	tdi_word counters[TDI_ROW_WORDS];
	entry live[MAX_LIVE], abandoned[MAX_ABANDONED];
	size_t live_count, abandoned_ever;
} trial;

static size_t below(trial *t, size_t limit) { return (size_t)rand_r(&t->seed) % limit; }

static void check_intact(const entry *e) {
	for (size_t at = 0; at < e->size; at += tdi_page_bytes()) {
		CHECK(e->segment->data[e->offset + at] == e->mark);
	}
}

static void allocate_one(trial *t) {
	size_t page = tdi_page_bytes();
	size_t size = 1 + below(t, t->budget->limit >> below(t, 8));
	bool fits = t->budget->in_use + size <= t->budget->limit;
	tdi_block *block;
	CHECK(tdi_heap_alloc(t->heaps[below(t, 2)], size, 0, &block) == (fits ? TD_OK : TD_AGAIN));
	if (!fits) {
		return;
	}
	CHECK(block->offset >= page && block->offset % page == 0 && block->offset + block->size <= block->segment->size);
	CHECK(size <= block->size && block->size <= tdi_round_up(size, page) * 9 / 4);
	for (size_t i = 0; i < MAX_ABANDONED; i++) {
		CHECK(t->abandoned[i].segment != block->segment);
	}
	for (size_t i = 0; i < t->live_count; i++) {
		const tdi_block *other = t->live[i].block;
		bool apart = other->offset + other->size <= block->offset || block->offset + block->size <= other->offset;
		CHECK(other->segment != block->segment || (other->heap == block->heap && apart));
	}
	entry *e = &t->live[t->live_count++];
	*e = (entry){block, tdi_segment_retain(block->segment), block->offset, size, (uint8_t)(1 + below(t, 255))};
	for (size_t at = 0; at < size; at += page) {
		e->segment->data[e->offset + at] = e->mark;
	}
}

static entry remove_one(trial *t) {
	size_t index = below(t, t->live_count);
	entry removed = t->live[index];
	t->live[index] = t->live[--t->live_count];
	check_intact(&removed);
	return removed;
}

static void take_step(trial *t) {
	size_t choice = below(t, 100);
	if (choice < 50 || t->live_count == 0) {
		allocate_one(t);
	} else if (choice < 90) {
		entry freed = remove_one(t);
		tdi_block_free(freed.block);
		tdi_segment_release(freed.segment);
	} else if (choice < 92) {
		entry *place = &t->abandoned[t->abandoned_ever++ % MAX_ABANDONED];
		tdi_segment_release(place->segment);
		*place = remove_one(t);
		tdi_block_abandon(place->block);
	} else if (choice < 96) {
		const entry *e = &t->live[below(t, t->live_count)];
		tdi_block_tighten(e->block);
		CHECK(e->block->size == tdi_round_up(e->size, tdi_page_bytes()));
	} else if (choice < 99) {
		tdi_budget_reclaim(t->budget, t->budget->round++, below(t, t->budget->limit));
	} else {
		size_t which = below(t, 2);
		tdi_heap_close(t->heaps[which]);
		t->heaps[which] = tdi_heap_new(t->budget, t->counters);
	}
}

static void check_books(const trial *t) {
	size_t in_use = 0;
	for (size_t i = 0; i < t->live_count; i++) {
		in_use += t->live[i].block->size;
	}
	const tdi_budget *budget = t->budget;
	CHECK(in_use == budget->in_use && in_use <= budget->held && budget->held <= budget->limit);
	size_t of_closed_heaps = in_use - tdi_heap_in_use(t->heaps[0]) - tdi_heap_in_use(t->heaps[1]);
	CHECK(tdi_load(&t->counters[TDI_MEMORY_BYTES]) == budget->held - of_closed_heaps);
	for (size_t i = 0; i < MAX_ABANDONED; i++) {
		check_intact(&t->abandoned[i]);
	}
}

static void run(unsigned seed, size_t pages, int steps) {
	trial *t = allocate(sizeof *t);
	t->seed = seed;
	OK(tdi_budget_open(pages * tdi_page_bytes(), NULL, &t->budget));
	t->heaps[0] = tdi_heap_new(t->budget, t->counters);
	t->heaps[1] = tdi_heap_new(t->budget, t->counters);
	for (int i = 0; i < steps; i++) {
		take_step(t);
		check_books(t);
	}
	tdi_heap_close(t->heaps[0]);
	tdi_heap_close(t->heaps[1]);
	while (t->live_count > 0) {
		entry freed = remove_one(t);
		tdi_block_free(freed.block);
		CHECK(lseek(freed.segment->fd, (off_t)freed.offset, SEEK_HOLE) == (off_t)freed.offset);
		tdi_segment_release(freed.segment);
	}
	CHECK(t->budget->in_use == 0 && t->budget->held == 0 && tdi_load(&t->counters[TDI_MEMORY_BYTES]) == 0);
	for (size_t i = 0; i < MAX_ABANDONED; i++) {
		tdi_segment_release(t->abandoned[i].segment);
	}
	tdi_budget_release(t->budget);
	free(t);
}

int main(int count, char **arguments) {
	CHECK(count == 3);
	static const size_t limits[] = {1, 7, 64, 500};
	tdi_lock();
	for (size_t i = 0; i < COUNT(limits); i++) {
		run((unsigned)atoi(arguments[1]) + (unsigned)limits[i], limits[i], atoi(arguments[2]));
	}
	tdi_unlock();
	puts("passed");
	return 0;
}
