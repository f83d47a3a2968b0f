// Binds a call to an instance as late as can be, and tells the instances of the calls that the handle holds.

#include "extensions.h"
#include "model.h"

// A shorter wait is not worth the bytes of stating it.
#define LEAST_STATED_WAIT (5 * TDI_MICROSECOND)

// How much an instance wants a call.
typedef struct appeal {
	int64_t room;
	bool gathering;
	int64_t burden;
} appeal;

// The load counts our calls that the instance has not yet seen.
static int64_t load_of(const tdi_conn *conn) { return (int64_t)(conn->in_flight + tdi_link_peer_load(conn->link)); }

static int64_t size_on_the_way(const tdi_conn *conn) {
	return (uint32_t)(conn->sent_size - tdi_load(&conn->link->peer_row[TDI_ROW_RECEIVED]));
}

static appeal appeal_of(const tdi_conn *conn) {
	if (!conn->shared) {
		return (appeal){.room = 1, .burden = load_of(conn)};
	}
	const tdi_scheduling *scheduling = &conn->schema->scheduling;
	const tdi_word *words = tdi_link_peer_counters(conn->link);
	if (tdi_gathers(scheduling)) {
		// A call that goes to the wrong batch waits for a recall, so a stale reading must overstate the room.
		int64_t room = (uint32_t)tdi_load(&words[TDI_ROOM]);
		int64_t on_the_way = size_on_the_way(conn);
		return (appeal){.room = room - on_the_way, .gathering = on_the_way > 0 || tdi_load(&words[TDI_GATHERING]) != 0};
	}
	int64_t on_the_way = size_on_the_way(conn);
	int64_t room = (uint32_t)tdi_load(&words[TDI_ROOM]) - on_the_way;
	return (appeal){.room = room, .burden = scheduling->sequences ? -room : load_of(conn)};
}

static bool beats(appeal one, appeal other) {
	return one.gathering != other.gathering ? one.gathering : one.burden < other.burden;
}

static bool has_slot(const tdi_conn *conn) { return conn->in_flight < TDI_MAX_CALLS && !conn->passed_over; }

tdi_conn *tdi_best_conn(const td_model *model) {
	if (model->sole != NULL) {
		return has_slot(model->sole) ? model->sole : NULL; // reading its load would cost the stub a cache miss
	}
	tdi_conn *best = NULL;
	appeal best_appeal = {0};
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (!tdi_takes_calls(conn) || !has_slot(conn)) {
			continue;
		}
		appeal own = appeal_of(conn);
		if (own.room > 0 && (best == NULL || beats(own, best_appeal))) {
			best = conn;
			best_appeal = own;
		}
	}
	return best;
}

bool tdi_is_last_resort(const tdi_conn *conn, const td_call *call) {
	const td_model *model = conn->model;
	return conn == model->last_resort && call->kind == TDI_FOR_RESPONSES && call->order <= model->last_resort_order &&
	       !tdi_instances_linked(model);
}

// Tells the instance how long the call has waited, and that this handle applies the policy.
static void state_wait(td_call *call, const tdi_conn *conn) {
	const tdi_scheduling *scheduling = &conn->schema->scheduling;
	bool has_policy = scheduling->policy_count > 0;
	if (call->made_at == 0 || !tdi_link_has(conn->link, TDI_FEATURE_QUEUE) || (has_policy && !conn->shared)) {
		return;
	}
	tdi_queued queued = {.waited_ns = tdi_now() - call->made_at};
	if (call->rank.timeout_ns != TD_FOREVER && !call->rank.delay && !scheduling->sequences) {
		queued.left_ns = TDI_MAX(call->rank.timeout_ns - queued.waited_ns, 1);
	}
	if (has_policy || queued.waited_ns >= LEAST_STATED_WAIT) {
		tdi_extensions_set_queued(&call->request->extensions, queued);
	}
}

// Reports whether the handle has calls in any but the first of several instances that form batches.
static bool may_have_split_batch(const td_model *model) {
	TDI_EACH (node, &model->conns) {
		const tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (node != model->conns.next && conn->shared && conn->in_flight > 0 &&
		    tdi_gathers(&conn->schema->scheduling)) {
			return true;
		}
	}
	return false;
}

static void watch_for_split_batch(td_model *model) {
	if (may_have_split_batch(model)) {
		tdi_timer_by(&model->merge, tdi_now() + TDI_PATIENCE);
	}
}

void tdi_dispatch_merge_batches(tdi_timer *timer) {
	td_model *model = TDI_OWNER(timer, td_model, merge);
	bool first_found = false;
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (!tdi_takes_calls(conn) || !conn->shared ||
		    tdi_load(&tdi_link_peer_counters(conn->link)[TDI_GATHERING]) == 0) {
			continue;
		}
		if (first_found && conn->in_flight > 0) {
			tdi_link_notify(conn->link, (tdi_header){.kind = TDI_RECALL});
		}
		first_found = true;
	}
	watch_for_split_batch(model);
}

td_status tdi_dispatch_to(tdi_conn *conn, td_call *call) {
	if (conn->in_flight == TDI_MAX_CALLS) {
		return TD_END;
	}
	td_status status = tdi_line_resolve(call, conn->schema);
	if (status != TD_OK) {
		return status;
	}
	uint32_t plan_id = 0;
	tdi_plan_state plan = tdi_plans_find(conn, &call->plan, &plan_id);
	if (plan != TDI_PLAN_READY) {
		return plan == TDI_PLAN_OVERDUE ? TD_END : TD_AGAIN; // a busier instance that has the plan beats waiting
	}
	state_wait(call, conn);
	status = tdi_conn_send(conn, call, plan_id);
	if (status == TD_END) {
		tdi_conn_retire(conn);
	} else if (conn->shared) {
		watch_for_split_batch(conn->model);
	}
	return status;
}

