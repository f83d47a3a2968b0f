// The calls that a handle holds until they can go ahead.

#include "model.h"
#include "tensor.h"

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

// Does nothing for a call that is not in line.
static void count_in_line(td_call *call, size_t delta) {
	td_model *model = call->model;
	if (call->state != TDI_IN_LINE) {
		return;
	}
	bool to_model = call->kind == TDI_FOR_RESPONSES;
	model->calls_in_line += to_model ? delta : 0;
	model->ready_in_line += to_model && !call->hungry ? delta : 0;
	model->ordered_in_line += call->options.in_order ? delta : 0;
	model->needy_in_line += !to_model || call->hungry ? delta : 0;
	model->hungry_in_line += call->hungry ? delta : 0;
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
		free(entry->own_memory);
		entry->own_memory = NULL;
	}
	tdi_claim_end(&model->endpoint, &call->claim);
	count_in_line(call, (size_t)-1);
	call->hungry = false;
	count_in_line(call, 1);
	return TD_OK;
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

// A call of a sequence is first routed, which may leave it seeking an instance.
static td_status try_to_send(td_call *call, bool instance_free) {
	if (!tdi_seeks_instance(call)) {
		td_status status = tdi_sequence_route(call);
		if (status != TD_AGAIN || !tdi_seeks_instance(call)) {
			return status;
		}
		tdi_patience_watch(call);
	}
	return instance_free ? tdi_dispatch(call) : TD_AGAIN;
}

static td_status try_call(td_call *call, bool instance_free) {
	td_model *model = call->model;
	if (call->kind == TDI_FOR_MEMORY) {
		return try_memory(call);
	}
	td_status status = call->hungry ? place_inputs(call) : TD_OK;
	if (status == TD_OK) {
		status = call->kind == TDI_FOR_LINK ? try_link(call) : try_to_send(call, instance_free);
	}
	if (status == TD_AGAIN && tdi_session_refused(&model->session) && !tdi_instances_linked(model)) {
		return tdi_failure_raise(&model->session.obstacle);
	}
	return status;
}

static void review_soon(td_model *model) {
	tdi_timer_by(&model->review, tdi_now() + (model->hungry_in_line > 0 ? TDI_RECHECK : TDI_PATIENCE));
}

static bool goes_before(const td_call *call, const td_call *other) {
	if (call->rank.level != other->rank.level) {
		return call->rank.level < other->rank.level;
	}
	return call->delayed != other->delayed ? other->delayed : call->order < other->order;
}

// The search is quick for a new call, and for one that has come back and so is among the oldest.
static tdi_list *place_of(const td_call *call) {
	tdi_list *line = &call->model->line;
	bool is_last = tdi_list_empty(line) || !goes_before(call, TDI_OWNER(line->previous, td_call, node));
	tdi_list *before = is_last ? line : line->next;
	while (before != line && !goes_before(call, TDI_OWNER(before, td_call, node))) {
		before = before->next;
	}
	return before;
}

void tdi_line_join(td_call *call) {
	td_model *model = call->model;
	if (call->made_at == 0) {
		call->made_at = tdi_now();
	}
	call->state = TDI_IN_LINE;
	tdi_list_insert(place_of(call), &call->node);
	count_in_line(call, 1);
	review_soon(model);
	tdi_patience_watch(call);
	tdi_endpoint_attend(&model->endpoint);
	tdi_line_nudge(model);
}

// Counts the calls at a level that wait in line, or in an instance for a fuller batch, up to a limit.
static size_t count_at_level(const td_model *model, uint64_t level, size_t limit) {
	size_t count = 0;
	for (const tdi_list *node = model->line.next; node != &model->line && count < limit; node = node->next) {
		const td_call *call = TDI_OWNER(node, td_call, node);
		count += call->kind == TDI_FOR_RESPONSES && call->enrolled && call->rank.level == level;
	}
	TDI_EACH (node, &model->conns) {
		const tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		bool gathering = tdi_takes_calls(conn) && tdi_load(&tdi_link_peer_counters(conn->link)[TDI_GATHERING]) != 0;
		for (size_t i = 0; gathering && i < conn->slot_count; i++) {
			const tdi_slot *slot = &conn->slots[i];
			count += slot->call != NULL && slot->call->rank.level == level &&
			         tdi_link_peer_turn(conn->link, i) != slot->turn;
		}
	}
	return count;
}

// Applies the model's scheduling to a call that is not in line. A lone instance counts its own queue.
static td_status enroll(td_call *call) {
	td_model *model = call->model;
	const tdi_scheduling *scheduling = &model->schema->scheduling;
	call->enrolled = true;
	if (scheduling->levels > 0 || scheduling->policy_count > 0) {
		call->rank = tdi_rank_of(scheduling, call->request);
	}
	if (scheduling->sequences) {
		tdi_step step;
		td_status status = tdi_step_parse(model->name, scheduling->iterative, call->request, &step);
		if (status != TD_OK) {
			return status;
		}
		call->rank.level = 0; // or else a call could overtake another of its sequence
		call->rank.delay = false;
		call->opens = step.start;
		if (tdi_names_sequence(step.id)) {
			tdi_sequence_join(call, step.id);
		}
	}
	size_t limit = model->sharing && call->sequence == NULL ? call->rank.max_calls : 0;
	if (limit > 0 && count_at_level(model, call->rank.level, limit) >= limit) {
		return tdi_queue_is_full(limit);
	}
	if (scheduling->preserve_ordering) {
		tdi_list_append(&model->unfinished, &call->turn);
	}
	return TD_OK;
}

