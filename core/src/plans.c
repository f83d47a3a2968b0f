// The plans that a link's stub has, or is being given. Preparing one outlives the call that wanted it, so
// that no id goes astray, and waits for the daemon as long as the link lasts.

#include "model.h"

// Together these stay well below TDI_MAX_PLANS, which must also cover forget records that are unread.
enum { MAX_CACHED = 256, MAX_PREPARING = 64 };

// The fields of proto/tensorduct_control.proto.
enum { PREPARE_INSTANCE = 1, PREPARE_LINK = 2, PREPARE_PLAN = 3, PREPARED_ID = 1 };

typedef struct cached_plan {
	tdi_list node;
	tdi_plan plan;
	bool ready;
	uint32_t id;
	int64_t since;
	tdi_conn *conn;
	tdi_rpc rpc;
} cached_plan;

static void ask(cached_plan *cached) {
	tdi_conn *conn = cached->conn;
	tdi_session *session = &conn->model->session;
	if (cached->ready || tdi_listed(&cached->rpc.node) || session->state != TDI_SESSION_UP) {
		return;
	}
	tdi_bytes request = {0};
	tdi_bytes plan = tdi_plan_encode(conn->schema, &cached->plan);
	tdi_proto_put_number(&request, PREPARE_INSTANCE, conn->instance);
	tdi_proto_put_number(&request, PREPARE_LINK, conn->link_id);
	tdi_proto_put_message(&request, PREPARE_PLAN, &plan);
	tdi_rpc_start(session, &cached->rpc, "PreparePlan", &request);
}

void tdi_plans_resume(tdi_conn *conn) {
	TDI_EACH (node, &conn->plans) {
		ask(TDI_OWNER(node, cached_plan, node));
	}
}

static void on_plan_retry(tdi_timer *timer) { tdi_plans_resume(TDI_OWNER(timer, tdi_conn, plan_retry)); }

static void drop(cached_plan *cached) {
	tdi_conn *conn = cached->conn;
	tdi_rpc_cancel(&conn->model->session, &cached->rpc);
	conn->plan_count--;
	if (!cached->ready) {
		conn->preparing_count--;
	}
	tdi_list_remove(&cached->node);
	free(cached);
}

// The record follows every call that used the plan, so those still find it.
static void forget_least_recent(tdi_conn *conn) {
	tdi_list *node = conn->plans.previous;
	while (!TDI_OWNER(node, cached_plan, node)->ready) {
		node = node->previous;
	}
	cached_plan *oldest = TDI_OWNER(node, cached_plan, node);
	tdi_link_notify(conn->link, (tdi_header){.kind = TDI_FORGET, .arg = oldest->id});
	drop(oldest);
}

static void move_to_front(cached_plan *cached) {
	tdi_list_remove(&cached->node);
	tdi_list_insert(cached->conn->plans.next, &cached->node);
}

static void on_prepared(tdi_rpc *rpc, tdi_span answer) {
	cached_plan *cached = TDI_OWNER(rpc, cached_plan, rpc);
	tdi_conn *conn = cached->conn;
	tdi_rpc_forget(rpc);
	if (conn->plan_count - conn->preparing_count == MAX_CACHED) {
		forget_least_recent(conn);
	}
	cached->ready = true;
	cached->id = (uint32_t)tdi_proto_find(answer, PREPARED_ID).number;
	conn->preparing_count--;
	move_to_front(cached);
	tdi_line_nudge(conn->model);
	tdi_run_chores(); // so that its calls are sent before another plan can take its place
}

static void on_not_prepared(tdi_rpc *rpc, td_status code) {
	tdi_conn *conn = TDI_OWNER(rpc, cached_plan, rpc)->conn;
	if (code != TD_UNAVAILABLE) {
		tdi_conn_retire(conn);
	} else if (!tdi_timer_set(&conn->plan_retry)) { // a daemon that has just restarted does not know the instance yet
		tdi_timer_by(&conn->plan_retry, tdi_pace_next(&conn->plan_pace));
	}
}

static tdi_plan_state state_of_preparing(const cached_plan *cached) {
	bool overdue = !cached->conn->model->has_list || tdi_now() - cached->since >= TDI_PATIENCE;
	return overdue ? TDI_PLAN_OVERDUE : TDI_PLAN_PREPARING;
}

tdi_plan_state tdi_plans_find(tdi_conn *conn, const tdi_plan *plan, uint32_t *id) {
	TDI_EACH (node, &conn->plans) {
		cached_plan *cached = TDI_OWNER(node, cached_plan, node);
		if (memcmp(&cached->plan, plan, sizeof *plan) != 0) {
			continue;
		}
		if (!cached->ready) {
			return state_of_preparing(cached);
		}
		if (node != conn->plans.next) {
			move_to_front(cached);
		}
		*id = cached->id;
		return TDI_PLAN_READY;
	}
	if (conn->preparing_count == MAX_PREPARING) {
		return TDI_PLAN_OVERDUE;
	}
	cached_plan *cached = tdi_alloc(sizeof *cached);
	*cached = (cached_plan){
		.plan = *plan, .since = tdi_now(), .conn = conn, .rpc = {.message = on_prepared, .failed = on_not_prepared}};
	tdi_list_append(&conn->plans, &cached->node);
	conn->plan_count++;
	conn->preparing_count++;
	ask(cached);
	return state_of_preparing(cached);
}

void tdi_plans_init(tdi_conn *conn) {
	tdi_list_init(&conn->plans);
	conn->plan_retry.fire = on_plan_retry;
}

void tdi_plans_clear(tdi_conn *conn) {
	tdi_timer_stop(&conn->plan_retry);
	TDI_EACH (node, &conn->plans) {
		drop(TDI_OWNER(node, cached_plan, node));
	}
}
