// A stub's dealings with the daemon.

#include "stub.h"

// How long the daemon may be away before a notice says so.
#define QUIET_WAIT TDI_SECOND

// The fields of proto/tensorduct_control.proto.
enum { COMMAND_ADD_PLAN = 3, ADD_LINK = 1, ADD_PLAN = 2 };

static td_status accept_caller(tdi_listing *listing, int socket, int pid, uint64_t *link_id) {
	return tdi_peer_accept(TDI_OWNER(listing, td_stub, listing), socket, pid, link_id);
}

static td_status obey_as_stub(tdi_listing *listing, tdi_span command, uint64_t *id) {
	tdi_span plan = tdi_proto_find(command, COMMAND_ADD_PLAN).bytes;
	if (plan.data == NULL) {
		return TD_END;
	}
	return tdi_peer_add_plan(TDI_OWNER(listing, td_stub, listing), tdi_proto_find(plan, ADD_LINK).number,
	                         tdi_proto_find(plan, ADD_PLAN).bytes, id);
}

static void on_stub_refused(tdi_listing *listing, td_status code) {
	tdi_stub_refused(TDI_OWNER(listing, td_stub, listing), code);
}

static void on_stub_unlisted(tdi_listing *listing) {
	td_stub *stub = TDI_OWNER(listing, td_stub, listing);
	if (stub->state == TDI_DRAINING) {
		tdi_registration_stop(stub);
		tdi_stub_note_progress(stub);
	} else if (tdi_session_refused(&listing->session)) {
		tdi_stub_refused(stub, tdi_failure_raise(&listing->session.obstacle));
	}
}

static void on_quiet_wait(tdi_timer *timer) {
	td_stub *stub = TDI_OWNER(timer, td_stub, quiet_wait);
	const tdi_failure *obstacle = &stub->listing.session.obstacle;
	if (obstacle->code != TD_OK) {
		tdi_stub_notice(stub, "waiting: %s", obstacle->text);
	}
}

void tdi_registration_start(td_stub *stub) {
	static const tdi_listing_handler handler = {accept_caller, obey_as_stub, on_stub_refused, on_stub_unlisted};
	stub->quiet_wait.fire = on_quiet_wait;
	tdi_timer_by(&stub->quiet_wait, tdi_now() + QUIET_WAIT);
	tdi_listing_start(&stub->listing, &handler, &stub->endpoint, tdi_span_of(&stub->schema->encoded));
}

void tdi_registration_retire(td_stub *stub) {
	if (stub->listing.session.state == TDI_SESSION_UP) {
		tdi_listing_retire(&stub->listing);
	} else {
		tdi_registration_stop(stub);
	}
}

void tdi_registration_stop(td_stub *stub) {
	tdi_timer_stop(&stub->quiet_wait);
	tdi_listing_stop(&stub->listing);
}
