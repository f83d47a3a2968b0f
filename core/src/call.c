// A call's life, and the reading of its responses.

#include "extensions.h"
#include "model.h"
#include "tensor.h"

static tdi_stock spare_calls;

td_call *tdi_call_new(td_model *model, tdi_call_kind kind, int64_t timeout_ns) {
	td_call *call = tdi_stock_take(&spare_calls, sizeof *call);
	tdi_clear(call, sizeof *call);
	model->references++;
	call->model = model;
	call->kind = kind;
	call->rank.timeout_ns = TD_FOREVER;
	call->deadline = timeout_ns == 0 ? TD_FOREVER : tdi_after(tdi_now(), TDI_MAX(timeout_ns, 0));
	tdi_event_init(&call->changed);
	tdi_list_init(&call->responses);
	return call;
}

td_status tdi_call_start(td_call *call, td_call **result) {
	td_status status = tdi_model_use(call->model);
	if (status == TD_OK) {
		call->need.heap = call->model->heap;
		status = tdi_line_start(call);
	}
	if (status == TD_OK) {
		*result = call;
	} else {
		tdi_call_free(call);
	}
	return status;
}

// A model that preserves ordering shows a call's responses only once every earlier call of the handle has ended.
static bool awaits_turn(const td_call *call) {
	return tdi_listed(&call->turn) && call->model->unfinished.next != &call->turn;
}

// Takes a call out of that order, and lets the next calls be read.
static void pass_turn(td_call *call) {
	tdi_list *unfinished = &call->model->unfinished;
	tdi_list_remove(&call->turn);
	while (!tdi_list_empty(unfinished)) {
		td_call *next = TDI_OWNER(unfinished->next, td_call, turn);
		tdi_event_signal(&next->changed);
		if (next->state != TDI_ENDED) {
			return;
		}
		tdi_list_remove(&next->turn);
	}
}

static void count_left_line(const td_call *call, td_status code) {
	bool given_up =
		code == TD_OK || code == TD_CANCELLED || code == TD_DEADLINE_EXCEEDED || call->model->state != TDI_MODEL_OPEN;
	tdi_count(&call->model->endpoint.counters[given_up ? TDI_CANCELLED_IN_LINE : TDI_REJECTED_IN_LINE], 1);
}

static void end_call(td_call *call, bool completed) {
	if (call->sequence != NULL) {
		tdi_sequence_leave(call, completed);
	}
	tdi_line_leave(call);
	if (call->request != NULL) {
		tdi_message_free(call->request);
		call->request = NULL;
	}
	call->state = TDI_ENDED;
	call->conn = NULL;
	tdi_event_signal(&call->changed);
	if (tdi_listed(&call->turn) && !awaits_turn(call)) {
		pass_turn(call);
	}
}

void tdi_call_complete(td_call *call) { end_call(call, true); }

void tdi_call_end(td_call *call, td_status code, const char *why) {
	if (code != TD_OK) {
		tdi_failure_set(&call->failure, code, "%s", why);
	}
	if (call->state == TDI_IN_LINE && call->kind == TDI_FOR_RESPONSES) {
		count_left_line(call, code);
	}
	end_call(call, false);
}

static void drop_responses(td_call *call) {
	TDI_EACH (node, &call->responses) {
		tdi_message_free(TDI_OWNER(node, td_message, node));
	}
}

void tdi_call_abort(td_call *call, td_status code, const char *why) {
	if (call->state == TDI_SENT) {
		call->conn->slots[tdi_slot_of(call->id)].call = NULL;
		tdi_link_notify(call->conn->link, (tdi_header){.kind = TDI_CANCEL, .id = call->id});
		tdi_endpoint_request_tick(&call->model->endpoint); // for the reply that frees the slot
	}
	if (awaits_turn(call)) {
		drop_responses(call); // which have not arrived, as far as the user can tell
	}
	if (call->state != TDI_ENDED || awaits_turn(call)) {
		tdi_call_end(call, code, why);
	}
	if (tdi_listed(&call->turn)) {
		pass_turn(call);
		tdi_event_signal(&call->changed);
	}
}

