// A handle's life.

#include "model.h"

// The longest time to fill a request for which the stub is told ahead. A longer time is too uncertain to hit.
#define LONGEST_FORETOLD (20 * TDI_MILLISECOND)

static void shut(td_model *model, tdi_model_state state, const char *why) {
	if (model->state == TDI_MODEL_OPEN) {
		model->state = state;
		TDI_EACH (node, &model->line) {
			tdi_call_end(TDI_OWNER(node, td_call, node), TD_FAILED_PRECONDITION, why);
		}
		tdi_dispatch_publish(model);
		tdi_instances_stop(model);
		tdi_heap_close(model->heap);
		model->heap = NULL;
		tdi_endpoint_close(&model->endpoint, TD_FAILED_PRECONDITION, why);
		tdi_sequences_forget_losses(model);
		tdi_chore_cancel(&model->advance);
		tdi_timer_stop(&model->review);
		tdi_timer_stop(&model->merge);
		tdi_failure_clear(&model->link_failure);
		tdi_failure_clear(&model->link_loss);
	}
	model->state = state;
}

static void on_room(tdi_endpoint *endpoint) { tdi_line_nudge(TDI_OWNER(endpoint, td_model, endpoint)); }

static void on_fork(tdi_endpoint *endpoint) {
	shut(TDI_OWNER(endpoint, td_model, endpoint), TDI_MODEL_DORMANT,
	     "the call was made before this process was forked");
}

static const tdi_role backend = {.name = "backend", .room = on_room, .forked = on_fork};

static tdi_phrase closed_phrase(const td_model *model) {
	tdi_phrase phrase = {""};
	tdi_phrase_add(&phrase, "the handle on model '%s' is closed", model->name);
	return phrase;
}

static td_status open_dormant(td_model *model) {
	td_status status = tdi_endpoint_open(&model->endpoint);
	if (status == TD_OK) {
		model->state = TDI_MODEL_OPEN;
		model->heap = tdi_heap_new(model->endpoint.budget, model->endpoint.counters);
		tdi_instances_start(model);
	}
	return status;
}

td_status tdi_model_use(td_model *model) {
	if (model->state == TDI_MODEL_OPEN) {
		return TD_OK;
	}
	return model->state == TDI_MODEL_DORMANT ? open_dormant(model)
	                                         : tdi_fail(TD_FAILED_PRECONDITION, "%s", closed_phrase(model).text);
}

void tdi_model_release(td_model *model) {
	model->references--;
	if (model->references > 0) {
		return;
	}
	TDI_EACH (node, &model->schemas) {
		tdi_schema_free(TDI_OWNER(node, tdi_schema, node));
	}
	tdi_endpoint_destroy(&model->endpoint);
	free(model->name);
	free(model);
}

td_status td_model_new(const char *name, const td_options *options, td_model **result) {
	td_options chosen = options != NULL ? *options : td_default_options();
	td_status status = tdi_check_name("model", name);
	if (status != TD_OK) {
		return status;
	}
	td_model *model = tdi_alloc(sizeof *model);
	*model = (td_model){
		.references = 1,
		.name = tdi_duplicate_string(name),
		.features =
			TDI_COMMON_FEATURES | TDI_FEATURE_EXPECT | (chosen.error_responses ? TDI_FEATURE_ERROR_RESPONSES : 0),
	};
	tdi_list_init(&model->conns);
	tdi_list_init(&model->schemas);
	tdi_line_init(model);
	status = tdi_endpoint_init(&model->endpoint, &backend, &chosen);
	tdi_lock();
	if (status == TD_OK) {
		status = tdi_model_use(model);
	}
	if (status == TD_OK) {
		*result = model;
	} else {
		tdi_model_release(model);
	}
	tdi_unlock();
	return status;
}

td_status td_model_await_link(td_model *model, int64_t limit_ns, td_call **call) {
	tdi_lock();
	td_status status = tdi_call_start(tdi_call_new(model, TDI_FOR_LINK, limit_ns), call);
	tdi_unlock();
	return status;
}

