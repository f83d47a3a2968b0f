// The client of the daemon's descriptor broker.

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "session.h"

#define ANSWER_LIMIT (5 * TDI_SECOND)

enum { ANSWER_OK = 0, ANSWER_BAD = 1, ANSWER_REFUSED = 2 };

void tdi_exchange_cancel(tdi_exchange *exchange) {
	tdi_port_close(&exchange->port);
	tdi_timer_stop(&exchange->limit);
}

static td_status read_answer(tdi_packet *answer) {
	int kind = answer->bytes[0];
	answer->size--;
	memmove(answer->bytes, answer->bytes + 1, answer->size);
	answer->bytes[answer->size] = 0;
	const char *text = (const char *)answer->bytes;
	if (kind == ANSWER_REFUSED) {
		return tdi_fail(TD_PERMISSION_DENIED, "%s", text);
	}
	if (kind == ANSWER_BAD && strstr(text, "unknown request") == text) {
		return tdi_fail(
			TD_FAILED_PRECONDITION,
			"the daemon is of an older release than this library, which needs a newer one; upgrade the daemon");
	}
	return kind == ANSWER_OK ? TD_OK : tdi_fail(TD_UNAVAILABLE, "passing a descriptor through the daemon: %s", text);
}

static void on_answer(tdi_port *port) {
	tdi_exchange *exchange = TDI_OWNER(port, tdi_exchange, port);
	tdi_packet answer;
	td_status status = tdi_socket_receive(port->fd, &answer);
	if (status == TD_AGAIN) {
		return;
	}
	tdi_exchange_cancel(exchange);
	if (status == TD_OK) {
		status = read_answer(&answer);
	} else if (status == TD_END) {
		status = tdi_fail(TD_UNAVAILABLE, "the daemon has closed its socket with no answer");
	}
	exchange->done(exchange, status, &answer);
	tdi_packet_close(&answer);
}

static void on_limit(tdi_timer *timer) {
	tdi_exchange *exchange = TDI_OWNER(timer, tdi_exchange, limit);
	tdi_exchange_cancel(exchange);
	exchange->done(exchange, tdi_fail(TD_UNAVAILABLE, "the daemon has not answered"), NULL);
}

void tdi_exchange_init(tdi_exchange *exchange) {
	*exchange = (tdi_exchange){.port = {.fd = -1, .ready = on_answer}, .limit.fire = on_limit};
}

static td_status no_daemon(const tdi_socket_path *path) {
	return tdi_fail(TD_UNAVAILABLE, "no daemon is running at '%s' (start one with \"tensorduct serve\")", path->text);
}

static td_status explain_connecting(const tdi_socket_path *path) {
	if (errno == ENOENT || errno == ECONNREFUSED) {
		return no_daemon(path);
	}
	if (errno == EACCES || errno == EPERM) {
		unsigned user = geteuid();
		return tdi_fail(
			TD_PERMISSION_DENIED,
			"cannot reach the daemon at '%s': either its directory is closed, or the daemon does not admit user %u; "
			"start it with --allow-uid %u, or with --socket-group and a group of that user",
			path->text, user, user);
	}
	return tdi_fail(TD_UNAVAILABLE, "cannot reach the daemon at '%s': %s", path->text, strerror(errno));
}

static td_status connect_to_broker(const tdi_socket_path *path, int *result) {
	td_status status = tdi_check_private(path);
	if (status != TD_OK) {
		return status == TD_NOT_FOUND ? no_daemon(path) : status;
	}
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "%s.fd", path->text);
	*result = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (*result < 0 || connect(*result, (const struct sockaddr *)&address, sizeof address) != 0) {
		return explain_connecting(path);
	}
	return TD_OK;
}

static td_status send_request(int broker, char request, tdi_span ticket, int fd) {
	uint8_t bytes[1 + TDI_TICKET_BYTES] = {(uint8_t)request};
	size_t ticket_bytes = TDI_MIN(ticket.size, TDI_TICKET_BYTES);
	tdi_copy(bytes + 1, ticket.data, ticket_bytes);
	td_status status = tdi_socket_send(broker, bytes, 1 + ticket_bytes, &fd, fd >= 0);
	if (status == TD_AGAIN) {
		return tdi_fail(TD_UNAVAILABLE,
		                "passing a descriptor through the daemon: too many descriptors are on their way");
	}
	return status == TD_END ? TD_OK : status; // a refusal may be waiting
}

td_status tdi_exchange_start(tdi_exchange *exchange, const tdi_socket_path *path, char request, tdi_span ticket,
                             int fd) {
	int broker = -1;
	td_status status = connect_to_broker(path, &broker);
	if (status == TD_OK) {
		status = send_request(broker, request, ticket, fd);
	}
	if (status == TD_OK) {
		status = tdi_port_watch(&exchange->port, broker, EPOLLIN);
	}
	if (status != TD_OK) {
		tdi_close(&broker);
		return status;
	}
	tdi_timer_by(&exchange->limit, tdi_now() + ANSWER_LIMIT);
	return TD_OK;
}