void td_call_cancel(td_call *call) {
	tdi_lock();
	tdi_call_abort(call, TD_CANCELLED, "the call was cancelled");
	tdi_unlock();
}

void tdi_call_free(td_call *call) {
	tdi_watch_stop(&call->changed.watch);
	tdi_call_abort(call, TD_OK, NULL);
	drop_responses(call);
	tdi_failure_clear(&call->failure);
	tdi_failure_clear(&call->doom);
	tdi_model_release(call->model);
	tdi_stock_return(&spare_calls, call);
}

void td_call_free(td_call *call) {
	if (call != NULL) {
		tdi_lock();
		tdi_call_free(call);
		tdi_unlock();
	}
}

static bool is_ready(const td_call *call) {
	return (call->state == TDI_ENDED || !tdi_list_empty(&call->responses)) && !awaits_turn(call);
}

// Returns the oldest unread response, and lets the stub send more.
static td_message *take_response(td_call *call) {
	td_message *response = TDI_OWNER(call->responses.next, td_message, node);
	tdi_list_remove(&response->node);
	call->taken++;
	// A stub that is short of memory waits to hear that a large response has been read.
	uint32_t half_window = TDI_MIN(call->window, (uint32_t)TDI_WINDOW) / 2;
	if (call->state == TDI_SENT &&
	    (call->taken >= half_window || tdi_message_payload_bytes(response) > TDI_SMALL_BYTES)) {
		tdi_link_notify(call->conn->link, (tdi_header){.kind = TDI_CREDIT, .arg = call->taken, .id = call->id});
		call->credit += call->taken;
		call->taken = 0;
	}
	return response;
}

static tdi_wait_plan plan_for(const td_call *call, int64_t until) {
	bool spins = call->state == TDI_SENT || (call->model->sharing && call->kind == TDI_FOR_RESPONSES);
	return (tdi_wait_plan){.until = until, .spins = spins, .payload_bytes = call->sent_bytes};
}

td_status tdi_call_next(td_call *call, int64_t until, td_message **response) {
	while (!is_ready(call)) {
		if (until != 0) {
			tdi_line_await(call);
		}
		td_status status = tdi_wait(&call->model->endpoint, &call->changed, plan_for(call, until));
		if (status != TD_OK) {
			return status;
		}
	}
	if (!tdi_list_empty(&call->responses)) {
		*response = take_response(call);
		return TD_OK;
	}
	return call->failure.code == TD_OK ? TD_END : tdi_failure_raise(&call->failure);
}

bool td_call_ready(td_call *call) {
	tdi_lock();
	if (!is_ready(call)) {
		tdi_wait_plan plan = plan_for(call, TD_FOREVER);
		plan.only_spins = true;
		tdi_wait(&call->model->endpoint, &call->changed, plan);
	}
	bool ready = is_ready(call);
	tdi_unlock();
	return ready;
}

static td_status accept_output(tdi_entry *entry) {
	td_status status = tdi_tensor_check_size(&entry->tensor);
	if (status == TD_OK) {
		status = tdi_entry_accept(entry);
	}
	const tdi_buffer *buffer = entry->tensor.view == NULL ? NULL : entry->tensor.view->buffer;
	if (status != TD_OK || buffer == NULL) {
		return status;
	}
	if (buffer->segment->truncated) {
		return tdi_fail(TD_INVALID_ARGUMENT, TDI_LOST_REGION);
	}
	// It is an input of this process's own, which its caller will rewrite.
	return buffer->retained ? tdi_entry_make_private(entry) : TD_OK;
}

