#include "session.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define FIRST_DELAY (5 * TDI_MILLISECOND)
#define MAX_DELAY (500 * TDI_MILLISECOND)

// A frame.
enum { LENGTH = 0, CALL_ID = 4, KIND = 8, FRAME_HEADER_BYTES = 12 };
enum { OPEN = 1, MESSAGE = 2, END = 3 };
enum { MAX_FRAME_BYTES = 4 << 20, STATUS_BYTES = 4, READ_BYTES = 4096 };

// The delay doubles each time, and is forgotten after an attempt that lasted.
int64_t tdi_pace_next(tdi_pace *pace) {
	int64_t now = tdi_now();
	int64_t delay = now - pace->last_attempt > MAX_DELAY ? 0 : pace->delay;
	pace->delay = TDI_MIN(TDI_MAX(2 * delay, FIRST_DELAY), MAX_DELAY);
	pace->last_attempt = now + delay;
	return now + delay;
}

static void disconnect(tdi_session *session) {
	tdi_exchange_cancel(&session->exchange);
	tdi_port_close(&session->port);
	tdi_bytes_free(&session->input);
	tdi_bytes_free(&session->output);
}

void tdi_session_stop(tdi_session *session) {
	if (session->state == TDI_SESSION_STOPPED) {
		return;
	}
	session->state = TDI_SESSION_STOPPED;
	disconnect(session);
	tdi_timer_stop(&session->retry);
	tdi_failure_clear(&session->obstacle);
	TDI_EACH (node, &session->rpcs) {
		tdi_list_remove(node);
	}
}

void tdi_session_restart(tdi_session *session, td_status code) {
	if (session->state == TDI_SESSION_STOPPED || session->state == TDI_SESSION_RESTING) {
		return;
	}
	session->state = TDI_SESSION_RESTING;
	tdi_failure_set(&session->obstacle, code, "%s", td_last_error());
	disconnect(session);
	tdi_timer_by(&session->retry, tdi_pace_next(&session->pace));
	while (!tdi_list_empty(&session->rpcs)) {
		tdi_rpc *rpc = TDI_OWNER(session->rpcs.next, tdi_rpc, node);
		tdi_rpc_forget(rpc);
		rpc->failed(rpc, tdi_fail(TD_UNAVAILABLE, "%s", session->obstacle.text));
	}
	if (session->state == TDI_SESSION_RESTING) {
		session->down(session);
	}
}

bool tdi_session_refused(const tdi_session *session) {
	return session->obstacle.code == TD_PERMISSION_DENIED || session->obstacle.code == TD_FAILED_PRECONDITION;
}

