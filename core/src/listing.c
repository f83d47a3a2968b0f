// Offers an instance to one daemon after another, and obeys their commands.

#include "meet.h"

// The fields of proto/tensorduct_control.proto.
enum { MESSAGE_REGISTRATION = 1, MESSAGE_RESULT = 2, MESSAGE_RETIREMENT = 3 };
enum { REGISTRATION_INSTANCE = 1, REGISTRATION_MODEL = 2, REGISTRATION_TICKET = 3 };
enum { COMMAND_ID = 1, COMMAND_ACCEPT_LINK = 2 };
enum { ACCEPT_TICKET = 1, ACCEPT_PID = 2 };
enum { RESULT_COMMAND = 1, RESULT_CODE = 2, RESULT_MESSAGE = 3, RESULT_ID = 4 };

// An AcceptLink whose socket is being claimed.
typedef struct admission {
	tdi_list node;
	tdi_listing *listing;
	uint64_t command_id;
	int pid;
	tdi_exchange exchange;
} admission;

// A failure's message is td_last_error.
static void answer(tdi_listing *listing, uint64_t command_id, td_status status, uint64_t id) {
	tdi_bytes result = {0}, message = {0};
	tdi_proto_put_number(&result, RESULT_COMMAND, command_id);
	if (status == TD_OK) {
		tdi_proto_put_number(&result, RESULT_ID, id);
	} else {
		tdi_proto_put_number(&result, RESULT_CODE, (uint64_t)status);
		tdi_proto_put_string(&result, RESULT_MESSAGE, td_last_error());
	}
	tdi_proto_put_message(&message, MESSAGE_RESULT, &result);
	tdi_rpc_send(&listing->session, &listing->registration, &message);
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
		status = pending->listing->handler->accept(pending->listing, tdi_packet_take(claimed, 0), pending->pid, &id);
	}
	answer(pending->listing, pending->command_id, status, id);
	end_admission(pending);
}

static void accept_link(tdi_listing *listing, uint64_t command_id, tdi_span command) {
	admission *pending = tdi_alloc(sizeof *pending);
	*pending = (admission){
		.listing = listing, .command_id = command_id, .pid = (int)tdi_proto_find(command, ACCEPT_PID).number};
	tdi_list_append(&listing->admissions, &pending->node);
	tdi_exchange_init(&pending->exchange);
	pending->exchange.done = on_claimed;
	td_status status = tdi_exchange_start(&pending->exchange, &listing->session.endpoint->socket_path, 'C',
	                                      tdi_proto_find(command, ACCEPT_TICKET).bytes, -1);
	if (status != TD_OK) {
		on_claimed(&pending->exchange, status, NULL);
	}
}

static void on_command(tdi_rpc *rpc, tdi_span command) {
	tdi_listing *listing = TDI_OWNER(rpc, tdi_listing, registration);
	uint64_t command_id = tdi_proto_find(command, COMMAND_ID).number;
	tdi_span link = tdi_proto_find(command, COMMAND_ACCEPT_LINK).bytes;
	if (link.data != NULL) {
		accept_link(listing, command_id, link);
		return;
	}
	uint64_t id = 0;
	td_status status = listing->handler->obey(listing, command, &id);
	answer(listing, command_id,
	       status == TD_END ? tdi_fail(TD_UNIMPLEMENTED, "the instance does not know this command") : status, id);
}

static void on_unregistered(tdi_rpc *rpc, td_status code) {
	tdi_listing *listing = TDI_OWNER(rpc, tdi_listing, registration);
	if (code == TD_INVALID_ARGUMENT || code == TD_ALREADY_EXISTS) {
		listing->handler->refused(listing, code);
	} else {
		tdi_session_restart(&listing->session, TD_UNAVAILABLE);
	}
}

static void on_daemon_up(tdi_session *session, tdi_span ticket) {
	tdi_listing *listing = TDI_OWNER(session, tdi_listing, session);
	tdi_bytes registration = {0}, message = {0};
	tdi_proto_put_number(&registration, REGISTRATION_INSTANCE, listing->instance);
	tdi_proto_put_bytes(&registration, REGISTRATION_MODEL, listing->declaration);
	tdi_proto_put_bytes(&registration, REGISTRATION_TICKET, ticket);
	tdi_proto_put_message(&message, MESSAGE_REGISTRATION, &registration);
	tdi_rpc_start(session, &listing->registration, "Register", &message);
}

static void end_admissions(tdi_listing *listing) {
	TDI_EACH (node, &listing->admissions) {
		end_admission(TDI_OWNER(node, admission, node));
	}
}

static void on_daemon_down(tdi_session *session) {
	tdi_listing *listing = TDI_OWNER(session, tdi_listing, session);
	end_admissions(listing);
	listing->handler->down(listing);
}

void tdi_listing_start(tdi_listing *listing, const tdi_listing_handler *handler, tdi_endpoint *endpoint,
                       tdi_span declaration) {
	*listing = (tdi_listing){
		.handler = handler,
		.declaration = declaration,
		.instance = tdi_random_id(),
		.session = {.endpoint = endpoint, .up = on_daemon_up, .down = on_daemon_down},
		.registration = {.message = on_command, .failed = on_unregistered},
	};
	tdi_list_init(&listing->admissions);
	tdi_session_start(&listing->session);
}

void tdi_listing_retire(tdi_listing *listing) {
	tdi_bytes message = {0};
	tdi_proto_put_bytes(&message, MESSAGE_RETIREMENT, (tdi_span){0});
	tdi_rpc_send(&listing->session, &listing->registration, &message);
}

void tdi_listing_stop(tdi_listing *listing) {
	if (listing->session.state != TDI_SESSION_STOPPED) {
		tdi_session_stop(&listing->session);
		end_admissions(listing);
	}
}