static tdi_conn *next_candidate(const td_call *call) {
	tdi_conn *last = call->model->last_resort;
	if (last != NULL && tdi_is_last_resort(last, call)) {
		return has_slot(last) ? last : NULL;
	}
	return tdi_best_conn(call->model);
}

td_status tdi_dispatch(td_call *call) {
	td_model *model = call->model;
	td_status status = TD_END;
	bool any_passed_over = false;
	while (status == TD_END) {
		tdi_conn *conn = next_candidate(call);
		status = conn == NULL ? TD_AGAIN : tdi_dispatch_to(conn, call);
		if (status == TD_END) {
			conn->passed_over = true;
			any_passed_over = true;
		}
	}
	if (any_passed_over) {
		TDI_EACH (node, &model->conns) {
			TDI_OWNER(node, tdi_conn, node)->passed_over = false;
		}
	}
	return status;
}

// Invitations, hand-backs and seats must be heard of while the user is busy elsewhere.
void tdi_dispatch_choose_attention(td_model *model) {
	bool attentive =
		model->sharing && (model->calls_in_line > 0 || tdi_load(&model->endpoint.counters[TDI_IN_FLIGHT]) > 0);
	if (attentive && !model->endpoint.attentive) {
		tdi_endpoint_attend(&model->endpoint);
	}
	model->endpoint.attentive = attentive;
}

void tdi_dispatch_share(tdi_conn *conn, bool shared) {
	if (conn->shared != shared) {
		conn->shared = shared;
		conn->offered = false;
		tdi_link_notify(conn->link, (tdi_header){.kind = TDI_SHARE, .arg = shared});
	}
}

void tdi_dispatch_review_conns(td_model *model) {
	tdi_conn *any = NULL;
	size_t count = 0;
	bool all_can_share = true;
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (tdi_takes_calls(conn)) {
			any = conn;
			count++;
			all_can_share = all_can_share && tdi_link_has(conn->link, TDI_FEATURE_QUEUE);
		}
	}
	model->sharing = all_can_share && (count > 1 || (count == 1 && any->schema->scheduling.callers_hold));
	model->sole = count == 1 && !model->sharing ? any : NULL;
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (tdi_takes_calls(conn)) {
			tdi_dispatch_share(conn, model->sharing);
		}
	}
	tdi_dispatch_choose_attention(model);
	watch_for_split_batch(model);
	tdi_chore_request(&model->advance);
}

// It starts to prepare the call's plan if the instance lacks it. A call that is wrong for the instance fails there.
static bool can_carry(tdi_conn *conn, td_call *call) {
	uint32_t plan_id;
	return conn->in_flight < TDI_MAX_CALLS && (tdi_line_resolve(call, conn->schema) != TD_OK ||
	                                           tdi_plans_find(conn, &call->plan, &plan_id) == TDI_PLAN_READY);
}

// Lets the instances compare this handle's first call, which it returns, with other handles'.
static td_call *publish_words(td_model *model) {
	tdi_word *words = model->endpoint.counters;
	size_t behind = tdi_sequences_behind(model);
	td_call *first = tdi_line_first(model);
	tdi_update(&words[TDI_BEHIND], behind);
	if (first != NULL) {
		tdi_update(&words[TDI_FIRST_LEVEL], first->rank.level);
		tdi_update(&words[TDI_FIRST_SINCE], (uint64_t)tdi_unix_time_of(first->made_at));
	}
	tdi_update(&words[TDI_HELD], model->calls_in_line - behind);
	if (model->calls_in_line == behind) {
		TDI_EACH (node, &model->conns) {
			TDI_OWNER(node, tdi_conn, node)->offered = false;
		}
	}
	return first;
}

// An offer would send such a call to whichever instance has its plan first.
static bool awaits_plan(td_call *call) {
	tdi_conn *best = tdi_best_conn(call->model);
	uint32_t plan_id;
	return best != NULL && tdi_line_resolve(call, best->schema) == TD_OK &&
	       tdi_plans_find(best, &call->plan, &plan_id) == TDI_PLAN_PREPARING;
}

void tdi_dispatch_publish(td_model *model) {
	td_call *first = publish_words(model);
	bool offers = first != NULL && model->sharing && !awaits_plan(first);
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (offers && tdi_takes_calls(conn) && conn->shared && !conn->offered && can_carry(conn, first)) {
			conn->offered = true;
			tdi_link_notify(conn->link, (tdi_header){.kind = TDI_OFFER});
		}
	}
	tdi_dispatch_choose_attention(model);
}

void tdi_dispatch_answer(tdi_conn *conn, uint32_t room) {
	td_model *model = conn->model;
	uint64_t size_before = conn->sent_size, serial_before = conn->serial;
	while (conn->shared && tdi_takes_calls(conn) && conn->sent_size - size_before < room) {
		td_call *call = tdi_line_first(model);
		td_status status = call == NULL ? TD_END : tdi_dispatch_to(conn, call);
		if (status < TD_OK) {
			break;
		}
		if (status != TD_OK) {
			tdi_call_end(call, status, td_last_error());
		}
	}
	uint32_t sent = (uint32_t)(conn->serial - serial_before);
	conn->offered = conn->offered && sent > 0;
	publish_words(model); // or else the stub would invite again for nothing
	tdi_link_notify(conn->link, (tdi_header){.kind = TDI_ANSWER, .arg = sent});
	tdi_line_nudge(model);
}
