// Follows the daemon's list of a model's instances, and keeps a link to each.

#include "model.h"

// The fields of proto/tensorduct_control.proto.
enum { WATCH_MODEL = 1, WATCH_TICKET = 2, EVENT_INSTANCES = 1, EVENT_OTHERS = 2, EVENT_RUNNING_MODELS = 4 };

// Frees a conn that is resting.
static void forget_conn(tdi_conn *conn) {
	tdi_timer_stop(&conn->timer);
	tdi_list_remove(&conn->node);
	free(conn->slots);
	free(conn);
}

static void rest(tdi_conn *conn) {
	conn->state = TDI_RESTING;
	conn->link = NULL;
	conn->is_new = false;
	tdi_timer_stop(&conn->timer);
	tdi_line_nudge(conn->model);
	if (conn->listed) {
		tdi_timer_by(&conn->timer, tdi_pace_next(&conn->pace));
	} else {
		forget_conn(conn);
	}
}

static void abandon_attempt(tdi_conn *conn) {
	tdi_dial_cancel(&conn->dial);
	rest(conn);
}

// The reason is td_last_error.
static void fail_attempt(tdi_conn *conn) {
	td_model *model = conn->model;
	tdi_failure_set(&model->link_failure, TD_UNAVAILABLE, "cannot link to model '%s': %s", model->name,
	                td_last_error());
	rest(conn);
}

void tdi_instance_unlinked(tdi_conn *conn) {
	tdi_plans_clear(conn);
	rest(conn);
}

// Instances that agree share one schema.
static td_status intern_schema(td_model *model, tdi_span message, const tdi_schema **result) {
	tdi_schema *schema;
	td_status status = tdi_schema_decode(message, &schema);
	if (status != TD_OK) {
		return status;
	}
	TDI_EACH (node, &model->schemas) {
		const tdi_schema *known = TDI_OWNER(node, tdi_schema, node);
		if (known->encoded.size == schema->encoded.size &&
		    memcmp(known->encoded.data, schema->encoded.data, known->encoded.size) == 0) {
			tdi_schema_free(schema);
			*result = known;
			return TD_OK;
		}
	}
	tdi_list_append(&model->schemas, &schema->node);
	*result = schema;
	return TD_OK;
}

static void begin_use(tdi_conn *conn) {
	td_model *model = conn->model;
	if (!tdi_instances_linked(model)) {
		model->linked_at = tdi_now();
	}
	conn->state = TDI_USABLE;
	conn->is_new = false;
	conn->slow = true;
	conn->shared = false;
	conn->sent_size = 0;
	conn->slot_count = 0; // since a new link's turn bits are all false
	if (!conn->other || model->schema == NULL) {
		model->schema = conn->schema;
	}
	tdi_failure_clear(&model->link_failure);
	tdi_failure_clear(&model->link_loss);
	if (model->endpoint.nested && tdi_link_has(conn->link, TDI_FEATURE_URGE)) {
		tdi_link_notify(conn->link,
		                (tdi_header){.kind = TDI_URGE}); // calls in the middle of others must not be held back
	}
	tdi_dispatch_review_conns(model);
	tdi_line_enroll_all(model);
}

static void on_dialled(tdi_dial *dial, const tdi_introduction *introduction) {
	tdi_conn *conn = TDI_OWNER(dial, tdi_conn, dial);
	if (introduction == NULL) {
		fail_attempt(conn);
		return;
	}
	conn->link = introduction->link;
	conn->link_id = introduction->link_id;
	conn->pid = introduction->pid;
	if (intern_schema(conn->model, introduction->declaration, &conn->schema) != TD_OK ||
	    tdi_link_start(conn->link, &tdi_conn_handler, conn, conn->link_id, conn->pid) != TD_OK) {
		tdi_link_discard(conn->link);
		fail_attempt(conn);
	} else {
		begin_use(conn);
	}
}

static void on_rested(tdi_timer *timer) {
	tdi_conn *conn = TDI_OWNER(timer, tdi_conn, timer);
	conn->state = TDI_DIALLING;
	tdi_dial_start(&conn->dial, conn->model->features);
}

static void list_instance(td_model *model, uint64_t instance, bool other) {
	tdi_list *before = model->conns.next;
	while (before != &model->conns && TDI_OWNER(before, tdi_conn, node)->instance < instance) {
		before = before->next;
	}
	tdi_conn *known = before == &model->conns ? NULL : TDI_OWNER(before, tdi_conn, node);
	if (known != NULL && known->instance == instance) {
		known->listed = true;
		known->other = other;
		return;
	}
	tdi_conn *conn = tdi_alloc(sizeof *conn);
	*conn = (tdi_conn){
		.model = model,
		.instance = instance,
		.listed = true,
		.other = other,
		.is_new = true,
		.timer.fire = on_rested,
	};
	tdi_dial_init(&conn->dial, &model->session, instance, on_dialled);
	tdi_plans_init(conn);
	tdi_list_insert(before, &conn->node);
	tdi_timer_by(&conn->timer, tdi_pace_next(&conn->pace));
}

