// A link's handshake and its end.

#include "link.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include "socket.h"

// Each end has a link segment that only it can write.
enum { TAIL_OFFSET = 128, HEAD_OFFSET = 256, SLEEP_OFFSET = 384, WANT_ROOM_OFFSET = 392, RING_OFFSET = 512 };
enum { MIN_RING_BYTES = 64 << 10, MAX_RING_BYTES = 1 << 30 };

enum { VERSION = 1 }; // both the oldest and the newest that this build speaks
enum { HELLO_OLDEST = 2, HELLO_NEWEST = 4, HELLO_ROW = 6, HELLO_FEATURES = 8, HELLO_BYTES = 16 };

static td_status send_hello(tdi_link *link) {
	uint8_t hello[HELLO_BYTES] = {TDI_HELLO};
	tdi_put16(hello + HELLO_OLDEST, VERSION);
	tdi_put16(hello + HELLO_NEWEST, VERSION);
	tdi_put16(hello + HELLO_ROW, (uint16_t)link->row_index);
	tdi_put64(hello + HELLO_FEATURES, link->features);
	int fds[] = {link->own->fd, link->endpoint->counters_segment->fd};
	td_status status = tdi_socket_send(link->socket, hello, sizeof hello, fds, TDI_COUNT(fds));
	tdi_close(&link->own->fd);
	if (status < TD_OK) {
		return tdi_fail(TD_UNAVAILABLE, "sending the hello: %s",
		                status == TD_END ? "the peer has gone" : "too many descriptors are on their way");
	}
	return status;
}

td_status tdi_link_offer(tdi_endpoint *endpoint, int socket, uint64_t features, tdi_link **result) {
	tdi_link *link = tdi_alloc(sizeof *link);
	*link = (tdi_link){
		.references = 1,
		.endpoint = endpoint,
		.socket = socket,
		.own_bell = -1,
		.peer_bell = -1,
		.features = features,
		.row = tdi_no_counters,
	};
	tdi_list_init(&link->backlog);
	tdi_list_init(&link->announced);
	tdi_list_init(&link->mapped);
	td_status status = tdi_endpoint_open_row(endpoint, &link->row_index);
	if (status == TD_OK) {
		link->row = tdi_row_at(endpoint->counters, link->row_index);
		status = tdi_segment_create(RING_OFFSET + TDI_RING_BYTES, TD_READ, &link->own);
	}
	if (status == TD_OK) {
		status = send_hello(link);
	}
	if (status != TD_OK) {
		tdi_link_discard(link);
		return status;
	}
	*result = link;
	return TD_OK;
}

static td_status map_peer(tdi_link *link, tdi_packet *hello) {
	if (hello->size < HELLO_BYTES || hello->bytes[0] != TDI_HELLO) {
		return TDI_VIOLATION("the first message is not a hello");
	}
	int oldest = tdi_get16(hello->bytes + HELLO_OLDEST);
	int newest = tdi_get16(hello->bytes + HELLO_NEWEST);
	if (VERSION < oldest || VERSION > newest) {
		return tdi_fail(TD_FAILED_PRECONDITION, "the peer speaks versions %d to %d, this build speaks %d", oldest,
		                newest, VERSION);
	}
	size_t row = tdi_get16(hello->bytes + HELLO_ROW);
	if (hello->fd_count != 2 || row >= TDI_MAX_LINKS) {
		return TDI_VIOLATION("the hello has %zu descriptors and row %zu; it needs 2, and a row below %d",
		                     hello->fd_count, row, TDI_MAX_LINKS);
	}
	link->features &= tdi_get64(hello->bytes + HELLO_FEATURES);
	size_t counters_bytes = tdi_link_has(link, TDI_FEATURE_QUEUE) ? TDI_COUNTERS_BYTES : TDI_LEAST_COUNTERS_BYTES;
	td_status status = tdi_segment_open(tdi_packet_take(hello, 0), TD_READ, RING_OFFSET + MIN_RING_BYTES, &link->peer);
	if (status == TD_OK) {
		status = tdi_segment_open(tdi_packet_take(hello, 1), TD_READ, counters_bytes, &link->peer_counters);
	}
	if (status != TD_OK) {
		return status;
	}
	tdi_close(&link->peer->fd);
	tdi_close(&link->peer_counters->fd);
	size_t ring_bytes = link->peer->size - RING_OFFSET;
	if (ring_bytes > MAX_RING_BYTES || (ring_bytes & (ring_bytes - 1)) != 0) {
		return TDI_VIOLATION("the ring has %zu bytes, not a power of two from %d to %d", ring_bytes, MIN_RING_BYTES,
		                     MAX_RING_BYTES);
	}
	link->peer_row = tdi_row_at(tdi_word_at(link->peer_counters, 0), row);
	return TD_OK;
}

static tdi_ring ring_between(tdi_segment *writer, tdi_segment *reader) {
	return (tdi_ring){writer->data + RING_OFFSET, writer->size - RING_OFFSET, tdi_word_at(writer, TAIL_OFFSET),
	                  tdi_word_at(reader, HEAD_OFFSET)};
}

