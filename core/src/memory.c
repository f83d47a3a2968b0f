#include "memory.h"

#include <unistd.h>

#include "link.h"

// How many holders could each take their whole share of what the overdraft has left.
enum { SHARES = 4 };
enum { NAMED_HOLDERS = 4 };

// For other processes to give back their warm blocks and their garbage, once the overdraft is used up.
#define GRACE TDI_SECOND
#define FIRST_PERIOD (100 * TDI_MILLISECOND)

void tdi_memory_on_room(tdi_chore *chore) {
	tdi_budget *budget = TDI_OWNER(chore, tdi_budget, room);
	TDI_EACH (node, &tdi_endpoints) {
		tdi_endpoint *endpoint = TDI_OWNER(node, tdi_endpoint, node);
		if (endpoint->budget == budget) {
			endpoint->role->room(endpoint);
		}
	}
}

bool tdi_over_share(tdi_budget *budget, size_t held_bytes) {
	if (held_bytes <= TDI_SMALL_BYTES || (held_bytes <= budget->overdraft / SHARES && !budget->overdrawn)) {
		return false; // with no look at the ledger
	}
	int64_t balance = tdi_budget_balance(budget);
	budget->overdrawn = balance < 0;
	return balance < 0 && (int64_t)held_bytes > ((int64_t)budget->overdraft + balance) / SHARES;
}

int64_t tdi_stall_observe(tdi_stall *stall, size_t held_bytes) {
	int64_t now = tdi_now();
	if (stall->since == 0 || held_bytes < stall->held_bytes) {
		stall->since = now;
	}
	stall->held_bytes = held_bytes;
	return now - stall->since;
}

static tdi_phrase setting_of(const tdi_endpoint *endpoint) {
	tdi_phrase setting = {""};
	if (endpoint->budget->ledger != NULL) {
		tdi_phrase_add(&setting, "the daemon's --budget");
	} else {
		tdi_phrase_add(&setting, TDI_BUDGET_VARIABLE " in the %s's environment, or its budget argument",
		               endpoint->role->name);
	}
	return setting;
}

typedef struct holder {
	int pid;
	size_t bytes;
} holder;

typedef struct holders {
	holder *all;
	size_t count, capacity;
	size_t total_bytes;
} holders;

static void add_holder(void *context, int pid, size_t bytes, bool waiting) {
	(void)waiting;
	holders *list = context;
	size_t at = 0;
	while (at < list->count && list->all[at].pid != pid) {
		at++;
	}
	if (at == list->count) {
		TDI_RESERVE(list->all, list->capacity, list->count + 1);
		list->all[list->count++] = (holder){.pid = pid};
	}
	list->all[at].bytes += bytes;
	list->total_bytes += bytes;
}

