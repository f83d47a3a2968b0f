// The calls that a handle holds until they can go ahead, and the times at which calls give up.

#include "model.h"
#include "tensor.h"

// However short the wait limit, an attempt that is under way gets this long.
#define LEAST_ATTEMPT (2 * TDI_SECOND)

// After this many calls in line have found no room, those behind them do not try.
enum { MAX_STARVED = 8 };

td_status tdi_line_resolve(td_call *call, const tdi_schema *schema) {
	if (call->schema == schema) {
		return TD_OK;
	}
	call->schema = NULL;
	call->plan.inputs = (tdi_set){0};
	td_message *request = call->request;
	for (size_t i = 0; i < request->count; i++) {
		tdi_entry *entry = &request->entries[i];
		td_status status = tdi_side_find_new(&schema->inputs, &call->plan.inputs, entry->tensor.name, i, &entry->index);
		if (status != TD_OK) {
			return status;
		}
		tdi_set_add(&call->plan.inputs, entry->index);
	}
	td_status status = tdi_plan_complete(schema, call->options.outputs, call->options.output_count, &call->plan);
	if (status != TD_OK) {
		return status;
	}
	if (call->options.single && schema->declaration.decoupled) {
		return tdi_fail(TD_FAILED_PRECONDITION, "model '%s' is decoupled: read its responses as a stream",
		                schema->declaration.name);
	}
	for (size_t i = 0; i < request->count; i++) {
		const tdi_entry *entry = &request->entries[i];
		status = tdi_spec_check(&schema->inputs.specs[entry->index], &entry->tensor);
		if (status != TD_OK) {
			return tdi_blame(status, entry->tensor.name);
		}
	}
	call->schema = schema;
	return TD_OK;
}

static size_t unplaced_bytes(const td_message *request, size_t first) {
	size_t total = 0;
	for (size_t i = first; i < request->count; i++) {
		if (request->entries[i].storage == TDI_UNPLACED) {
			total += tdi_round_up(request->entries[i].tensor.size_bytes, tdi_page_bytes());
		}
	}
	return total;
}

// Copies the inputs that had no room when they were added. The lock is kept, since the call is in line.
static td_status place_inputs(td_call *call) {
	td_model *model = call->model;
	td_message *request = call->request;
	tdi_message_tighten(request);
	for (size_t i = 0; i < request->count; i++) {
		tdi_entry *entry = &request->entries[i];
		if (entry->storage != TDI_UNPLACED) {
			continue;
		}
		td_tensor source = entry->tensor;
		tdi_need need = {model->heap, source.size_bytes, tdi_message_fresh_bytes(request),
		                 unplaced_bytes(request, i + 1), entry->overdraws};
		tdi_buffer *buffer;
		td_status status = tdi_memory_try(&model->endpoint, need, &call->claim, &buffer);
		if (status != TD_OK) {
			call->starved_input = source.name;
			return status == TD_AGAIN ? status : tdi_blame(status, source.name);
		}
		tdi_entry_give_buffer(entry, buffer);
		tdi_block_tighten(buffer->block);
		tdi_tensor_gather(&source, entry->tensor.data);
		tdi_heap_count_copy(model->heap, source.size_bytes);
	}
	tdi_claim_end(&model->endpoint, &call->claim);
	return TD_OK;
}

// Returns TD_END if another instance should be tried.
static td_status try_conn(td_call *call, tdi_conn *conn) {
	td_status status = tdi_line_resolve(call, conn->schema);
	if (status != TD_OK) {
		return status;
	}
	uint32_t plan_id;
	tdi_plan_state plan = tdi_plans_find(conn, &call->plan, &plan_id);
	if (plan != TDI_PLAN_READY) {
		return plan == TDI_PLAN_OVERDUE ? TD_END : TD_AGAIN; // a busier instance that has the plan beats waiting
	}
	status = call->hungry ? place_inputs(call) : TD_OK;
	if (status == TD_OK) {
		status = tdi_conn_send(conn, call, plan_id);
	}
	if (status == TD_END) {
		tdi_conn_retire(conn);
	}
	return status;
}

