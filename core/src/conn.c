// The calls in flight on a link to one instance.

#include <inttypes.h>

#include "extensions.h"
#include "model.h"

// Quick calls are sampled, since two readings of the clock would add a twentieth to each. The period is a
// prime, so as not to fall in step with a caller's own cycle.
enum { SAMPLE_EVERY = 31 };
#define QUICK_CALL (20 * TDI_MICROSECOND)

// A call may itself be what ends its links, as when the stub cannot map its segment.
enum { MAX_RESCUES = 8 };

static void count_in_flight(tdi_conn *conn, int delta) {
	conn->in_flight += (size_t)delta;
	tdi_count(&conn->link->row[TDI_ROW_IN_FLIGHT], delta);
	tdi_count(&conn->model->endpoint.counters[TDI_IN_FLIGHT], delta);
	if (conn->model->sharing) {
		tdi_dispatch_choose_attention(conn->model);
	}
}

static bool returns_memory(const tdi_conn *conn, const td_message *request) {
	for (size_t i = 0; i < request->count; i++) {
		if (request->entries[i].buffer != NULL && request->entries[i].buffer->lender == conn->link) {
			return true;
		}
	}
	return false;
}

// A stub holds calls back until their caller releases replies. That may be waiting for this very call: the replies
// to later calls may be unread until it is answered, and a reply that it returns is released only at its end.
static void urge_if_needed(tdi_conn *conn, const td_call *call) {
	td_model *model = conn->model;
	bool needed = call->order < model->latest_sent || returns_memory(conn, call->request);
	model->latest_sent = TDI_MAX(model->latest_sent, call->order);
	if (needed && tdi_link_has(conn->link, TDI_FEATURE_URGE)) {
		tdi_link_notify(conn->link, (tdi_header){.kind = TDI_URGE, .id = call->id});
	}
}

td_status tdi_conn_send(tdi_conn *conn, td_call *call, uint32_t plan_id) {
	td_status status = tdi_link_prepare(conn->link, call->request);
	if (status != TD_OK) {
		return status;
	}
	if (conn->in_flight == conn->slot_count) {
		TDI_RESERVE(conn->slots, conn->slot_capacity, conn->slot_count + 1);
		conn->first_free = conn->slot_count++;
		conn->slots[conn->first_free] = (tdi_slot){0};
	}
	tdi_slot *slot = &conn->slots[conn->first_free];
	conn->serial++;
	uint64_t id = conn->serial << 16 | conn->first_free;
	slot->weight = conn->slow ? 1 : conn->serial % SAMPLE_EVERY == 0 ? SAMPLE_EVERY : 0;
	slot->sent_at = slot->weight > 0 ? tdi_now() : 0;
	tdi_header header = {.kind = TDI_CALL, .flags = call->options.timed ? TDI_TIMED : 0, .arg = plan_id, .id = id};
	tdi_link_send(conn->link, header, call->request);
	// The rest overlaps the stub's work.
	conn->first_free = slot->next_free;
	slot->id = id;
	slot->call = call;
	slot->turn = !slot->turn;
	count_in_flight(conn, 1);
	call->sent_bytes = tdi_message_payload_bytes(call->request);
	tdi_count(&conn->link->row[TDI_ROW_PAYLOAD_BYTES], (int64_t)call->sent_bytes);
	tdi_line_leave(call);
	call->state = TDI_SENT;
	call->conn = conn;
	call->id = id;
	call->window = call->request->extensions.size == 0 ? TDI_WINDOW : tdi_extensions_window(&call->request->extensions);
	call->credit = TDI_MAX(call->window, (uint32_t)TDI_WINDOW); // a released stub does not read the window
	urge_if_needed(conn, call);
	if (conn->shared) {
		conn->sent_size += tdi_call_size(&conn->schema->scheduling, call->request, call->opens);
	}
	if (call->sequence != NULL) {
		tdi_sequence_sent(call);
	}
	int64_t usual = conn->slow && !conn->schema->declaration.decoupled ? tdi_forecast_usual(&conn->call_time) : -1;
	if (usual >= 0) {
		tdi_event_expect(&conn->model->endpoint, &call->changed, slot->sent_at, usual);
	}
	return TD_OK;
}

static void free_slot(tdi_conn *conn, size_t index) {
	tdi_slot *slot = &conn->slots[index];
	*slot = (tdi_slot){.turn = slot->turn, .next_free = conn->first_free};
	conn->first_free = index;
	if (conn->in_flight == TDI_MAX_CALLS || conn->shared) {
		tdi_line_nudge(conn->model);
	}
	count_in_flight(conn, -1);
}

