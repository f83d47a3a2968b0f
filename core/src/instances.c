// Follows the daemon's list of a model's instances, and keeps a link to each.

#include <sys/socket.h>

#include "model.h"

// For one attempt to link to an instance, which may be stopped.
#define OPEN_LIMIT (10 * TDI_SECOND)

// The fields of proto/tensorduct_control.proto.
enum { WATCH_MODEL = 1, WATCH_TICKET = 2, EVENT_INSTANCES = 1, EVENT_OTHERS = 2, EVENT_RUNNING_MODELS = 4 };
enum { OPEN_INSTANCE = 1, OPEN_TICKET = 2, OPENED_LINK = 1, OPENED_MODEL = 2, OPENED_PID = 3 };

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
	tdi_exchange_cancel(&conn->exchange);
	tdi_rpc_cancel(&conn->model->session, &conn->rpc);
	if (conn->link != NULL) {
		tdi_link_discard(conn->link);
	}
	rest(conn);
}

// The reason is td_last_error.
static void fail_attempt(tdi_conn *conn) {
	td_model *model = conn->model;
	tdi_failure_set(&model->link_failure, TD_UNAVAILABLE, "cannot link to model '%s': %s", model->name,
	                td_last_error());
	abandon_attempt(conn);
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
	tdi_timer_stop(&conn->timer);
	if (!conn->other || model->schema == NULL) {
		model->schema = conn->schema;
	}
	tdi_failure_clear(&model->link_failure);
	if (model->endpoint.nested && tdi_link_has(conn->link, TDI_FEATURE_URGE)) {
		tdi_link_notify(conn->link,
		                (tdi_header){.kind = TDI_URGE}); // calls in the middle of others must not be held back
	}
	tdi_dispatch_review_conns(model);
	tdi_line_enroll_all(model);
}

static void on_introduced(tdi_rpc *rpc, tdi_span answer) {
	tdi_conn *conn = TDI_OWNER(rpc, tdi_conn, rpc);
	tdi_rpc_forget(rpc);
	conn->link_id = tdi_proto_find(answer, OPENED_LINK).number;
	conn->pid = (int)tdi_proto_find(answer, OPENED_PID).number;
	if (intern_schema(conn->model, tdi_proto_find(answer, OPENED_MODEL).bytes, &conn->schema) != TD_OK ||
	    tdi_link_accept(conn->link) != TD_OK ||
	    tdi_link_start(conn->link, &tdi_conn_handler, conn, conn->link_id, conn->pid) != TD_OK) {
		fail_attempt(conn);
	} else {
		begin_use(conn);
	}
}

static void on_not_introduced(tdi_rpc *rpc, td_status code) {
	(void)code;
	fail_attempt(TDI_OWNER(rpc, tdi_conn, rpc));
}

static void on_deposited(tdi_exchange *exchange, td_status status, tdi_packet *answer) {
	tdi_conn *conn = TDI_OWNER(exchange, tdi_conn, exchange);
	if (status == TD_OK && conn->model->session.state != TDI_SESSION_UP) {
		status = tdi_fail(TD_UNAVAILABLE, "the daemon has gone");
	}
	if (status != TD_OK) {
		fail_attempt(conn);
		return;
	}
	tdi_bytes request = {0};
	tdi_proto_put_number(&request, OPEN_INSTANCE, conn->instance);
	tdi_proto_put_bytes(&request, OPEN_TICKET, (tdi_span){answer->bytes, answer->size});
	conn->state = TDI_INTRODUCING;
	tdi_rpc_start(&conn->model->session, &conn->rpc, "OpenLink", &request);
}

static td_status begin_attempt(tdi_conn *conn) {
	td_model *model = conn->model;
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "making a socket pair");
	}
	td_status status = tdi_link_offer(&model->endpoint, ends[0], model->features, &conn->link);
	if (status == TD_OK) {
		status = tdi_exchange_start(&conn->exchange, &model->endpoint.socket_path, 'D', (tdi_span){0}, ends[1]);
	}
	tdi_close(&ends[1]); // or the stub's death would not show
	conn->state = TDI_DEPOSITING;
	tdi_timer_by(&conn->timer, tdi_now() + OPEN_LIMIT);
	return status;
}

static void on_timer(tdi_timer *timer) {
	tdi_conn *conn = TDI_OWNER(timer, tdi_conn, timer);
	td_status status =
		conn->state == TDI_RESTING ? begin_attempt(conn) : tdi_fail(TD_UNAVAILABLE, "the instance has not answered");
	if (status != TD_OK) {
		fail_attempt(conn);
	}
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
		.timer.fire = on_timer,
		.rpc = {.message = on_introduced, .failed = on_not_introduced},
	};
	tdi_exchange_init(&conn->exchange);
	conn->exchange.done = on_deposited;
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
		const char *why = model->link_failure.code == TD_OK ? model->running_models : model->link_failure.text;
		return tdi_fail(TD_UNAVAILABLE, "model '%s' has no running instance%s%s", model->name, *why == 0 ? "" : "; ",
		                why);
	}
	if (model->link_failure.code != TD_OK) {
		return tdi_fail(TD_UNAVAILABLE, "%s", model->link_failure.text);
	}
	return tdi_fail(TD_UNAVAILABLE, "no instance of model '%s' has answered", model->name);
}
