// Tells a language with a garbage collector when to run it. A collector counts objects and not bytes, so
// a few large tensors in reference cycles can fill a budget long before it would run.

#include "link.h"

#define REVIEW_PERIOD (250 * TDI_MILLISECOND)

static void review(tdi_timer *timer);

static tdi_timer shortage_timer = {.fire = review};
static pthread_cond_t shortage_found = PTHREAD_COND_INITIALIZER;
static enum { NOBODY_WAITS, WAITING, SHORT } collector;

// Endpoints that share the ledger share a budget, which counts once.
static size_t held_bytes(void) {
	size_t total = 0, in_ledger = 0;
	TDI_EACH (node, &tdi_endpoints) {
		tdi_endpoint *endpoint = TDI_OWNER(node, tdi_endpoint, node);
		if (endpoint->budget->ledger != NULL) {
			in_ledger = endpoint->budget->in_use;
		} else {
			total += endpoint->budget->in_use;
		}
		TDI_EACH (link_node, &endpoint->links) {
			total += TDI_OWNER(link_node, tdi_link, node)->borrowed_bytes;
		}
	}
	return total + in_ledger;
}

size_t td_held_bytes(void) {
	tdi_lock();
	size_t total = held_bytes();
	tdi_unlock();
	return total;
}

// In order of urgency.
typedef enum outlook { CALM, MAY_CHANGE, IS_SHORT } outlook;

// A caller with a budget of its own cannot say that it waits. It falls silent, having lent more than before.
static outlook review_caller(tdi_link *link) {
	uint64_t calls = tdi_load(&link->row[TDI_ROW_CALLS]);
	bool silent = calls == link->seen_calls && tdi_load(&link->row[TDI_ROW_IN_FLIGHT]) == 0;
	link->seen_calls = calls;
	if (link->borrowed_bytes <= link->least_borrowed_bytes + TDI_SMALL_BYTES) {
		return CALM;
	}
	return silent ? IS_SHORT : MAY_CHANGE;
}

static outlook review_endpoint(tdi_endpoint *endpoint) {
	tdi_budget *budget = endpoint->budget;
	if (!tdi_list_empty(&budget->claims) || budget->in_use >= budget->limit || tdi_budget_wanted_elsewhere(budget)) {
		return IS_SHORT;
	}
	outlook worst = budget->ledger != NULL ? MAY_CHANGE : CALM;
	TDI_EACH (node, &endpoint->links) {
		outlook own = endpoint->role->serves ? review_caller(TDI_OWNER(node, tdi_link, node)) : CALM;
		worst = TDI_MAX(worst, own);
	}
	return worst;
}

static void review(tdi_timer *unused) {
	(void)unused;
	if (collector != WAITING || held_bytes() <= TDI_SMALL_BYTES) {
		return;
	}
	outlook worst = CALM;
	TDI_EACH (node, &tdi_endpoints) {
		outlook own = review_endpoint(TDI_OWNER(node, tdi_endpoint, node));
		worst = TDI_MAX(worst, own);
	}
	if (worst == IS_SHORT) {
		collector = SHORT;
		pthread_cond_broadcast(&shortage_found);
	} else if (worst == MAY_CHANGE) {
		tdi_shortage_review_soon();
	}
}

void tdi_shortage_review_soon(void) {
	if (collector == WAITING && !tdi_timer_set(&shortage_timer)) {
		tdi_timer_by(&shortage_timer, tdi_now() + REVIEW_PERIOD);
	}
}

void td_await_shortage(void) {
	tdi_handle_forks();
	tdi_lock();
	collector = WAITING;
	tdi_shortage_review_soon();
	while (collector == WAITING) {
		pthread_cond_wait(&shortage_found, &tdi_mutex);
	}
	// Each release lowers this again, so it comes to what has outlasted the collection, and is not garbage.
	TDI_EACH (node, &tdi_endpoints) {
		TDI_EACH (link_node, &TDI_OWNER(node, tdi_endpoint, node)->links) {
			tdi_link *link = TDI_OWNER(link_node, tdi_link, node);
			link->least_borrowed_bytes = link->borrowed_bytes;
		}
	}
	tdi_unlock();
}

void tdi_shortage_forked(void) {
	collector = NOBODY_WAITS;
	shortage_found = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}