void tdi_line_enroll_all(td_model *model) {
	TDI_EACH (node, &model->line) {
		td_call *call = TDI_OWNER(node, td_call, node);
		if (call->kind != TDI_FOR_RESPONSES || call->enrolled) {
			continue;
		}
		tdi_line_leave(call);
		td_status status = enroll(call);
		if (status == TD_OK) {
			tdi_line_join(call);
		} else {
			tdi_call_end(call, status, td_last_error());
		}
	}
}

// Reports whether a new call would overtake none that it must not.
static bool may_skip_line(const td_call *call) {
	const td_model *model = call->model;
	return call->kind != TDI_FOR_RESPONSES || (model->ready_in_line == 0 && call->sequence == NULL &&
	                                           !(call->options.in_order && model->ordered_in_line > 0));
}

td_status tdi_line_start(td_call *call) {
	td_model *model = call->model;
	if (call->hungry) {
		tdi_endpoints_poll();
	}
	call->order = ++model->calls_made;
	td_status status = call->kind == TDI_FOR_RESPONSES && model->schema != NULL ? enroll(call) : TD_OK;
	if (status != TD_OK) {
		return status;
	}
	if (model->sharing) {
		call->made_at = tdi_now();
	}
	status = may_skip_line(call) ? try_call(call, true) : TD_AGAIN;
	if (status == TD_AGAIN) {
		tdi_line_join(call);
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
		call->state = TDI_NEW;
		tdi_chore_request(&model->advance); // it may have been in the way, and it was published
	}
}

void tdi_line_await(td_call *call) {
	if (call->awaited_since == 0 && call->state == TDI_IN_LINE) {
		call->awaited_since = tdi_now();
	}
	call->awaited = true;
}

td_call *tdi_line_first(const td_model *model) {
	bool order_blocked = false;
	for (tdi_list *node = model->line.next; model->ready_in_line > 0 && node != &model->line; node = node->next) {
		td_call *call = TDI_OWNER(node, td_call, node);
		bool could_go = call->kind == TDI_FOR_RESPONSES && !call->hungry && tdi_seeks_instance(call);
		if (could_go && !(call->options.in_order && order_blocked)) {
			return call;
		}
		order_blocked = order_blocked || (call->options.in_order && call->sequence == NULL);
	}
	return NULL;
}

// What one pass along the line has found so far.
typedef struct pass {
	uint64_t number;
	bool instance_free;
	bool order_blocked;
	bool anyone_left_behind;
	int starved;
} pass;

// A call of a sequence keeps the order of its own sequence alone, since others may be waiting for its seat.
static bool is_blocked(const td_call *call, const pass *so_far) {
	if (call->sequence != NULL) {
		return call->sequence->blocked_in == so_far->number;
	}
	return call->options.in_order && so_far->order_blocked;
}

static bool is_worth_trying(const td_call *call, const pass *so_far) {
	if (is_blocked(call, so_far)) {
		return false;
	}
	if (!call->hungry) {
		return true;
	}
	bool holds_memory = call->need.holding > 0 || (call->request != NULL && tdi_message_fresh_bytes(call->request) > 0);
	return so_far->starved < MAX_STARVED || holds_memory;
}

static void leave_behind(td_call *call, pass *so_far) {
	so_far->anyone_left_behind = true;
	so_far->starved += tdi_is_starved(call);
	if (call->sequence != NULL) {
		call->sequence->blocked_in = so_far->number;
	} else if (call->options.in_order) {
		so_far->order_blocked = true;
	}
}

static bool has_free_instance(const td_model *model) {
	return model->last_resort != NULL || tdi_best_conn(model) != NULL;
}

static void advance(td_model *model) {
	pass so_far = {.number = ++model->passes, .instance_free = has_free_instance(model)};
	TDI_EACH (node, &model->line) {
		td_call *call = TDI_OWNER(node, td_call, node);
		bool only_instances_matter = model->needy_in_line == 0 && tdi_list_empty(&model->sequences);
		if (!so_far.instance_free && only_instances_matter && !tdi_session_refused(&model->session)) {
			break;
		}
		td_status status = TD_AGAIN;
		if (call->doom.code != TD_OK) {
			status = tdi_failure_raise(&call->doom);
		} else if (is_worth_trying(call, &so_far)) {
			status = try_call(call, so_far.instance_free);
		}
		if (status == TD_AGAIN) {
			leave_behind(call, &so_far);
			continue;
		}
		if (status != TD_OK) {
			tdi_call_end(call, status, td_last_error());
		} else if (!so_far.anyone_left_behind) {
			model->line_moved_at = tdi_now(); // so a long line that moves fails nobody
		}
		so_far.instance_free = has_free_instance(model);
	}
	tdi_chore_cancel(&model->advance); // which the calls that have just left have asked for
	tdi_dispatch_publish(model);
	if (model->last_resort != NULL) {
		tdi_conn_close_if_done(model->last_resort);
	}
}

static void on_advance(tdi_chore *chore) { advance(TDI_OWNER(chore, td_model, advance)); }

static void on_review(tdi_timer *timer) {
	td_model *model = TDI_OWNER(timer, td_model, review);
	tdi_endpoints_poll();
	advance(model);
	tdi_patience_review(model);
	if (!tdi_list_empty(&model->line)) {
		review_soon(model);
	}
}

void tdi_line_init(td_model *model) {
	tdi_list_init(&model->line);
	tdi_list_init(&model->unfinished);
	tdi_list_init(&model->sequences);
	tdi_list_init(&model->losses);
	model->advance.run = on_advance;
	model->review.fire = on_review;
	model->merge.fire = tdi_dispatch_merge_batches;
}
