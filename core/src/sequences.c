// Sends the calls of a sequence, in order, to the instance that publishes the sequence's key.

#include "model.h"

// How many ended links' sequences a handle can name as lost.
enum { REMEMBERED_LOSSES = 64 };

// The sequences that were live when a link ended.
typedef struct loss {
	tdi_list node;
	tdi_failure cause;
	size_t count;
	uint64_t keys[];
} loss;

void tdi_sequence_join(td_call *call, tdi_sequence_id id) {
	td_model *model = call->model;
	uint64_t key = tdi_sequence_key(id);
	TDI_EACH (node, &model->sequences) {
		tdi_sequence *known = TDI_OWNER(node, tdi_sequence, node);
		if (known->key == key && tdi_sequence_id_equal(known->id, id)) {
			call->sequence = known;
			known->calls++;
			return;
		}
	}
	call->sequence = tdi_alloc(sizeof *call->sequence);
	*call->sequence = (tdi_sequence){.id = tdi_sequence_id_copy(id), .key = key, .calls = 1};
	tdi_list_append(&model->sequences, &call->sequence->node);
}

static size_t seats_of(const tdi_conn *conn) {
	if (!tdi_is_linked(conn) || !tdi_keeps_sequences(conn)) {
		return 0;
	}
	uint64_t used = tdi_load(&tdi_link_peer_counters(conn->link)[TDI_SEATS_USED]);
	return TDI_MIN(used, TDI_MAX_SEATS);
}

static uint64_t key_at(const tdi_conn *conn, size_t seat) {
	return tdi_load(&tdi_link_peer_counters(conn->link)[TDI_FIRST_SEAT + seat]);
}

// Returns the instance that has the sequence, or NULL.
static tdi_conn *home_of(const td_model *model, const tdi_sequence *sequence) {
	if (sequence->conn != NULL) {
		return sequence->conn;
	}
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		for (size_t seat = seats_of(conn); seat > 0; seat--) {
			if (key_at(conn, seat - 1) == sequence->key) {
				return conn;
			}
		}
	}
	return NULL;
}

td_status tdi_sequence_lost(const tdi_sequence *sequence, const char *why) {
	return tdi_fail(TD_FAILED_PRECONDITION, "sequence %s was lost with its instance, and must start again: %s",
	                tdi_sequence_phrase(sequence->id).text, why);
}

static uint64_t *find_key(loss *lost, uint64_t key) {
	for (size_t i = 0; i < lost->count; i++) {
		if (lost->keys[i] == key) {
			return &lost->keys[i];
		}
	}
	return NULL;
}

static td_status not_live(const td_model *model, const tdi_sequence *sequence) {
	TDI_EACH (node, &model->losses) {
		loss *lost = TDI_OWNER(node, loss, node);
		if (find_key(lost, sequence->key) != NULL) {
			return tdi_sequence_lost(sequence, lost->cause.text);
		}
	}
	return tdi_sequence_not_started(model->name, sequence->id);
}

td_status tdi_sequence_route(td_call *call) {
	td_model *model = call->model;
	tdi_sequence *sequence = call->sequence;
	if (sequence->opening != NULL) {
		return TD_AGAIN;
	}
	tdi_conn *home = home_of(model, sequence);
	if (home != NULL) {
		td_status status = tdi_dispatch_to(home, call);
		return status == TD_END ? TD_AGAIN : status;
	}
	if (tdi_instances_opening(model)) {
		return TD_AGAIN; // the sequence may live in an instance that is being linked
	}
	if (!call->opens) {
		return not_live(model, sequence);
	}
	sequence->opening = call;
	return TD_AGAIN;
}

void tdi_sequence_sent(td_call *call) {
	tdi_sequence *sequence = call->sequence;
	sequence->conn = call->conn;
	if (!call->opens) {
		return;
	}
	sequence->opening = call;
	TDI_EACH (node, &call->model->losses) {
		uint64_t *key = find_key(TDI_OWNER(node, loss, node), sequence->key);
		if (key != NULL) {
			*key = 0;
		}
	}
}

void tdi_sequence_seated(td_call *call) {
	if (call->sequence->opening == call) {
		call->sequence->opening = NULL;
		tdi_line_nudge(call->model);
	}
}

void tdi_sequence_take_back(td_call *call) {
	tdi_sequence_seated(call);
	call->sequence->conn = NULL;
}

// The calls behind one that never reached its sequence would run on a state with a gap. They fail when the line
// next advances, up to the sequence's next start.
static void doom_behind(const td_call *failed) {
	const tdi_failure *cause = &failed->failure;
	TDI_EACH (node, &failed->model->line) {
		td_call *call = TDI_OWNER(node, td_call, node);
		if (call->sequence != failed->sequence || call->order <= failed->order) {
			continue;
		}
		if (call->opens) {
			return;
		}
		tdi_sequence_broken(&call->doom, call->sequence->id, cause->code == TD_OK ? TD_CANCELLED : cause->code,
		                    cause->code == TD_OK ? "the call was cancelled" : cause->text);
	}
}

void tdi_sequence_leave(td_call *call, bool completed) {
	tdi_sequence *sequence = call->sequence;
	bool leaves_gap = sequence->opening == call || call->state != TDI_SENT;
	if (leaves_gap && !completed && call->doom.code == TD_OK) {
		doom_behind(call);
	}
	tdi_sequence_seated(call);
	tdi_line_nudge(call->model);
	call->sequence = NULL;
	sequence->calls--;
	if (sequence->calls == 0) {
		tdi_list_remove(&sequence->node);
		free((void *)sequence->id.text.data);
		free(sequence);
	}
}

size_t tdi_sequences_behind(const td_model *model) {
	size_t behind = 0;
	if (!tdi_list_empty(&model->sequences)) {
		TDI_EACH (node, &model->line) {
			behind += !tdi_seeks_instance(TDI_OWNER(node, td_call, node));
		}
	}
	return behind;
}

static void forget_oldest_loss(td_model *model) {
	loss *oldest = TDI_OWNER(model->losses.previous, loss, node);
	tdi_list_remove(&oldest->node);
	model->loss_count--;
	tdi_failure_clear(&oldest->cause);
	free(oldest);
}

void tdi_sequences_note_loss(tdi_conn *conn, const tdi_failure *cause) {
	td_model *model = conn->model;
	TDI_EACH (node, &model->sequences) {
		tdi_sequence *sequence = TDI_OWNER(node, tdi_sequence, node);
		if (sequence->conn == conn) {
			sequence->conn = NULL;
		}
	}
	size_t seats = seats_of(conn);
	if (seats == 0) {
		return;
	}
	loss *lost = tdi_alloc(sizeof *lost + seats * sizeof *lost->keys);
	*lost = (loss){.count = seats};
	tdi_failure_set(&lost->cause, cause->code, "%s", cause->text);
	for (size_t seat = 0; seat < seats; seat++) {
		lost->keys[seat] = key_at(conn, seat);
	}
	tdi_list_insert(model->losses.next, &lost->node);
	model->loss_count++;
	if (model->loss_count > REMEMBERED_LOSSES) {
		forget_oldest_loss(model);
	}
}

void tdi_sequences_forget_losses(td_model *model) {
	while (model->loss_count > 0) {
		forget_oldest_loss(model);
	}
}