td_status td_model_open(const char *name, const td_options *options, td_model **result) {
	td_model *model = NULL;
	td_call *linking = NULL;
	td_status status = td_model_new(name, options, &model);
	if (status == TD_OK) {
		status = td_model_await_link(model, 0, &linking);
	}
	while (status == TD_OK || status == TD_INTERRUPTED) {
		td_message *none;
		status = td_call_next(linking, TD_FOREVER, &none);
	}
	td_call_free(linking);
	if (status != TD_END) {
		td_model_free(model);
		return status;
	}
	*result = model;
	return TD_OK;
}

const td_declaration *td_model_declaration(td_model *model) {
	tdi_lock();
	const tdi_schema *schema = model->schema;
	tdi_unlock();
	return schema == NULL ? NULL : &schema->declaration;
}

bool td_model_linked(td_model *model) {
	tdi_lock();
	bool linked = tdi_instances_linked(model);
	tdi_unlock();
	return linked;
}

bool td_model_copies_kept_inputs(td_model *model) {
	tdi_lock();
	bool all_copy = tdi_instances_linked(model);
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		all_copy = all_copy && (!tdi_takes_calls(conn) || tdi_link_has(conn->link, TDI_FEATURE_COPIES_KEPT_INPUTS));
	}
	tdi_unlock();
	return all_copy;
}

int64_t tdi_forecast_usual(const tdi_forecast *forecast) {
	int64_t sorted[TDI_COUNT(forecast->latest)];
	size_t count = TDI_MIN(forecast->count, TDI_COUNT(sorted));
	for (size_t i = 0; i < count; i++) {
		size_t at = i;
		for (; at > 0 && sorted[at - 1] > forecast->latest[i]; at--) {
			sorted[at] = sorted[at - 1];
		}
		sorted[at] = forecast->latest[i];
	}
	return count == 0 ? -1 : sorted[(count - 1) / 2];
}

// When calls come with pauses, both ends sleep, and two wake-ups would be most of a call's cost. So the
// instance that a request is likely to go to is told when to expect the call, if it is idle and asleep.
void tdi_model_rouse(td_model *model) {
	if (model->sharing && model->schema->scheduling.sequences && model->conns.next != model->conns.previous) {
		return; // the instance follows from the sequence
	}
	tdi_conn *conn = model->endpoint.spin_ns > 0 ? tdi_best_conn(model) : NULL;
	if (conn == NULL || conn->in_flight > 0 || !tdi_link_has(conn->link, TDI_FEATURE_EXPECT) ||
	    !tdi_link_peer_asleep(conn->link)) {
		return;
	}
	int64_t now = tdi_now();
	if (model->begun_at != 0 && now - model->begun_at <= LONGEST_FORETOLD) {
		return; // it has been told of this request
	}
	model->begun_at = now;
	int64_t usual = tdi_forecast_usual(&model->fill_time);
	if (usual >= 0 && usual <= LONGEST_FORETOLD) {
		tdi_link_notify(conn->link, (tdi_header){.kind = TDI_EXPECT, .arg = (uint32_t)usual});
	}
}

void td_model_rouse(td_model *model) {
	tdi_lock();
	tdi_model_rouse(model);
	tdi_unlock();
}

void tdi_model_disown(td_message *message) { tdi_model_release(message->owner); }

td_message *tdi_response_new(td_model *model) {
	static const tdi_message_class response = {.disown = tdi_model_disown};
	model->references++;
	return tdi_message_new(&response, model);
}

void td_model_close(td_model *model) {
	tdi_lock();
	shut(model, TDI_MODEL_CLOSED, closed_phrase(model).text);
	tdi_unlock();
}

void td_model_free(td_model *model) {
	if (model != NULL) {
		tdi_lock();
		shut(model, TDI_MODEL_CLOSED, closed_phrase(model).text);
		tdi_model_release(model);
		tdi_unlock();
	}
}