static td_status try_to_send(td_call *call) {
	td_model *model = call->model;
	td_status status = TD_END;
	bool any_passed_over = false;
	while (status == TD_END) {
		tdi_conn *conn = tdi_least_busy(model);
		status = conn == NULL ? TD_AGAIN : try_conn(call, conn);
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

// Every instance gets a moment to link, so that the first call has a choice.
static td_status try_link(td_call *call) {
	td_model *model = call->model;
	if (!tdi_instances_linked(model) || (tdi_instances_opening(model) && tdi_now() - model->linked_at < TDI_PATIENCE)) {
		return TD_AGAIN;
	}
	tdi_call_end(call, TD_OK, NULL);
	return TD_OK;
}

static td_status try_memory(td_call *call) {
	tdi_buffer *buffer;
	td_status status = tdi_memory_try(&call->model->endpoint, call->need, &call->claim, &buffer);
	if (status != TD_OK) {
		return status;
	}
	td_message *response = tdi_response_new(call->model);
	int64_t size = (int64_t)call->need.size;
	td_tensor memory = {
		.name = "memory", .datatype = TD_UINT8, .rank = 1, .shape = &size, .size_bytes = call->need.size};
	td_tensor *tensor = &tdi_message_describe(response, &memory, TD_MAY_CHANGE)->tensor;
	tensor->view = tdi_view_in_place(buffer, buffer->block->offset, call->need.size, false);
	tensor->data = tensor->view->data;
	tdi_list_append(&call->responses, &response->node);
	tdi_call_end(call, TD_OK, NULL);
	return TD_OK;
}

static td_status try_call(td_call *call) {
	td_model *model = call->model;
	if (call->kind == TDI_FOR_MEMORY) {
		return try_memory(call);
	}
	td_status status = call->kind == TDI_FOR_LINK ? try_link(call) : try_to_send(call);
	if (status == TD_AGAIN && tdi_session_refused(&model->session) && !tdi_instances_linked(model)) {
		return tdi_failure_raise(&model->session.obstacle);
	}
	return status;
}

static bool is_starved(const td_call *call) { return tdi_listed(&call->claim.node); }

static void count_in_line(td_call *call, size_t delta) {
	td_model *model = call->model;
	model->ordered_in_line += call->options.in_order ? delta : 0;
	model->hungry_in_line += call->hungry ? delta : 0;
	model->others_in_line += call->kind != TDI_FOR_RESPONSES ? delta : 0;
}

static void review_soon(td_model *model) {
	tdi_timer_by(&model->review, tdi_now() + (model->hungry_in_line > 0 ? TDI_RECHECK : TDI_PATIENCE));
}

td_status tdi_line_start(td_call *call) {
	td_model *model = call->model;
	if (call->hungry) {
		tdi_endpoints_poll();
	}
	td_status status = call->options.in_order && model->ordered_in_line > 0 ? TD_AGAIN : try_call(call);
	if (status == TD_AGAIN) {
		call->state = TDI_IN_LINE;
		tdi_list_append(&model->line, &call->node);
		count_in_line(call, 1);
		review_soon(model);
		tdi_endpoint_attend(&model->endpoint);
	}
	tdi_timer_by(&model->review, call->deadline);
	return status == TD_AGAIN ? TD_OK : status;
}

void tdi_line_leave(td_call *call) {
	td_model *model = call->model;
	tdi_claim_end(&model->endpoint, &call->claim);
	if (call->state == TDI_IN_LINE) {
		tdi_list_remove(&call->node);
		count_in_line(call, (size_t)-1);
		tdi_line_nudge(model); // it may have been in the way
	}
}

void tdi_line_await(td_call *call) {
	if (call->state == TDI_IN_LINE && call->awaited_since == 0) {
		call->awaited_since = tdi_now();
	}
}

// What one pass along the line has found so far.
typedef struct pass {
	bool instance_free;
	bool order_blocked;
	bool anyone_left_behind;
	int starved;
} pass;

static bool is_worth_trying(const td_call *call, const pass *so_far) {
	if (call->kind == TDI_FOR_RESPONSES &&
	    (!so_far->instance_free || (call->options.in_order && so_far->order_blocked))) {
		return tdi_session_refused(&call->model->session) && !so_far->instance_free;
	}
	bool holds_memory = call->need.holding > 0 || (call->request != NULL && tdi_message_fresh_bytes(call->request) > 0);
	return !call->hungry || so_far->starved < MAX_STARVED || holds_memory;
}

static void advance(td_model *model) {
	pass so_far = {.instance_free = tdi_least_busy(model) != NULL};
	TDI_EACH (node, &model->line) {
		td_call *call = TDI_OWNER(node, td_call, node);
		if (!so_far.instance_free && model->others_in_line == 0 && !tdi_session_refused(&model->session)) {
			break;
		}
		td_status status = is_worth_trying(call, &so_far) ? try_call(call) : TD_AGAIN;
		if (status == TD_AGAIN) {
			so_far.anyone_left_behind = true;
			so_far.order_blocked = so_far.order_blocked || call->options.in_order;
			so_far.starved += is_starved(call);
			continue;
		}
		if (status != TD_OK) {
			tdi_call_end(call, status, td_last_error());
		} else if (!so_far.anyone_left_behind) {
			model->line_moved_at = tdi_now(); // so a long line that moves fails nobody
		}
		so_far.instance_free = tdi_least_busy(model) != NULL;
	}
	tdi_chore_cancel(&model->advance); // which the calls that have just left have asked for
}

static void on_advance(tdi_chore *chore) { advance(TDI_OWNER(chore, td_model, advance)); }

// Says what a call in line is waiting for. One that has not had its turn waits for what the first does.
static td_status obstacle_of(const td_call *call) {
	const td_model *model = call->model;
	if (!is_starved(call) && call->kind != TDI_FOR_LINK) {
		call = TDI_OWNER(model->line.next, td_call, node);
	}
	if (!is_starved(call)) {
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
	if (under_way && !is_starved(call) && call->kind != TDI_FOR_MEMORY) {
		limit = TDI_MAX(limit, LEAST_ATTEMPT);
	}
	return tdi_after(TDI_MAX(call->awaited_since, model->line_moved_at), limit);
}

static void expire_line(td_model *model, int64_t now) {
	if (tdi_instances_saturated(model)) {
		model->line_moved_at = now; // the model is there, only busy
	}
	bool under_way = attempt_is_under_way(model);
	TDI_EACH (node, &model->line) {
		td_call *call = TDI_OWNER(node, td_call, node);
		if (now >= call->deadline) {
			obstacle_of(call);
			tdi_fail(TD_DEADLINE_EXCEEDED, "the call timed out: %s", td_last_error());
			tdi_call_end(call, TD_DEADLINE_EXCEEDED, td_last_error());
		} else if (now > patience_end(call, under_way)) {
			td_status code = obstacle_of(call);
			tdi_fail(code, "gave up after %g s: %s", (double)model->endpoint.wait_limit_ns / TDI_SECOND,
			         td_last_error());
			tdi_call_end(call, code, td_last_error());
		} else {
			tdi_timer_by(&model->review, call->deadline);
		}
	}
}

static void expire_in_flight(td_model *model, int64_t now) {
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		for (size_t i = 0; i < conn->slot_count; i++) {
			td_call *call = conn->slots[i].call;
			if (call != NULL && now >= call->deadline) {
				tdi_call_abort(call, TD_DEADLINE_EXCEEDED, "the call timed out");
			} else if (call != NULL) {
				tdi_timer_by(&model->review, call->deadline);
			}
		}
	}
}

static void on_review(tdi_timer *timer) {
	td_model *model = TDI_OWNER(timer, td_model, review);
	tdi_endpoints_poll();
	advance(model);
	int64_t now = tdi_now();
	expire_line(model, now);
	expire_in_flight(model, now);
	if (!tdi_list_empty(&model->line)) {
		review_soon(model);
	}
}

void tdi_line_init(td_model *model) {
	tdi_list_init(&model->line);
	model->advance.run = on_advance;
	model->review.fire = on_review;
}