// Whether an output may depart from the declaration is the stub's decision.
td_status tdi_response_accept(const char *model, const tdi_set *requested, td_message *response) {
	tdi_set seen = {0};
	for (size_t i = 0; i < response->count; i++) {
		tdi_entry *entry = &response->entries[i];
		bool expected = tdi_set_has(requested, entry->index) && !tdi_set_has(&seen, entry->index);
		tdi_set_add(&seen, entry->index);
		td_status status =
			expected ? accept_output(entry) : tdi_fail(TD_INTERNAL, "it was not requested, or came twice");
		if (status != TD_OK) {
			tdi_blame(status, entry->tensor.name);
			tdi_fail(TD_INTERNAL, "model '%s' sent a wrong output: %s", model, td_last_error());
			td_message_free(response);
			return TD_INTERNAL;
		}
	}
	return TD_OK;
}

td_status td_call_next(td_call *call, int64_t timeout_ns, td_message **result) {
	td_message *response = NULL;
	int64_t until = tdi_until(timeout_ns);
	tdi_lock();
	td_status status = tdi_call_next(call, until, &response);
	tdi_unlock();
	if (status == TD_OK && call->kind == TDI_FOR_RESPONSES) {
		status = tdi_response_accept(call->model->name, &call->plan.outputs, response);
		if (status != TD_OK) {
			tdi_lock();
			tdi_call_abort(call, status, td_last_error());
			tdi_unlock();
		}
	}
	if (status == TD_OK) {
		*result = response;
	}
	return status;
}

td_status td_poller_watch_call(td_poller *poller, td_call *call, uint64_t tag) {
	tdi_lock();
	tdi_line_await(call);
	td_status status = tdi_watch_start(poller, &call->model->endpoint, &call->changed, tag);
	if (status == TD_OK && is_ready(call)) {
		tdi_event_signal(&call->changed);
	}
	tdi_unlock();
	return status;
}

static td_status reserve(td_model *model, tdi_need need, td_call **result) {
	td_call *call = tdi_call_new(model, TDI_FOR_MEMORY, 0);
	call->need = need;
	call->hungry = true;
	return tdi_call_start(call, result);
}

td_status td_model_reserve(td_model *model, size_t size_bytes, td_call **call) {
	tdi_lock();
	td_status status = reserve(model, (tdi_need){.size = size_bytes}, call);
	tdi_unlock();
	return status;
}

static td_status await_memory(td_model *model, tdi_need need, int64_t until, td_view **view) {
	td_call *call = NULL;
	td_status status = reserve(model, need, &call);
	if (status != TD_OK) {
		return status;
	}
	td_message *response = NULL;
	status = tdi_call_next(call, until, &response);
	if (status == TD_OK) {
		*view = response->entries[0].tensor.view;
		response->entries[0].tensor.view = NULL;
		tdi_message_free(response);
	}
	tdi_call_free(call);
	return status;
}

td_status tdi_model_alloc(td_model *model, tdi_need need, int64_t timeout_ns, td_view **view) {
	td_status status = tdi_model_use(model);
	if (status != TD_OK) {
		return status;
	}
	tdi_buffer *buffer;
	need.heap = model->heap;
	status = tdi_memory_try(&model->endpoint, need, NULL, &buffer);
	if (status == TD_OK) {
		*view = tdi_view_in_place(buffer, buffer->block->offset, need.size, false);
	}
	return status == TD_AGAIN ? await_memory(model, need, tdi_until(timeout_ns), view) : status;
}

td_status td_model_alloc(td_model *model, size_t size_bytes, int64_t timeout_ns, td_view **view) {
	tdi_lock();
	tdi_model_rouse(model);
	td_status status = tdi_model_alloc(model, (tdi_need){.size = size_bytes}, timeout_ns, view);
	tdi_unlock();
	return status;
}

td_status td_response_error(const td_message *response) {
	if (response->code == TD_OK) {
		return TD_OK;
	}
	td_text text = tdi_extensions_error(&response->extensions);
	return tdi_fail(response->code, "%.*s", (int)text.size_bytes, text.data);
}

bool td_response_final(const td_message *response) { return (response->flags & TDI_FINAL) != 0; }

td_timing td_response_timing(const td_message *response) { return tdi_extensions_timing(&response->extensions); }
