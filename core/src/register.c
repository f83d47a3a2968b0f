// Offers an instance to one daemon after another, and obeys their commands.

#include "stub.h"

// How long the daemon may be away before a notice says so.
#define QUIET_WAIT TDI_SECOND

// The fields of proto/tensorduct_control.proto.
enum { MESSAGE_REGISTRATION = 1, MESSAGE_RESULT = 2, MESSAGE_RETIREMENT = 3 };
enum { REGISTRATION_INSTANCE = 1, REGISTRATION_MODEL = 2, REGISTRATION_TICKET = 3 };
enum { COMMAND_ID = 1, COMMAND_ACCEPT_LINK = 2, COMMAND_ADD_PLAN = 3 };
enum { ACCEPT_TICKET = 1, ACCEPT_PID = 2, ADD_LINK = 1, ADD_PLAN = 2 };
enum { RESULT_COMMAND = 1, RESULT_CODE = 2, RESULT_MESSAGE = 3, RESULT_ID = 4 };

// An AcceptLink whose socket is being claimed.
typedef struct admission {
	tdi_list node;
	td_stub *stub;
	uint64_t command_id;
	int pid;
	tdi_exchange exchange;
} admission;

// A failure's message is td_last_error.
static void answer(td_stub *stub, uint64_t command_id, td_status status, uint64_t id) {
	tdi_bytes result = {0}, message = {0};
	tdi_proto_put_number(&result, RESULT_COMMAND, command_id);
	if (status == TD_OK) {
		tdi_proto_put_number(&result, RESULT_ID, id);
	} else {
		tdi_proto_put_number(&result, RESULT_CODE, (uint64_t)status);
		tdi_proto_put_string(&result, RESULT_MESSAGE, td_last_error());
	}
	tdi_proto_put_message(&message, MESSAGE_RESULT, &result);
	tdi_rpc_send(&stub->session, &stub->registration, &message);
}

static void end_admission(admission *pending) {
	tdi_exchange_cancel(&pending->exchange);
	tdi_list_remove(&pending->node);
	free(pending);
}

static void on_claimed(tdi_exchange *exchange, td_status status, tdi_packet *claimed) {
	admission *pending = TDI_OWNER(exchange, admission, exchange);
	uint64_t id = 0;
	if (status == TD_OK && claimed->fd_count != 1) {
		status = tdi_fail(TD_UNAVAILABLE, "the daemon has answered with %zu descriptors, not 1", claimed->fd_count);
	}
	if (status == TD_OK) {
		status = tdi_peer_accept(pending->stub, tdi_packet_take(claimed, 0), pending->pid, &id);
	}
	answer(pending->stub, pending->command_id, status, id);
	end_admission(pending);
}

static void accept_link(td_stub *stub, uint64_t command_id, tdi_span command) {
	admission *pending = tdi_alloc(sizeof *pending);
	*pending =
		(admission){.stub = stub, .command_id = command_id, .pid = (int)tdi_proto_find(command, ACCEPT_PID).number};
	tdi_list_append(&stub->admissions, &pending->node);
	tdi_exchange_init(&pending->exchange);
	pending->exchange.done = on_claimed;
	td_status status = tdi_exchange_start(&pending->exchange, &stub->endpoint.socket_path, 'C',
	                                      tdi_proto_find(command, ACCEPT_TICKET).bytes, -1);
	if (status != TD_OK) {
		on_claimed(&pending->exchange, status, NULL);
	}
}

static void on_command(tdi_rpc *rpc, tdi_span command) {
	td_stub *stub = TDI_OWNER(rpc, td_stub, registration);
	uint64_t command_id = tdi_proto_find(command, COMMAND_ID).number;
	tdi_span link = tdi_proto_find(command, COMMAND_ACCEPT_LINK).bytes;
	tdi_span plan = tdi_proto_find(command, COMMAND_ADD_PLAN).bytes;
	if (link.data != NULL) {
		accept_link(stub, command_id, link);
	} else if (plan.data != NULL) {
		uint64_t id = 0;
		td_status status =
			tdi_peer_add_plan(stub, tdi_proto_find(plan, ADD_LINK).number, tdi_proto_find(plan, ADD_PLAN).bytes, &id);
		answer(stub, command_id, status, id);
	} else {
		answer(stub, command_id, tdi_fail(TD_UNIMPLEMENTED, "the stub does not know this command"), 0);
	}
}

static void on_unregistered(tdi_rpc *rpc, td_status code) {
	td_stub *stub = TDI_OWNER(rpc, td_stub, registration);
	if (code == TD_INVALID_ARGUMENT || code == TD_ALREADY_EXISTS) {
		tdi_stub_refused(stub, code);
	} else {
		tdi_session_restart(&stub->session, TD_UNAVAILABLE);
	}
}

static void on_daemon_up(tdi_session *session, tdi_span ticket) {
	td_stub *stub = TDI_OWNER(session, td_stub, session);
	tdi_bytes registration = {0}, message = {0};
	tdi_proto_put_number(&registration, REGISTRATION_INSTANCE, stub->instance);
	tdi_proto_put_bytes(&registration, REGISTRATION_MODEL, tdi_span_of(&stub->schema->encoded));
	tdi_proto_put_bytes(&registration, REGISTRATION_TICKET, ticket);
	tdi_proto_put_message(&message, MESSAGE_REGISTRATION, &registration);
	tdi_rpc_start(session, &stub->registration, "Register", &message);
}

static void end_admissions(td_stub *stub) {
	TDI_EACH (node, &stub->admissions) {
		end_admission(TDI_OWNER(node, admission, node));
	}
}

static void on_daemon_down(tdi_session *session) {
	td_stub *stub = TDI_OWNER(session, td_stub, session);
	end_admissions(stub);
	if (stub->state == TDI_DRAINING) {
		tdi_registration_stop(stub);
		tdi_stub_note_progress(stub);
	} else if (tdi_session_refused(session)) {
		tdi_stub_refused(stub, tdi_failure_raise(&session->obstacle));
	}
}

static void on_quiet_wait(tdi_timer *timer) {
	td_stub *stub = TDI_OWNER(timer, td_stub, quiet_wait);
	if (stub->session.obstacle.code != TD_OK) {
		tdi_stub_notice(stub, "waiting: %s", stub->session.obstacle.text);
	}
}

void tdi_registration_start(td_stub *stub) {
	stub->instance = tdi_random_id();
	stub->registration = (tdi_rpc){.message = on_command, .failed = on_unregistered};
	stub->session = (tdi_session){.endpoint = &stub->endpoint, .up = on_daemon_up, .down = on_daemon_down};
	stub->quiet_wait.fire = on_quiet_wait;
	tdi_timer_by(&stub->quiet_wait, tdi_now() + QUIET_WAIT);
	tdi_session_start(&stub->session);
}

void tdi_registration_retire(td_stub *stub) {
	if (stub->session.state != TDI_SESSION_UP) {
		tdi_registration_stop(stub);
		return;
	}
	tdi_bytes message = {0};
	tdi_proto_put_bytes(&message, MESSAGE_RETIREMENT, (tdi_span){0});
	tdi_rpc_send(&stub->session, &stub->registration, &message);
}

void tdi_registration_stop(td_stub *stub) {
	tdi_timer_stop(&stub->quiet_wait);
	tdi_session_stop(&stub->session);
	end_admissions(stub);
}