// A socket that has failed is readable too, so its reader deals with that.
static void flush(tdi_session *session) {
	ssize_t sent = send(session->port.fd, session->output.data, session->output.size, MSG_DONTWAIT | MSG_NOSIGNAL);
	tdi_bytes_drop_front(&session->output, (size_t)TDI_MAX(sent, 0));
	tdi_port_change(&session->port, session->output.size > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static void add_frame(tdi_session *session, const tdi_rpc *rpc, uint32_t kind, const void *payload, size_t size) {
	uint8_t *header = tdi_bytes_extend(&session->output, FRAME_HEADER_BYTES);
	tdi_put32(header + LENGTH, (uint32_t)size);
	tdi_put32(header + CALL_ID, rpc->id);
	tdi_put32(header + KIND, kind);
	tdi_bytes_append(&session->output, payload, size);
}

void tdi_rpc_send(tdi_session *session, tdi_rpc *rpc, tdi_bytes *message) {
	add_frame(session, rpc, MESSAGE, message->data, message->size);
	tdi_bytes_free(message);
	flush(session);
}

void tdi_rpc_start(tdi_session *session, tdi_rpc *rpc, const char *method, tdi_bytes *message) {
	rpc->id = ++session->last_rpc_id;
	tdi_list_append(&session->rpcs, &rpc->node);
	add_frame(session, rpc, OPEN, method, strlen(method));
	tdi_rpc_send(session, rpc, message);
}

void tdi_rpc_cancel(tdi_session *session, tdi_rpc *rpc) {
	if (!tdi_listed(&rpc->node)) {
		return;
	}
	tdi_rpc_forget(rpc);
	if (session->state == TDI_SESSION_UP) {
		add_frame(session, rpc, END, NULL, 0);
		flush(session);
	}
}

static void deliver_frame(tdi_rpc *rpc, uint32_t kind, tdi_span payload) {
	if (kind == MESSAGE) {
		rpc->message(rpc, payload);
	} else if (kind == END && payload.size >= STATUS_BYTES) {
		td_status code = tdi_status_of(tdi_get32(payload.data));
		tdi_rpc_forget(rpc);
		if (code == TD_OK) {
			code = tdi_fail(TD_UNAVAILABLE, "the daemon has ended the call");
		} else {
			tdi_fail(code, "%.*s", (int)(payload.size - STATUS_BYTES), payload.data + STATUS_BYTES);
		}
		rpc->failed(rpc, code);
	}
}

static void dispatch_frame(tdi_session *session, const uint8_t *header, tdi_span payload) {
	TDI_EACH (node, &session->rpcs) {
		tdi_rpc *rpc = TDI_OWNER(node, tdi_rpc, node);
		if (rpc->id == tdi_get32(header + CALL_ID)) {
			deliver_frame(rpc, tdi_get32(header + KIND), payload);
			return;
		}
	}
}

static void read_frames(tdi_session *session) {
	// A callback may drop the connection, and the session's own input with it.
	tdi_bytes input = session->input;
	session->input = (tdi_bytes){0};
	size_t at = 0;
	while (session->state == TDI_SESSION_UP && input.size - at >= FRAME_HEADER_BYTES) {
		const uint8_t *header = input.data + at;
		size_t size = tdi_get32(header + LENGTH);
		if (size > MAX_FRAME_BYTES) {
			tdi_session_restart(session,
			                    tdi_fail(TD_UNAVAILABLE, "the daemon has sent a frame of %zu bytes, the limit is %d",
			                             size, MAX_FRAME_BYTES));
		} else if (input.size - at - FRAME_HEADER_BYTES >= size) {
			at += FRAME_HEADER_BYTES + size;
			dispatch_frame(session, header, (tdi_span){header + FRAME_HEADER_BYTES, size});
		} else {
			break;
		}
	}
	if (session->state == TDI_SESSION_UP) {
		tdi_bytes_drop_front(&input, at);
		session->input = input;
	} else {
		tdi_bytes_free(&input);
	}
}

static void on_ready(tdi_port *port) {
	tdi_session *session = TDI_OWNER(port, tdi_session, port);
	if (session->output.size > 0) {
		flush(session);
	}
	uint8_t bytes[READ_BYTES];
	ssize_t size = recv(port->fd, bytes, sizeof bytes, MSG_DONTWAIT);
	if (size > 0) {
		tdi_bytes_append(&session->input, bytes, (size_t)size);
		read_frames(session);
	} else if (size == 0 || errno != EAGAIN) {
		tdi_session_restart(
			session, tdi_fail(TD_UNAVAILABLE, "the daemon at '%s' has gone", session->endpoint->socket_path.text));
	}
}

static void on_counters_deposited(tdi_exchange *exchange, td_status status, tdi_packet *answer) {
	tdi_session *session = TDI_OWNER(exchange, tdi_session, exchange);
	if (status != TD_OK) {
		tdi_session_restart(session, status);
		return;
	}
	session->state = TDI_SESSION_UP;
	tdi_failure_clear(&session->obstacle);
	session->up(session, (tdi_span){answer->bytes, answer->size});
}

static void on_connected(tdi_exchange *exchange, td_status status, tdi_packet *answer) {
	tdi_session *session = TDI_OWNER(exchange, tdi_session, exchange);
	if (status == TD_OK && answer->fd_count != 1) {
		status = tdi_fail(TD_UNAVAILABLE, "the daemon has answered with %zu descriptors, not 1", answer->fd_count);
	}
	if (status == TD_OK) {
		status = tdi_port_watch(&session->port, answer->fds[0], EPOLLIN);
	}
	if (status == TD_OK) {
		tdi_packet_take(answer, 0);
		session->state = TDI_SESSION_DEPOSITING;
		exchange->done = on_counters_deposited;
		status = tdi_exchange_start(exchange, &session->endpoint->socket_path, 'D', (tdi_span){0},
		                            session->endpoint->counters_segment->fd);
	}
	if (status != TD_OK) {
		tdi_session_restart(session, status);
	}
}

static void on_retry(tdi_timer *timer) {
	tdi_session *session = TDI_OWNER(timer, tdi_session, retry);
	session->state = TDI_SESSION_CONNECTING;
	session->exchange.done = on_connected;
	td_status status = tdi_exchange_start(&session->exchange, &session->endpoint->socket_path, 'F', (tdi_span){0}, -1);
	if (status != TD_OK) {
		tdi_session_restart(session, status);
	}
}

void tdi_session_start(tdi_session *session) {
	session->state = TDI_SESSION_RESTING;
	session->pace = (tdi_pace){0};
	session->retry.fire = on_retry;
	session->port = (tdi_port){.fd = -1, .ready = on_ready};
	tdi_exchange_init(&session->exchange);
	tdi_list_init(&session->rpcs);
	tdi_timer_by(&session->retry, tdi_pace_next(&session->pace));
}