// Frees a slot, and ends its call.
static void finish_slot(tdi_conn *conn, size_t index, td_status code, const char *why) {
	tdi_slot *slot = &conn->slots[index];
	tdi_word *row = conn->link->row;
	tdi_word *counters = conn->model->endpoint.counters;
	if (slot->call != NULL && code == TD_OK) {
		tdi_call_complete(slot->call);
	} else if (slot->call != NULL) {
		tdi_call_end(slot->call, code, why);
	}
	if (slot->weight > 0) {
		int64_t took = tdi_now() - slot->sent_at;
		tdi_count(&row[tdi_latency_word(took)], slot->weight);
		tdi_forecast_add(&conn->call_time, took);
		conn->slow = took > QUICK_CALL * (int64_t)conn->in_flight; // a call may have waited for the others
	}
	free_slot(conn, index);
	tdi_count(&row[TDI_ROW_CALLS], 1);
	tdi_count(&counters[TDI_CALLS], 1);
	if (code != TD_OK) {
		tdi_count(&counters[TDI_FAILED], 1);
	}
}

// Frees a slot whose call the stub will never start. The call waits in line again. A failure must end the link.
static td_status take_back(tdi_conn *conn, size_t index) {
	td_call *call = conn->slots[index].call;
	if (call == NULL) {
		free_slot(conn, index);
		tdi_count(&conn->model->endpoint.counters[TDI_CANCELLED_IN_LINE], 1);
		return TD_OK;
	}
	if (conn->model->state != TDI_MODEL_OPEN) {
		return TD_OK; // it fails with the link
	}
	if (call->answered) {
		return TDI_VIOLATION("call %#" PRIx64 " was handed back after a response", call->id);
	}
	td_status status = tdi_link_take_back(conn->link, call->request);
	if (status != TD_OK) {
		return status;
	}
	free_slot(conn, index);
	call->conn = NULL;
	call->changed.closes = 0;
	call->awaited_since = call->awaited ? tdi_now() : 0;
	if (call->sequence != NULL) {
		tdi_sequence_take_back(call);
	}
	tdi_line_join(call);
	return TD_OK;
}

static bool is_needed(const tdi_conn *conn) {
	if (tdi_keeps_sequences(conn)) {
		return true; // the stub closes the link itself
	}
	TDI_EACH (node, &conn->model->line) {
		if (tdi_is_last_resort(conn, TDI_OWNER(node, td_call, node))) {
			return true;
		}
	}
	return false;
}

void tdi_conn_close_if_done(tdi_conn *conn) {
	if (conn->in_flight == 0 &&
	    (conn->state == TDI_RETIRED || (conn->state == TDI_CONN_DRAINING && !is_needed(conn)))) {
		tdi_link_fail(conn->link, TD_UNAVAILABLE, "the instance is stopping");
	}
}

static void stop_using(tdi_conn *conn, tdi_conn_state state) {
	td_model *model = conn->model;
	conn->state = TDI_MAX(conn->state, state);
	if (conn->state == TDI_RETIRED && model->last_resort == conn) {
		model->last_resort = NULL;
	}
	tdi_dispatch_review_conns(model);
}

void tdi_conn_retire(tdi_conn *conn) {
	stop_using(conn, TDI_RETIRED);
	tdi_conn_close_if_done(conn);
}

// The last instance to drain takes the calls that are already waiting.
static void receive_drain(tdi_conn *conn) {
	td_model *model = conn->model;
	bool took_calls = tdi_takes_calls(conn);
	stop_using(conn, TDI_CONN_DRAINING);
	if (took_calls && !tdi_instances_linked(model) && !tdi_keeps_sequences(conn)) {
		tdi_conn *earlier = model->last_resort;
		model->last_resort = conn;
		model->last_resort_order = model->calls_made;
		tdi_dispatch_share(conn, false);
		if (earlier != NULL) {
			tdi_conn_close_if_done(earlier);
		}
	}
	tdi_conn_close_if_done(conn);
}

static void receive_seated(tdi_conn *conn, uint64_t id) {
	size_t index = tdi_slot_of(id);
	td_call *call = index < conn->slot_count && conn->slots[index].id == id ? conn->slots[index].call : NULL;
	if (call != NULL && call->sequence != NULL) {
		tdi_sequence_seated(call);
	}
}

// Hands a reply to its call. It leaves NULL in place of a response that the call has taken.
static td_status deliver(tdi_conn *conn, tdi_header header, td_message **response) {
	size_t index = tdi_slot_of(header.id);
	if (index >= conn->slot_count || conn->slots[index].id != header.id || header.id == 0) {
		return TDI_VIOLATION("a reply to call %#" PRIx64 ", which is not in flight", header.id);
	}
	td_call *call = conn->slots[index].call;
	td_status code = tdi_status_of(header.arg);
	bool final = (header.flags & TDI_FINAL) != 0;
	bool may_go_on =
		conn->schema->declaration.decoupled && (code == TD_OK || tdi_link_has(conn->link, TDI_FEATURE_ERROR_RESPONSES));
	if (!final && (!may_go_on || (call != NULL && call->credit == 0))) {
		return TDI_VIOLATION("a reply to call %#" PRIx64 " that is not final, with status %" PRIu32
		                     ", from an ordinary model or without credit",
		                     header.id, header.arg);
	}
	if (final && (header.flags & TDI_HANDED_BACK) != 0 && tdi_link_has(conn->link, TDI_FEATURE_QUEUE)) {
		return take_back(conn, index);
	}
	if (final && code != TD_OK) {
		td_text text = tdi_extensions_error(&(*response)->extensions);
		tdi_fail(code, "%.*s", (int)text.size_bytes, text.data);
		finish_slot(conn, index, code, td_last_error());
		return TD_OK;
	}
	if (call != NULL && ((header.flags & TDI_RESPONSE) != 0 || code != TD_OK)) {
		(*response)->flags = header.flags;
		(*response)->code = code;
		tdi_list_append(&call->responses, &(*response)->node);
		*response = NULL;
		call->credit--;
		call->answered = true;
		tdi_event_signal(&call->changed);
	}
	if (final) {
		finish_slot(conn, index, TD_OK, NULL);
	}
	return TD_OK;
}

