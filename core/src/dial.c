// Offers a link on a new socket pair, whose other end the daemon passes to an instance.

#include <sys/socket.h>

#include "meet.h"

// The instance may be stopped.
#define DIAL_LIMIT (10 * TDI_SECOND)

// The fields of proto/tensorduct_control.proto.
enum { OPEN_INSTANCE = 1, OPEN_TICKET = 2, OPENED_LINK = 1, OPENED_MODEL = 2, OPENED_PID = 3 };

void tdi_dial_cancel(tdi_dial *dial) {
	tdi_timer_stop(&dial->limit);
	tdi_exchange_cancel(&dial->exchange);
	tdi_rpc_cancel(dial->session, &dial->rpc);
	if (dial->link != NULL) {
		tdi_link_discard(dial->link);
		dial->link = NULL;
	}
}

static void fail_dial(tdi_dial *dial) {
	tdi_dial_cancel(dial);
	dial->done(dial, NULL);
}

static void on_introduced(tdi_rpc *rpc, tdi_span answer) {
	tdi_dial *dial = TDI_OWNER(rpc, tdi_dial, rpc);
	tdi_rpc_forget(rpc);
	if (tdi_link_accept(dial->link) != TD_OK) {
		fail_dial(dial);
		return;
	}
	tdi_introduction introduction = {
		.link = dial->link,
		.link_id = tdi_proto_find(answer, OPENED_LINK).number,
		.pid = (int)tdi_proto_find(answer, OPENED_PID).number,
		.declaration = tdi_proto_find(answer, OPENED_MODEL).bytes,
	};
	dial->link = NULL;
	tdi_timer_stop(&dial->limit);
	dial->done(dial, &introduction);
}

static void on_not_introduced(tdi_rpc *rpc, td_status code) {
	(void)code;
	fail_dial(TDI_OWNER(rpc, tdi_dial, rpc));
}

static void on_deposited(tdi_exchange *exchange, td_status status, tdi_packet *answer) {
	tdi_dial *dial = TDI_OWNER(exchange, tdi_dial, exchange);
	if (status == TD_OK && dial->session->state != TDI_SESSION_UP) {
		status = tdi_fail(TD_UNAVAILABLE, "the daemon has gone");
	}
	if (status != TD_OK) {
		fail_dial(dial);
		return;
	}
	tdi_bytes request = {0};
	tdi_proto_put_number(&request, OPEN_INSTANCE, dial->instance);
	tdi_proto_put_bytes(&request, OPEN_TICKET, (tdi_span){answer->bytes, answer->size});
	tdi_rpc_start(dial->session, &dial->rpc, "OpenLink", &request);
}

static void on_dial_limit(tdi_timer *timer) {
	tdi_fail(TD_UNAVAILABLE, "the instance has not answered");
	fail_dial(TDI_OWNER(timer, tdi_dial, limit));
}

void tdi_dial_init(tdi_dial *dial, tdi_session *session, uint64_t instance,
                   void (*done)(tdi_dial *, const tdi_introduction *)) {
	*dial = (tdi_dial){
		.session = session,
		.instance = instance,
		.done = done,
		.rpc = {.message = on_introduced, .failed = on_not_introduced},
		.limit.fire = on_dial_limit,
	};
	tdi_exchange_init(&dial->exchange);
	dial->exchange.done = on_deposited;
}

static td_status deposit_socket(tdi_dial *dial, uint64_t features) {
	tdi_endpoint *endpoint = dial->session->endpoint;
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "making a socket pair");
	}
	td_status status = tdi_link_offer(endpoint, ends[0], features, &dial->link);
	if (status == TD_OK) {
		status = tdi_exchange_start(&dial->exchange, &endpoint->socket_path, 'D', (tdi_span){0}, ends[1]);
	}
	tdi_close(&ends[1]); // or the instance's death would not show
	return status;
}

void tdi_dial_start(tdi_dial *dial, uint64_t features) {
	tdi_timer_by(&dial->limit, tdi_now() + DIAL_LIMIT);
	if (deposit_socket(dial, features) != TD_OK) {
		fail_dial(dial);
	}
}
