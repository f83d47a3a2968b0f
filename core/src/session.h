// The control channel, in the framing that docs/control.md describes for clients with no gRPC. Nothing here
// waits: the keeper calls back. A function that starts something never calls back itself.

#ifndef TDI_SESSION_H
#define TDI_SESSION_H

#include "endpoint.h"
#include "proto.h"
#include "socket.h"

enum { TDI_TICKET_BYTES = 16 };

// Spaces out attempts that fail quickly. All zeros has its first attempt due at once.
typedef struct tdi_pace {
	int64_t delay, last_attempt;
} tdi_pace;

// Returns when the next attempt is due.
int64_t tdi_pace_next(tdi_pace *pace);

// One request to the descriptor broker, and its answer.
typedef struct tdi_exchange {
	tdi_port port;
	tdi_timer limit;
	// With TD_OK, `answer` has the bytes after the first, and the descriptors. Any other status has a message.
	void (*done)(struct tdi_exchange *exchange, td_status status, tdi_packet *answer);
} tdi_exchange;

void tdi_exchange_init(tdi_exchange *exchange);
// `request` is a letter of docs/control.md, and fd is -1 for none.
td_status tdi_exchange_start(tdi_exchange *exchange, const tdi_socket_path *path, char request, tdi_span ticket,
                             int fd);
static inline bool tdi_exchange_running(const tdi_exchange *exchange) { return exchange->port.fd >= 0; }
void tdi_exchange_cancel(tdi_exchange *exchange);

typedef struct tdi_session tdi_session;

// One call of the Control service.
typedef struct tdi_rpc {
	tdi_list node; // while it is running
	uint32_t id;
	// Takes a message of the daemon's. For a call that has one answer, it must call tdi_rpc_forget.
	void (*message)(struct tdi_rpc *rpc, tdi_span message);
	// Takes the call's failure, which has a message.
	void (*failed)(struct tdi_rpc *rpc, td_status code);
} tdi_rpc;

//	RESTING ──▶ CONNECTING ──▶ DEPOSITING ──▶ UP     After any failure, it is RESTING until its next attempt.
typedef enum tdi_session_state {
	TDI_SESSION_STOPPED,
	TDI_SESSION_RESTING,
	TDI_SESSION_CONNECTING,
	TDI_SESSION_DEPOSITING,
	TDI_SESSION_UP
} tdi_session_state;

// A connection to one daemon after another.
struct tdi_session {
	tdi_endpoint *endpoint;
	// Follows each connection, with the ticket of the endpoint's counters.
	void (*up)(tdi_session *session, tdi_span ticket);
	// Follows each failure, which is in `obstacle`.
	void (*down)(tdi_session *session);

	tdi_session_state state;
	tdi_failure obstacle; // why the last attempt failed, until one succeeds
	tdi_pace pace;
	tdi_timer retry;
	tdi_exchange exchange;
	tdi_port port;
	tdi_bytes input, output;
	tdi_list rpcs;
	uint32_t last_rpc_id;
};

// Set endpoint, up and down first.
void tdi_session_start(tdi_session *session);
// Drops the connection and its calls, with no callback.
void tdi_session_stop(tdi_session *session);
// Drops the connection for a reason, which is td_last_error, fails its calls, and tries again.
void tdi_session_restart(tdi_session *session, td_status code);
// Reports whether trying again cannot help: this user is not admitted, or the daemon is too old.
bool tdi_session_refused(const tdi_session *session);

// These free the message, and need a session that is up.
void tdi_rpc_start(tdi_session *session, tdi_rpc *rpc, const char *method, tdi_bytes *message);
void tdi_rpc_send(tdi_session *session, tdi_rpc *rpc, tdi_bytes *message);
// Stops listening for a call that has had its answer.
static inline void tdi_rpc_forget(tdi_rpc *rpc) { tdi_list_remove(&rpc->node); }
// Does nothing to a call that is not running.
void tdi_rpc_cancel(tdi_session *session, tdi_rpc *rpc);

#endif