static void list_instances(td_model *model, tdi_span event, uint32_t field) {
	uint64_t instances[TDI_MAX_LINKS];
	size_t count = tdi_proto_numbers(event, field, instances, TDI_MAX_LINKS);
	for (size_t i = 0; i < TDI_MIN(count, TDI_MAX_LINKS); i++) {
		list_instance(model, instances[i], field == EVENT_OTHERS);
	}
}

// An instance that drops off the list keeps its link: the daemon may only have restarted.
static void take_list(td_model *model, tdi_span event) {
	TDI_EACH (node, &model->conns) {
		TDI_OWNER(node, tdi_conn, node)->listed = false;
	}
	list_instances(model, event, EVENT_INSTANCES);
	list_instances(model, event, EVENT_OTHERS);
	TDI_EACH (node, &model->conns) {
		tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (!conn->listed && !tdi_is_linked(conn)) {
			abandon_attempt(conn);
		} else if (conn->listed) {
			tdi_plans_resume(conn);
		}
	}
	tdi_dispatch_review_conns(model);
}

static void on_list(tdi_rpc *rpc, tdi_span event) {
	td_model *model = TDI_OWNER(rpc, td_model, watch);
	model->has_list = true;
	tdi_span running = tdi_proto_find(event, EVENT_RUNNING_MODELS).bytes;
	size_t size = running.size < sizeof model->running_models ? running.size : 0;
	tdi_copy(model->running_models, running.data, size);
	model->running_models[size] = 0;
	take_list(model, event);
	tdi_endpoint_look(&model->endpoint); // for the end of a link whose stub has left
}

static void on_watch_failed(tdi_rpc *rpc, td_status code) {
	(void)code;
	tdi_session_restart(&TDI_OWNER(rpc, td_model, watch)->session, TD_UNAVAILABLE);
}

static void on_up(tdi_session *session, tdi_span ticket) {
	td_model *model = TDI_OWNER(session, td_model, session);
	tdi_bytes request = {0};
	tdi_proto_put_string(&request, WATCH_MODEL, model->name);
	tdi_proto_put_bytes(&request, WATCH_TICKET, ticket);
	tdi_rpc_start(session, &model->watch, "Watch", &request);
}

static void on_down(tdi_session *session) {
	td_model *model = TDI_OWNER(session, td_model, session);
	model->has_list = false;
	take_list(model, (tdi_span){0});
}

void tdi_instances_start(td_model *model) {
	model->watch = (tdi_rpc){.message = on_list, .failed = on_watch_failed};
	model->session = (tdi_session){.endpoint = &model->endpoint, .up = on_up, .down = on_down};
	tdi_session_start(&model->session);
}

void tdi_instances_stop(td_model *model) {
	tdi_session_stop(&model->session);
	on_down(&model->session);
}

bool tdi_instances_linked(const td_model *model) {
	TDI_EACH (node, &model->conns) {
		if (tdi_takes_calls(TDI_OWNER(node, tdi_conn, node))) {
			return true;
		}
	}
	return false;
}

bool tdi_instances_opening(const td_model *model) {
	TDI_EACH (node, &model->conns) {
		if (TDI_OWNER(node, tdi_conn, node)->is_new) {
			return true;
		}
	}
	return false;
}

bool tdi_instances_saturated(const td_model *model) {
	TDI_EACH (node, &model->conns) {
		const tdi_conn *conn = TDI_OWNER(node, tdi_conn, node);
		if (tdi_takes_calls(conn) && conn->in_flight < TDI_MAX_CALLS) {
			return false;
		}
	}
	return tdi_instances_linked(model);
}

static bool has_own_instance(const td_model *model) {
	TDI_EACH (node, &model->conns) {
		if (!TDI_OWNER(node, tdi_conn, node)->other) {
			return true;
		}
	}
	return false;
}

td_status tdi_instances_obstacle(const td_model *model) {
	if (tdi_instances_saturated(model)) {
		return tdi_fail(TD_UNAVAILABLE, "every instance of model '%s' has %d calls in flight", model->name,
		                TDI_MAX_CALLS);
	}
	if (model->sharing && tdi_best_conn(model) == NULL) {
		return tdi_fail(TD_UNAVAILABLE, "no instance of model '%s' has room", model->name);
	}
	if (model->session.obstacle.code != TD_OK) {
		return tdi_fail(TD_UNAVAILABLE, "%s", model->session.obstacle.text);
	}
	if (!model->has_list) {
		return tdi_fail(TD_UNAVAILABLE, "the daemon has not answered about model '%s'", model->name);
	}
	if (!has_own_instance(model)) {
		// A death says more than the failure to link again.
		const tdi_failure *failure = model->link_loss.code != TD_OK ? &model->link_loss : &model->link_failure;
		const char *why = failure->code == TD_OK ? model->running_models : failure->text;
		return tdi_fail(TD_UNAVAILABLE, "model '%s' has no running instance%s%s", model->name, *why == 0 ? "" : "; ",
		                why);
	}
	if (model->link_failure.code != TD_OK) {
		return tdi_fail(TD_UNAVAILABLE, "%s", model->link_failure.text);
	}
	if (model->link_loss.code != TD_OK) {
		return tdi_fail(TD_UNAVAILABLE, "%s", model->link_loss.text);
	}
	return tdi_fail(TD_UNAVAILABLE, "no instance of model '%s' has answered", model->name);
}
