// How two processes get a link through the daemon: one is listed there, and the other dials it.

#ifndef TDI_MEET_H
#define TDI_MEET_H

#include "link.h"
#include "session.h"

// listing.c

typedef struct tdi_listing tdi_listing;

typedef struct tdi_listing_handler {
	// Starts a link on a socket, which it takes over.
	td_status (*accept)(tdi_listing *listing, int socket, int pid, uint64_t *link_id);
	// Takes any other StubCommand, and returns TD_END for one that it does not know.
	td_status (*obey)(tdi_listing *listing, tdi_span command, uint64_t *id);
	// Follows the daemon's refusal of the declaration, whose reason is td_last_error.
	void (*refused)(tdi_listing *listing, td_status code);
	// Follows each failure of the session.
	void (*down)(tdi_listing *listing);
} tdi_listing_handler;

// A stub's or a subscriber's place in the lists of one daemon after another.
struct tdi_listing {
	const tdi_listing_handler *handler;
	tdi_span declaration;
	uint64_t instance;
	tdi_session session;
	tdi_rpc registration;
	tdi_list admissions; // links that are being accepted
};

// `declaration` is the control channel's Model, and must last.
void tdi_listing_start(tdi_listing *listing, const tdi_listing_handler *handler, tdi_endpoint *endpoint,
                       tdi_span declaration);
// Leaves the instance listed only for its sequences. The session must be up.
void tdi_listing_retire(tdi_listing *listing);
// Does nothing to a listing of zeros.
void tdi_listing_stop(tdi_listing *listing);

// dial.c

// What the daemon says of the other end of a new link.
typedef struct tdi_introduction {
	tdi_link *link; // which is accepted, and must be started or discarded
	uint64_t link_id;
	int pid;
	tdi_span declaration;
} tdi_introduction;

// One attempt to link to an instance.
typedef struct tdi_dial {
	tdi_session *session;
	uint64_t instance;
	// Gets NULL after a failure, whose reason is td_last_error.
	void (*done)(struct tdi_dial *dial, const tdi_introduction *introduction);

	tdi_link *link;
	tdi_exchange exchange;
	tdi_rpc rpc;
	tdi_timer limit;
} tdi_dial;

void tdi_dial_init(tdi_dial *dial, tdi_session *session, uint64_t instance,
                   void (*done)(tdi_dial *, const tdi_introduction *));
// It may call back at once.
void tdi_dial_start(tdi_dial *dial, uint64_t features);
// Ends any attempt, with no callback.
void tdi_dial_cancel(tdi_dial *dial);

#endif
