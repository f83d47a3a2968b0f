// The times at which a handle's calls give up.

#include "model.h"
#include "tensor.h"

// However short the wait limit, an attempt that is under way gets this long.
#define LEAST_ATTEMPT (2 * TDI_SECOND)

// Says what a call in line is waiting for. One that has not had its turn waits for what the first does.
static td_status obstacle_of(const td_call *call) {
	const td_model *model = call->model;
	if (!tdi_is_starved(call) && call->kind != TDI_FOR_LINK) {
		call = TDI_OWNER(model->line.next, td_call, node);
	}
	if (!tdi_is_starved(call)) {
		return tdi_instances_obstacle(model);
	}
	td_status code = tdi_no_room_for_bytes(&model->endpoint, TD_RESOURCE_EXHAUSTED, call->claim.size);
	return call->starved_input == NULL ? code : tdi_blame(code, call->starved_input);
}

// Reports whether the daemon or an instance may be about to answer.
static bool attempt_is_under_way(const td_model *model) {
	if (model->session.obstacle.code != TD_OK) {
		return false;
	}
	return !model->has_list || tdi_instances_opening(model) || tdi_instances_linked(model);
}

// Returns when a call in line gives up for lack of patience.
static int64_t patience_end(const td_call *call, bool under_way) {
	const td_model *model = call->model;
	if (call->deadline != TD_FOREVER || call->awaited_since == 0) {
		return TD_FOREVER;
	}
	int64_t limit = model->endpoint.wait_limit_ns;
	if (under_way && !tdi_is_starved(call) && call->kind != TDI_FOR_MEMORY) {
		limit = TDI_MAX(limit, LEAST_ATTEMPT);
	}
	return tdi_after(TDI_MAX(call->awaited_since, model->line_moved_at), limit);
}

// Reports whether a call has all that it needs but its turn. `busy` says that no instance has room.
static bool awaits_only_its_turn(const td_call *call, bool busy) {
	if (call->kind != TDI_FOR_RESPONSES || tdi_is_starved(call)) {
		return false;
	}
	return tdi_seeks_instance(call) ? busy : call->sequence->opening != NULL;
}

// Returns when the policy of its queue next has a say about a call.
static int64_t timeout_of(const td_call *call) {
	bool applies = call->enrolled && !call->delayed && tdi_seeks_instance(call);
	return applies ? tdi_after(call->made_at, call->rank.timeout_ns) : TD_FOREVER;
}

void tdi_patience_watch(td_call *call) {
	int64_t timeout = timeout_of(call);
	tdi_timer_by(&call->model->review, TDI_MIN(call->deadline, timeout));
}

static void expire_call(td_call *call, int64_t now, bool under_way) {
	const td_model *model = call->model;
	if (now >= call->deadline) {
		obstacle_of(call);
		tdi_fail(TD_DEADLINE_EXCEEDED, "the call timed out: %s", td_last_error());
		tdi_call_end(call, TD_DEADLINE_EXCEEDED, td_last_error());
	} else if (now >= timeout_of(call) && call->rank.delay) {
		tdi_line_leave(call);
		call->delayed = true;
		tdi_line_join(call);
	} else if (now >= timeout_of(call)) {
		tdi_call_end(call, TD_UNAVAILABLE, TDI_TIMED_OUT_IN_QUEUE);
	} else if (now > patience_end(call, under_way)) {
		td_status code = obstacle_of(call);
		tdi_fail(code, "gave up after %g s: %s", (double)model->endpoint.wait_limit_ns / TDI_SECOND, td_last_error());
		tdi_call_end(call, code, td_last_error());
	} else {
		tdi_patience_watch(call);
	}
}

static void expire_line(td_model *model, int64_t now) {
	if (tdi_instances_saturated(model)) {
		model->line_moved_at = now; // the model is there, only busy
	}
	bool under_way = attempt_is_under_way(model);
	bool busy = model->sharing && tdi_best_conn(model) == NULL;
	TDI_EACH (node, &model->line) {
		td_call *call = TDI_OWNER(node, td_call, node);
		if (call->awaited_since != 0 && awaits_only_its_turn(call, busy)) {
			call->awaited_since = now;
		}
		expire_call(call, now, under_way);
	}
}

static void expire_at_deadline(td_call *call, int64_t now) {
	if (now >= call->deadline) {
		tdi_call_abort(call, TD_DEADLINE_EXCEEDED, "the call timed out");
	} else {
		tdi_timer_by(&call->model->review, call->deadline);
	}
}

// For calls that have ended, and wait for earlier ones. The first in the list has not ended, and so stays.
static void expire_out_of_turn(td_model *model, int64_t now) {
	for (tdi_list *node = model->unfinished.previous; node != &model->unfinished;) {
		td_call *call = TDI_OWNER(node, td_call, turn);
		node = node->previous;
		if (call->state == TDI_ENDED) {
			expire_at_deadline(call, now);
		}
	}
}

static void expire_in_flight(td_model *model, int64_t now) {
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		for (size_t i = 0; i < conn->slot_count; i++) {
			if (conn->slots[i].call != NULL) {
				expire_at_deadline(conn->slots[i].call, now);
			}
		}
	}
}

void tdi_patience_review(td_model *model) {
	int64_t now = tdi_now();
	expire_line(model, now);
	expire_in_flight(model, now);
	expire_out_of_turn(model, now);
}