static td_status receive_reply(tdi_conn *conn, tdi_header header, tdi_body body) {
	td_message *response = tdi_response_new(conn->model);
	td_status status = tdi_link_decode(conn->link, header, body, &conn->schema->outputs, response);
	if (status == TD_OK) {
		tdi_count(&conn->link->row[TDI_ROW_PAYLOAD_BYTES], (int64_t)tdi_message_payload_bytes(response));
		status = deliver(conn, header, &response);
	}
	if (response != NULL) {
		tdi_message_free(response);
	}
	if (status == TD_OK && conn->state != TDI_USABLE) {
		tdi_conn_close_if_done(conn);
	}
	return status;
}

static td_status receive_from_stub(void *owner, tdi_header header, tdi_body body) {
	switch (header.kind) {
	case TDI_REPLY:
		return receive_reply(owner, header, body);
	case TDI_DRAIN:
		receive_drain(owner);
		return TD_OK;
	case TDI_INVITE:
		tdi_dispatch_answer(owner, header.arg);
		return TD_OK;
	case TDI_SEATED:
		receive_seated(owner, header.id);
		return TD_OK;
	case TDI_URGE:
	case TDI_EXPECT:
		return TD_OK; // only a stub has a use for them
	}
	return TDI_VIOLATION("a stub sent a record of kind %d", header.kind);
}

static int by_order(const void *first, const void *second) {
	uint64_t a = (*(td_call *const *)first)->order, b = (*(td_call *const *)second)->order;
	return (a > b) - (a < b);
}

// Takes back the calls that the stub has not started. A call that stays fails with the link.
static void rescue(void *owner, const tdi_failure *cause) {
	tdi_conn *conn = owner;
	if (!tdi_link_has(conn->link, TDI_FEATURE_QUEUE) || conn->model->state != TDI_MODEL_OPEN ||
	    cause->code == TD_INTERNAL) {
		return;
	}
	tdi_link_withdraw(conn->link);
	td_call *unstarted[TDI_MAX_CALLS];
	size_t count = 0;
	for (size_t i = 0; i < conn->slot_count; i++) {
		td_call *call = conn->slots[i].call;
		if (call != NULL && call->rescues < MAX_RESCUES && tdi_link_peer_turn(conn->link, i) != conn->slots[i].turn) {
			call->rescues++;
			unstarted[count++] = call;
		}
	}
	qsort(unstarted, count, sizeof *unstarted, by_order);
	uint64_t number = ++conn->model->passes;
	for (size_t i = 0; i < count; i++) {
		// The state is gone, so a sequence can go on only from a start.
		tdi_sequence *sequence = unstarted[i]->sequence;
		if (sequence != NULL && unstarted[i]->opens && sequence->conn == conn) {
			sequence->reopened_in = number;
		}
		if (sequence == NULL || sequence->reopened_in == number) {
			take_back(conn, tdi_slot_of(unstarted[i]->id));
		}
	}
}

static void on_stub_lost(void *owner, const tdi_failure *cause) {
	tdi_conn *conn = owner;
	td_model *model = conn->model;
	tdi_failure_clear(&model->link_failure);
	tdi_failure *failure = &model->link_loss;
	if (cause->code == TD_FAILED_PRECONDITION) { // the handle has been closed
		tdi_failure_set(failure, cause->code, "%s", cause->text);
	} else {
		tdi_failure_set(failure, cause->code == TD_INTERNAL ? TD_INTERNAL : TD_UNAVAILABLE,
		                "lost the link to model '%s' (pid %d): %s", model->name, conn->pid, cause->text);
	}
	for (size_t i = 0; i < conn->slot_count; i++) {
		const td_call *call = conn->slots[i].call;
		if (call != NULL && call->sequence != NULL && model->state == TDI_MODEL_OPEN) {
			td_status code = tdi_sequence_lost(call->sequence, failure->text);
			finish_slot(conn, i, code, td_last_error());
		} else if (conn->slots[i].id != 0) {
			finish_slot(conn, i, failure->code, failure->text);
		}
	}
	tdi_sequences_note_loss(conn, failure);
	stop_using(conn, TDI_RETIRED);
	tdi_instance_unlinked(conn);
}

const tdi_link_handler tdi_conn_handler = {receive_from_stub, on_stub_lost, rescue};
