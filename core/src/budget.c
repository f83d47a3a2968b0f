#include "heap.h"
#include "settings.h"

// A free block stays warm for between once and twice this. Touching fresh pages costs four times a warm write.
#define IDLE_TIME (4 * TDI_SECOND)
// How soon warm blocks go when another process needs the room.
#define YIELD_TIME (100 * TDI_MILLISECOND)
// How long a reading of the ledger serves those who only ask about it.
#define READING_LIFE (2 * TDI_MILLISECOND)

// A process has one entry in the ledger, and so one budget that uses the ledger.
static tdi_budget *shared_budget;
static tdi_ledger process_ledger;

static void on_trim(tdi_timer *timer) {
	tdi_budget *budget = TDI_OWNER(timer, tdi_budget, trim);
	tdi_budget_reclaim(budget, budget->round, SIZE_MAX);
	budget->round++;
	if (budget->held > budget->in_use) {
		tdi_budget_schedule_trim(budget);
	}
}

static void on_yield(tdi_timer *timer) {
	tdi_budget *budget = TDI_OWNER(timer, tdi_budget, yield);
	if (tdi_budget_wanted_elsewhere(budget)) {
		tdi_budget_reclaim(budget, UINT64_MAX, SIZE_MAX);
	}
	if (budget->held > budget->in_use) {
		tdi_budget_schedule_trim(budget);
	}
}

void tdi_budget_schedule_trim(tdi_budget *budget) {
	if (!tdi_timer_set(&budget->trim)) {
		tdi_timer_by(&budget->trim, tdi_now() + IDLE_TIME);
	}
	if (budget->ledger != NULL && !tdi_timer_set(&budget->yield)) {
		tdi_timer_by(&budget->yield, tdi_now() + YIELD_TIME);
	}
}

static tdi_budget *new_budget(size_t limit, void (*on_room)(tdi_chore *)) {
	tdi_budget *budget = tdi_alloc(sizeof *budget);
	limit = tdi_round_up(TDI_MIN(limit, SIZE_MAX / 8), tdi_page_bytes());
	*budget = (tdi_budget){
		.references = 1,
		.limit = limit,
		.overdraft = tdi_round_up(tdi_overdraft_for(limit), tdi_page_bytes()),
		.trim.fire = on_trim,
		.yield.fire = on_yield,
		.room.run = on_room,
	};
	tdi_list_init(&budget->heaps);
	tdi_list_init(&budget->claims);
	return budget;
}

td_status tdi_budget_open(size_t limit, void (*on_room)(tdi_chore *), tdi_budget **budget) {
	if (limit != 0) {
		*budget = new_budget(limit, on_room);
		return TD_OK;
	}
	if (shared_budget == NULL) {
		td_status status = tdi_default_budget(&limit);
		if (status != TD_OK) {
			return status;
		}
		const char *path = getenv(TDI_LEDGER_VARIABLE);
		if (path == NULL || *path == 0) {
			*budget = new_budget(limit, on_room);
			return TD_OK;
		}
		status = tdi_ledger_join(path, &process_ledger);
		if (status != TD_OK) {
			return status;
		}
		shared_budget = new_budget(limit, on_room);
		shared_budget->ledger = &process_ledger;
		if (process_ledger.states_overdraft) {
			shared_budget->overdraft = process_ledger.overdraft_bytes;
		}
	}
	shared_budget->references++;
	*budget = shared_budget;
	return TD_OK;
}

void tdi_budget_release(tdi_budget *budget) {
	budget->references--;
	if (budget->references == 0) {
		tdi_timer_stop(&budget->trim);
		tdi_timer_stop(&budget->yield);
		tdi_chore_cancel(&budget->room);
		free(budget);
	}
}

void tdi_budget_publish(tdi_budget *budget, size_t extra_bytes) {
	if (budget->ledger != NULL) {
		tdi_ledger_publish(budget->ledger, budget->held + extra_bytes, !tdi_list_empty(&budget->claims));
	}
}

int64_t tdi_budget_balance(tdi_budget *budget) {
	int64_t room = (int64_t)budget->limit;
	tdi_ledger *ledger = budget->ledger;
	if (ledger != NULL) {
		if (tdi_now() - ledger->read_at > READING_LIFE) {
			tdi_ledger_read(ledger);
		}
		room = TDI_MIN(room, (int64_t)ledger->budget_bytes - (int64_t)ledger->others_bytes);
	}
	return room - (int64_t)budget->in_use;
}

bool tdi_budget_wanted_elsewhere(tdi_budget *budget) {
	tdi_ledger *ledger = budget->ledger;
	if (ledger == NULL) {
		return false;
	}
	tdi_ledger_read(ledger);
	return ledger->others_wait || budget->held + ledger->others_bytes > ledger->budget_bytes;
}

void tdi_budgets_forked(void) {
	if (shared_budget != NULL) {
		tdi_close(&process_ledger.fd);
		shared_budget->ledger = NULL;
		tdi_budget_release(shared_budget);
		shared_budget = NULL;
	}
}
