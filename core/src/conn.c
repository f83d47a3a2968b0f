// The calls in flight on a link to one instance.

#include <inttypes.h>

#include "extensions.h"
#include "model.h"

// Quick calls are sampled, since two readings of the clock would add a twentieth to each. The period is a
// prime, so as not to fall in step with a caller's own cycle.
enum { SAMPLE_EVERY = 31 };
#define QUICK_CALL (20 * TDI_MICROSECOND)

// Estimates an instance's calls, counting ours that it has not yet seen.
static size_t load_of(const tdi_conn *conn) { return conn->in_flight + tdi_link_peer_load(conn->link); }

tdi_conn *tdi_least_busy(const td_model *model) {
	tdi_conn *best = NULL;
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		bool can_take = conn->state == TDI_USABLE && conn->in_flight < TDI_MAX_CALLS && !conn->passed_over;
		// A lone instance's load is never read, which would cost the stub a cache miss.
		if (can_take && (best == NULL || load_of(conn) < load_of(best))) {
			best = conn;
		}
	}
	return best;
}

static void count_in_flight(tdi_conn *conn, int delta) {
	conn->in_flight += (size_t)delta;
	tdi_count(&conn->link->row[TDI_ROW_IN_FLIGHT], delta);
	tdi_count(&conn->model->endpoint.counters[TDI_IN_FLIGHT], delta);
}

td_status tdi_conn_send(tdi_conn *conn, td_call *call, uint32_t plan_id) {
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
	td_status status = tdi_link_send(conn->link, header, call->request);
	if (status != TD_OK) {
		return status;
	}
	// The rest overlaps the stub's work.
	conn->first_free = slot->next_free;
	slot->id = id;
	slot->call = call;
	count_in_flight(conn, 1);
	call->sent_bytes = tdi_message_payload_bytes(call->request);
	tdi_count(&conn->link->row[TDI_ROW_PAYLOAD_BYTES], (int64_t)call->sent_bytes);
	tdi_line_leave(call);
	tdi_message_free(call->request);
	call->request = NULL;
	call->state = TDI_SENT;
	call->conn = conn;
	call->id = id;
	call->credit = TDI_WINDOW;
	int64_t usual = conn->slow && !conn->schema->declaration.decoupled ? tdi_forecast_usual(&conn->call_time) : -1;
	if (usual >= 0) {
		tdi_event_expect(&conn->model->endpoint, &call->changed, slot->sent_at, usual);
	}
	return TD_OK;
}

// Frees a slot, and ends its call.
static void finish_slot(tdi_conn *conn, size_t index, td_status code, const char *why) {
	tdi_slot *slot = &conn->slots[index];
	tdi_word *row = conn->link->row;
	tdi_word *counters = conn->model->endpoint.counters;
	if (slot->call != NULL) {
		tdi_call_end(slot->call, code, why);
	}
	if (slot->weight > 0) {
		int64_t took = tdi_now() - slot->sent_at;
		tdi_count(&row[tdi_latency_word(took)], slot->weight);
		tdi_forecast_add(&conn->call_time, took);
		conn->slow = took > QUICK_CALL * (int64_t)conn->in_flight; // a call may have waited for the others
	}
	*slot = (tdi_slot){.next_free = conn->first_free};
	conn->first_free = index;
	if (conn->in_flight == TDI_MAX_CALLS) {
		tdi_line_nudge(conn->model);
	}
	count_in_flight(conn, -1);
	tdi_count(&row[TDI_ROW_CALLS], 1);
	tdi_count(&counters[TDI_CALLS], 1);
	if (code != TD_OK) {
		tdi_count(&counters[TDI_FAILED], 1);
	}
}

void tdi_conn_retire(tdi_conn *conn) {
	conn->state = TDI_RETIRED;
	tdi_line_nudge(conn->model);
	if (conn->in_flight == 0) {
		tdi_link_fail(conn->link, TD_UNAVAILABLE, "the instance is stopping");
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
	if (status == TD_OK && conn->state == TDI_RETIRED) {
		tdi_conn_retire(conn);
	}
	return status;
}

static td_status receive_from_stub(void *owner, tdi_header header, tdi_body body) {
	switch (header.kind) {
	case TDI_REPLY:
		return receive_reply(owner, header, body);
	case TDI_DRAIN:
		tdi_conn_retire(owner);
		return TD_OK;
	case TDI_URGE:
	case TDI_EXPECT:
		return TD_OK; // only a stub has a use for them
	}
	return TDI_VIOLATION("a stub sent a record of kind %d", header.kind);
}

static void on_stub_lost(void *owner, const tdi_failure *cause) {
	tdi_conn *conn = owner;
	td_model *model = conn->model;
	tdi_failure *failure = &model->link_failure;
	if (cause->code == TD_FAILED_PRECONDITION) { // the handle has been closed
		tdi_failure_set(failure, cause->code, "%s", cause->text);
	} else {
		tdi_failure_set(failure, cause->code == TD_INTERNAL ? TD_INTERNAL : TD_UNAVAILABLE,
		                "lost the link to model '%s' (pid %d): %s", model->name, conn->pid, cause->text);
	}
	for (size_t i = 0; i < conn->slot_count; i++) {
		if (conn->slots[i].id != 0) {
			finish_slot(conn, i, failure->code, failure->text);
		}
	}
	tdi_instance_unlinked(conn);
}

const tdi_link_handler tdi_conn_handler = {receive_from_stub, on_stub_lost};