// After a pause, a bell wakes the peer sooner than the socket does. If this fails, wakes go on the socket.
static void offer_bell(tdi_link *link) {
	static const uint8_t message = TDI_BELL;
	link->own_bell = eventfd(1, EFD_CLOEXEC); // with a count, so that it is always readable
	if (link->own_bell >= 0 && tdi_socket_send(link->socket, &message, sizeof message, &link->own_bell, 1) != TD_OK) {
		tdi_close(&link->own_bell);
	}
}

td_status tdi_link_accept(tdi_link *link) {
	tdi_packet hello;
	td_status status = tdi_socket_receive(link->socket, &hello);
	if (status == TD_OK) {
		status = map_peer(link, &hello);
		tdi_packet_close(&hello);
	}
	if (status != TD_OK) {
		return tdi_fail(TD_FAILED_PRECONDITION, "link handshake: %s",
		                status < TD_OK ? "the peer has sent no hello" : td_last_error());
	}
	link->writer.ring = ring_between(link->own, link->peer);
	link->reader.ring = ring_between(link->peer, link->own);
	link->sleep = tdi_word_at(link->own, SLEEP_OFFSET);
	link->want_room = tdi_word_at(link->own, WANT_ROOM_OFFSET);
	link->peer_sleep = tdi_word_at(link->peer, SLEEP_OFFSET);
	link->peer_want_room = tdi_word_at(link->peer, WANT_ROOM_OFFSET);
	if (tdi_link_has(link, TDI_FEATURE_BELL)) {
		offer_bell(link);
	}
	return TD_OK;
}

td_status tdi_link_start(tdi_link *link, const tdi_link_handler *handler, void *owner, uint64_t id, int peer_pid) {
	td_status status = tdi_endpoint_add(link->endpoint, link);
	if (status == TD_OK) {
		link->state = TDI_LINK_OPEN;
		link->handler = handler;
		link->owner = owner;
		tdi_store(&link->row[TDI_ROW_PID], (uint64_t)peer_pid);
		tdi_store(&link->row[TDI_ROW_LINK_ID], id);
	}
	return status;
}

void tdi_link_fail(tdi_link *link, td_status code, const char *why) {
	if (!tdi_link_open(link)) {
		return;
	}
	link->state = TDI_LINK_FAILING;
	tdi_failure_set(&link->cause, code, "%s", why);
	if (link->socket >= 0) {
		uint8_t bye[TDI_MAX_PACKET_BYTES] = {TDI_BYE};
		size_t size = strnlen(why, sizeof bye - 1);
		memcpy(bye + 1, why, size);
		tdi_socket_tell(link->socket, bye, 1 + size);
		shutdown(link->socket, SHUT_RDWR); // the daemon may have a copy of this end
	}
	tdi_endpoint_request_tick(link->endpoint); // in case nobody is reading
}

static void close_row(tdi_link *link) {
	if (link->row != tdi_no_counters) {
		tdi_store(&link->row[TDI_ROW_OPEN], 0);
		link->row = tdi_no_counters;
	}
}

void tdi_link_end(tdi_link *link) {
	link->state = TDI_LINK_ENDED;
	tdi_link_drop_unsent(link);
	if (link->handler->ending != NULL) {
		link->handler->ending(link->owner, &link->cause);
	}
	tdi_link_abandon_leases(link);
	tdi_link_unmap_all(link);
	link->handler->ended(link->owner, &link->cause);
	close_row(link);
}

void tdi_link_close_descriptors(tdi_link *link) {
	tdi_close(&link->socket);
	tdi_close(&link->own_bell);
	tdi_close(&link->peer_bell);
}

void tdi_link_discard(tdi_link *link) {
	if (link->state == TDI_LINK_OFFERED && link->socket >= 0 && link->endpoint->state != TDI_INHERITED) {
		shutdown(link->socket, SHUT_RDWR);
	}
	close_row(link);
	tdi_link_close_descriptors(link);
	tdi_segment_release(link->own);
	tdi_segment_release(link->peer);
	tdi_segment_release(link->peer_counters);
	tdi_failure_clear(&link->cause);
	tdi_failure_clear(&link->farewell);
	link->endpoint = NULL;
	tdi_link_release(link);
}

void tdi_link_release(tdi_link *link) {
	link->references--;
	if (link->references == 0) {
		free(link);
	}
}

size_t tdi_link_peer_load(const tdi_link *link) {
	// The two words change at different moments, so the difference can dip below zero.
	uint64_t all = tdi_load(&tdi_link_peer_counters(link)[TDI_IN_FLIGHT]);
	int64_t others = (int64_t)(all - tdi_load(&link->peer_row[TDI_ROW_IN_FLIGHT]));
	return (size_t)TDI_MIN(TDI_MAX(others, 0), TDI_MAX_CALLS * TDI_MAX_LINKS);
}
