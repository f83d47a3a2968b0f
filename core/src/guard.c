// Survives the truncation of a client's region, by mapping zeros where its pages have gone.

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "segment.h"

// The handler takes no lock, so guards are never freed, only used again. `start` is set last and cleared first.
struct tdi_guard {
	_Atomic uintptr_t start; // 0 while the guard is free
	_Atomic size_t size;
	_Atomic int protection;
	atomic_bool *_Atomic truncated;
	tdi_guard *next;
};

static tdi_guard *_Atomic guards;
static struct sigaction previous_action;
static size_t guarded_page_bytes;

static bool mend(uintptr_t address) {
	for (tdi_guard *guard = guards; guard != NULL; guard = guard->next) {
		uintptr_t start = guard->start;
		size_t size = guard->size;
		if (start == 0 || address - start >= size || guard->start != start) {
			continue;
		}
		atomic_store(guard->truncated, true);
		uintptr_t page = address - address % guarded_page_bytes;
		int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
		return mmap((void *)page, start + size - page, guard->protection, flags, -1, 0) != MAP_FAILED;
	}
	return false;
}

static void on_fault(int number, siginfo_t *info, void *context) {
	int saved_errno = errno;
	bool from_kernel = info->si_code > 0;
	bool mended = from_kernel && mend((uintptr_t)info->si_addr);
	errno = saved_errno;
	if (mended) {
		return;
	}
	if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
		sigaction(number, &previous_action, NULL);
		raise(number);
	} else if (previous_action.sa_flags & SA_SIGINFO) {
		previous_action.sa_sigaction(number, info, context);
	} else {
		previous_action.sa_handler(number);
	}
}

tdi_guard *tdi_guard_add(void *start, size_t size, int protection, atomic_bool *truncated) {
	if (guards == NULL) {
		guarded_page_bytes = tdi_page_bytes();
		struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
		sigaction(SIGBUS, &action, &previous_action);
	}
	tdi_guard *guard = guards;
	while (guard != NULL && guard->start != 0) {
		guard = guard->next;
	}
	if (guard == NULL) {
		guard = tdi_alloc(sizeof *guard);
		*guard = (tdi_guard){.next = guards};
		guards = guard;
	}
	guard->size = size;
	guard->protection = protection;
	guard->truncated = truncated;
	guard->start = (uintptr_t)start;
	return guard;
}

void tdi_guard_remove(tdi_guard *guard) {
	if (guard != NULL) {
		guard->start = 0;
	}
}