static int by_bytes_falling(const void *first, const void *second) {
	const holder *a = first, *b = second;
	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

td_status tdi_no_room(const tdi_endpoint *endpoint, td_status code, const char *what) {
	const tdi_budget *budget = endpoint->budget;
	holders list = {0};
	if (budget->ledger != NULL) {
		tdi_ledger_visit(budget->ledger, add_holder, &list);
	}
	size_t here = budget->in_use;
	TDI_EACH (node, &endpoint->links) {
		tdi_link *link = TDI_OWNER(node, tdi_link, node);
		size_t lent = TDI_MIN(link->leases.lent_bytes, here); // it may have been another's to begin with
		add_holder(&list, (int)tdi_load(&link->row[TDI_ROW_PID]), lent, false);
		here -= lent;
	}
	add_holder(&list, getpid(), here, false);
	qsort(list.all, list.count, sizeof *list.all, by_bytes_falling);
	tdi_phrase names = {""};
	for (size_t i = 0; i < TDI_MIN(list.count, NAMED_HOLDERS) && list.all[i].bytes > 0; i++) {
		tdi_phrase_add(&names, "%spid %d has %zu", i > 0 ? ", " : "", list.all[i].pid, list.all[i].bytes);
	}
	free(list.all);
	return tdi_fail(
		code,
		"no room for %s: tensors that are still referenced hold %zu of the shared-memory budget of %zu (%s); raise %s",
		what, list.total_bytes, budget->limit, names.text, setting_of(endpoint).text);
}

td_status tdi_no_room_for_bytes(const tdi_endpoint *endpoint, td_status code, size_t size) {
	tdi_phrase what = {""};
	tdi_phrase_add(&what, "its %zu bytes", size);
	return tdi_no_room(endpoint, code, what.text);
}

// The doors look for "can never fit", to tell this failure from those that a retry may cure.
static td_status can_never_fit(const tdi_endpoint *endpoint, tdi_need need) {
	tdi_phrase rest = {""};
	if (need.holding + need.upcoming > 0) {
		tdi_phrase_add(&rest, ", with %zu more for the same call,", need.holding + need.upcoming);
	}
	return tdi_fail(TD_RESOURCE_EXHAUSTED, "its %zu bytes%s can never fit the shared-memory budget of %zu; raise %s",
	                need.size, rest.text, endpoint->budget->limit, setting_of(endpoint).text);
}

// A model that starts many calls at once waits for its own, which no stub holds back.
static bool calls_over_share(tdi_endpoint *endpoint) {
	size_t lent = 0;
	TDI_EACH (node, &endpoint->links) {
		lent += TDI_OWNER(node, tdi_link, node)->leases.lent_bytes;
	}
	return tdi_load(&endpoint->counters[TDI_IN_FLIGHT]) > 0 && tdi_over_share(endpoint->budget, lent);
}

// Takes note of a refusal, and reports whether the overdraft has been used up only briefly.
static bool is_in_grace(tdi_budget *budget) {
	int64_t now = tdi_now();
	if (budget->last_refusal == 0 || now - budget->last_refusal > GRACE) {
		budget->first_refusal = now;
	}
	budget->last_refusal = now;
	return now - budget->first_refusal < GRACE;
}

static td_status try_running(tdi_endpoint *endpoint, tdi_need need, bool will_wait, tdi_block **block) {
	tdi_budget *budget = endpoint->budget;
	td_status status = tdi_heap_alloc(need.heap, need.size, 0, block);
	if (status != TD_AGAIN) {
		return status;
	}
	budget->overdrawn = true;
	if (endpoint->nested && need.holding == 0 && calls_over_share(endpoint)) {
		return TD_AGAIN;
	}
	status = tdi_heap_alloc(need.heap, need.size, (int64_t)budget->overdraft, block);
	if (status == TD_OK) {
		budget->last_refusal = 0;
	} else if (status == TD_AGAIN && will_wait && !is_in_grace(budget)) {
		status = tdi_no_room_for_bytes(endpoint, TD_RESOURCE_EXHAUSTED, need.size);
	}
	return status;
}

// Returns the room that is kept for the longest waiter, so that small tensors cannot starve it. What it waits
// for may itself need a small tensor first, so room is kept only in every other of a series of periods that double.
static size_t reserved_bytes(const tdi_budget *budget, const tdi_claim *own) {
	if (tdi_list_empty(&budget->claims)) {
		return 0;
	}
	const tdi_claim *first = TDI_OWNER(budget->claims.next, tdi_claim, node);
	uint64_t periods = (uint64_t)((tdi_now() - first->since) / FIRST_PERIOD);
	bool kept = periods == 0 || __builtin_clzll(periods) % 2 == 0;
	return first != own && kept ? first->size : 0;
}

td_status tdi_memory_try(tdi_endpoint *endpoint, tdi_need need, tdi_claim *claim, tdi_buffer **buffer) {
	tdi_budget *budget = endpoint->budget;
	bool running = endpoint->role->serves || endpoint->nested;
	size_t allowance = running || need.overdraws ? budget->overdraft : 0;
	if (need.size > budget->limit || need.size + need.holding + need.upcoming > budget->limit + allowance) {
		return can_never_fit(endpoint, need);
	}
	tdi_block *block;
	td_status status;
	if (running) {
		status = try_running(endpoint, need, claim != NULL, &block);
	} else {
		size_t reserved =
			need.holding > 0 ? 0 : reserved_bytes(budget, claim); // a holder must go on, to free what it has
		status = tdi_heap_alloc(need.heap, need.size, (int64_t)allowance - (int64_t)(reserved + need.upcoming), &block);
	}
	if (status == TD_OK) {
		*buffer = tdi_buffer_of_block(block);
	} else if (status == TD_AGAIN && claim != NULL) {
		claim->size = need.size + need.upcoming;
		if (!tdi_listed(&claim->node)) {
			claim->since = tdi_now();
			tdi_list_append(&budget->claims, &claim->node);
			tdi_budget_publish(budget, 0);
			tdi_shortage_review_soon();
		}
	}
	return status;
}

void tdi_claim_end(tdi_endpoint *endpoint, tdi_claim *claim) {
	if (tdi_listed(&claim->node)) {
		tdi_list_remove(&claim->node);
		tdi_budget_publish(endpoint->budget, 0);
	}
}
