// A NumPy data allocator (NEP 49) that gives chosen allocations the memory offered for them, and
// leaves all others to NumPy's own. tensorduct/_allocator.py drives it.
//
// It never calls Python and takes no lock, so any thread may be in it at a fork or at exit.

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

// Raise it, here and in _allocator.py, with any change to what the exported names mean.
const int td_version = 1;
const char td_capsule_name[] = "mem_handler";

// NumPy's PyDataMem_Handler, version 1.
struct handler {
	char name[127];
	uint8_t version;
	void *context;
	void *(*malloc)(void *context, size_t size);
	void *(*calloc)(void *context, size_t count, size_t size);
	void *(*realloc)(void *context, void *address, size_t size);
	void (*free)(void *context, void *address, size_t size);
};

enum { SLOTS = 64, HISTORY = 256, LEAST_PAGE = 4096 };
enum { EMPTY, OFFERED, TAKEN, FREED, KEPT };

static struct slot {
	atomic_int state;
	void *_Atomic address;
	size_t size;
	long turn;
} slots[SLOTS];

static const struct handler *numpy;
static size_t large;

// The watched thread's large allocations are numbered. Only that thread touches these two.
static long turns;
static struct {
	void *address;
	size_t size;
} history[HISTORY];
static _Atomic pthread_t watched;

static int change(struct slot *slot, int from, int to) { return atomic_compare_exchange_strong(&slot->state, &from, to); }

static int counts(size_t size) { return size >= large && watched == pthread_self(); }

static void *record(void *address, size_t size) {
	history[turns % HISTORY].address = address;
	history[turns++ % HISTORY].size = size;
	return address;
}

static struct slot *slot_of(void *address) {
	if ((uintptr_t)address % LEAST_PAGE == 0)
		for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
			int state = slot->state;
			if ((state == TAKEN || state == KEPT) && slot->address == address)
				return slot;
		}
	return NULL;
}

static void *allocate(void *context, size_t size) {
	if (!counts(size))
		return numpy->malloc(numpy->context, size);
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
		if (slot->turn == turns && slot->size == size && change(slot, OFFERED, TAKEN))
			return record(slot->address, size);
	return record(numpy->malloc(numpy->context, size), size);
}

// Arrays of objects come from here, and their pointers must not be where a peer can write.
static void *allocate_zeros(void *context, size_t count, size_t size) {
	void *address = numpy->calloc(numpy->context, count, size);
	return counts(count * size) ? record(address, 0) : address;
}

static void release(void *context, void *address, size_t size) {
	struct slot *slot = slot_of(address);
	if (!slot) {
		numpy->free(numpy->context, address, size);
	} else if (!change(slot, TAKEN, FREED)) {
		size = slot->size;
		slot->state = EMPTY;
		munmap(address, size);
	}
}

static void *resize(void *context, void *address, size_t size) {
	struct slot *slot = slot_of(address);
	if (!slot)
		return numpy->realloc(numpy->context, address, size);
	void *moved = numpy->realloc(numpy->context, NULL, size); // unlike its malloc, this needs no GIL
	if (moved) {
		memcpy(moved, address, size < slot->size ? size : slot->size);
		release(context, address, 0);
	}
	return moved;
}

const struct handler *td_handler(const struct handler *fallback, size_t least) {
	static const struct handler handler = {"tensorduct", 1, NULL, allocate, allocate_zeros, resize, release};
	numpy = fallback;
	large = least;
	return &handler;
}

// Numbers this thread's large allocations, from 0.
void td_watch(void) {
	turns = 0;
	watched = pthread_self();
}

// Returns the number of a recent allocation that could have taken an offer, or -1.
long td_turn(void *address, size_t size) {
	for (long turn = turns - 1; turn >= 0 && turn >= turns - HISTORY; turn--)
		if (history[turn % HISTORY].address == address)
			return history[turn % HISTORY].size == size ? turn : -1;
	return -1;
}

// Offers a mapping to the allocation of this number and size. Returns its slot, or -1.
int td_offer(long turn, void *address, size_t size) {
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
		if (slot->state == EMPTY) {
			slot->turn = turn;
			slot->address = address;
			slot->size = size;
			slot->state = OFFERED;
			return slot - slots;
		}
	return -1;
}

// Empties a slot, unless an array has its memory. Returns the state that it was in.
int td_withdraw(int index) {
	struct slot *slot = &slots[index];
	return change(slot, OFFERED, EMPTY) ? OFFERED : change(slot, FREED, EMPTY) ? FREED : TAKEN;
}

// Gives a taken mapping to its array, to be unmapped with it. Returns 0 if the array has just gone.
int td_keep(int index) { return change(&slots[index], TAKEN, KEPT) || !change(&slots[index], FREED, EMPTY); }
