// The receiving side of a link.

#include <inttypes.h>

#include "link.h"
#include "socket.h"

// How many records a reader that keeps busy reads before it gives their room back. Otherwise it does so
// when it turns to waiting, which delays no reply, or when the peer asks.
enum { RELEASE_EVERY = 64 };

void tdi_link_arm(tdi_link *link) {
	link->armed = true;
	link->epoch++;
	tdi_store(link->sleep, link->epoch);
}

void tdi_link_disarm(tdi_link *link) {
	link->armed = false;
	tdi_store(link->sleep, 0);
}

void tdi_link_release_room(tdi_link *link) {
	if (link->unreleased > 0) {
		link->unreleased = 0;
		tdi_reader_release(&link->reader);
		if (tdi_load(link->peer_want_room) != 0) {
			tdi_link_wake(link);
		}
	}
}

static tdi_numbered_segment *look_up(tdi_link *link, uint32_t id) {
	TDI_EACH (node, &link->mapped) {
		tdi_numbered_segment *mapped = TDI_OWNER(node, tdi_numbered_segment, node);
		if (mapped->id == id) {
			return mapped;
		}
	}
	return NULL;
}

static td_status open_segment(tdi_link *link, tdi_packet *packet, tdi_segment **segment) {
	if (packet->bytes[0] == TDI_SEGMENT) {
		td_access access = tdi_link_has(link, TDI_FEATURE_TOPIC) ? TD_READ : TD_WRITE; // other subscribers see it too
		return tdi_segment_open(tdi_packet_take(packet, 0), access, 0, segment);
	}
	// A backend takes no region, so that no stub can make it fault.
	if (!link->endpoint->role->serves || packet->size < TDI_REGION_MESSAGE_BYTES) {
		return TDI_VIOLATION("it is a region, which only a stub takes, and only with a size");
	}
	return tdi_segment_open_region(tdi_packet_take(packet, 0), tdi_get64(packet->bytes + TDI_REGION_SIZE_OFFSET),
	                               segment);
}

static td_status map_segment(tdi_link *link, tdi_packet *packet) {
	uint32_t id = tdi_get32(packet->bytes + TDI_SEGMENT_ID_OFFSET);
	if (look_up(link, id) != NULL || link->mapped_count == TDI_MAX_SEGMENTS) {
		return TDI_VIOLATION("segment %" PRIu32 " is sent twice, or is beyond the limit of %d", id, TDI_MAX_SEGMENTS);
	}
	tdi_segment *segment = NULL;
	if (open_segment(link, packet, &segment) != TD_OK) {
		return tdi_fail(TD_INTERNAL, "segment %" PRIu32 ": %s", id, td_last_error());
	}
	tdi_numbered_segment *mapped = tdi_alloc(sizeof *mapped);
	*mapped = (tdi_numbered_segment){.segment = segment, .id = id};
	tdi_list_insert(link->mapped.next, &mapped->node);
	link->mapped_count++;
	return TD_OK;
}

static void unmap(tdi_link *link, tdi_numbered_segment *mapped) {
	tdi_list_remove(&mapped->node);
	link->mapped_count--;
	tdi_segment_release(mapped->segment);
	free(mapped);
}

void tdi_link_unmap_all(tdi_link *link) {
	TDI_EACH (node, &link->mapped) {
		unmap(link, TDI_OWNER(node, tdi_numbered_segment, node));
	}
}

static void note_farewell(tdi_link *link, tdi_packet *bye) {
	for (size_t i = 1; i < bye->size; i++) {
		if (bye->bytes[i] < ' ') {
			bye->bytes[i] = ' '; // it may go to a log
		}
	}
	tdi_failure_set(&link->farewell, TD_UNAVAILABLE, "it closed the link: '%.*s'", (int)bye->size - 1, bye->bytes + 1);
}

static td_status accept_bell(tdi_link *link, tdi_packet *packet) {
	if (link->peer_bell >= 0) {
		return TDI_VIOLATION("a second bell");
	}
	link->peer_bell = tdi_packet_take(packet, 0);
	if (tdi_endpoint_watch_bell(link->endpoint, link->peer_bell) != TD_OK) {
		return TDI_VIOLATION("a bell that cannot be watched: %s", td_last_error());
	}
	return TD_OK;
}

// The peer wakes this end once for each epoch, and has now spent this one.
static void note_wake(tdi_link *link) {
	if (link->armed) {
		tdi_link_arm(link);
	}
}

static td_status handle_packet(tdi_link *link, tdi_packet *packet) {
	int kind = packet->bytes[0];
	bool announces = kind == TDI_SEGMENT || kind == TDI_REGION;
	if (announces && packet->size >= TDI_SEGMENT_MESSAGE_BYTES && packet->fd_count == 1) {
		return map_segment(link, packet);
	}
	if (kind == TDI_BELL && tdi_link_has(link, TDI_FEATURE_BELL) && packet->fd_count == 1) {
		return accept_bell(link, packet);
	}
	if (announces || kind == TDI_HELLO || packet->fd_count > 0) {
		return TDI_VIOLATION("a socket message of type %d with %zu bytes and %zu descriptors", kind, packet->size,
		                     packet->fd_count);
	}
	if (kind == TDI_WAKE) {
		note_wake(link);
	} else if (kind == TDI_BYE) {
		note_farewell(link, packet);
	}
	return TD_OK;
}

// Handles one message from the socket. The ring must be read afterwards.
static td_status read_packet(tdi_link *link) {
	tdi_packet packet;
	td_status status = tdi_socket_receive(link->socket, &packet);
	if (status == TD_OK) {
		status = handle_packet(link, &packet);
		tdi_packet_close(&packet);
	}
	return status;
}

// The peer sends a descriptor before any record that names its segment, so the socket has it by now.
static td_status find_mapped(tdi_link *link, uint32_t id, tdi_numbered_segment **mapped) {
	td_status status = TD_OK;
	for (int reads = 0; status == TD_OK && reads < 4 * TDI_MAX_SEGMENTS; reads++) {
		*mapped = look_up(link, id);
		if (*mapped != NULL) {
			return TD_OK;
		}
		status = read_packet(link);
	}
	return status > TD_OK ? status : TDI_VIOLATION("segment %" PRIu32 " was never sent", id);
}

td_status tdi_link_find_segment(tdi_link *link, uint32_t id, tdi_segment **segment) {
	tdi_numbered_segment *mapped;
	td_status status = find_mapped(link, id, &mapped);
	if (status == TD_OK) {
		*segment = mapped->segment;
	}
	return status;
}

static td_status receive_release(tdi_link *link, tdi_header header) {
	tdi_lease *lease = NULL;
	td_status status = tdi_link_find_lease(link, header.id, &lease);
	if (status == TD_OK) {
		tdi_link_end_lease(link, lease, (header.flags & TDI_ABANDON) != 0);
	}
	return status;
}

static td_status receive_unmap(tdi_link *link, tdi_header header) {
	tdi_numbered_segment *mapped;
	td_status status = find_mapped(link, header.arg, &mapped);
	if (status == TD_OK) {
		unmap(link, mapped);
	}
	return status;
}

static bool is_understood(const tdi_link *link, int kind) {
	bool of_queue = (kind >= TDI_SHARE && kind <= TDI_SEATED) || kind == TDI_RECALL;
	return kind < TDI_FIRST_SKIPPABLE || (kind == TDI_URGE && tdi_link_has(link, TDI_FEATURE_URGE)) ||
	       (kind == TDI_EXPECT && tdi_link_has(link, TDI_FEATURE_EXPECT)) ||
	       (of_queue && tdi_link_has(link, TDI_FEATURE_QUEUE)) ||
	       ((kind == TDI_JOIN || kind == TDI_FULL) && tdi_link_has(link, TDI_FEATURE_TOPIC));
}

static td_status dispatch(tdi_link *link, const uint8_t *record, size_t size) {
	if (size < TDI_HEADER_BYTES || size % 8 != 0) {
		return TDI_VIOLATION("a record of %zu bytes; it must be a multiple of 8, and at least %d", size,
		                     TDI_HEADER_BYTES);
	}
	tdi_header header = tdi_header_get(record);
	if (header.kind == TDI_RELEASE) {
		return receive_release(link, header);
	}
	if (header.kind == TDI_UNMAP) {
		return receive_unmap(link, header);
	}
	if (!is_understood(link, header.kind)) {
		return TD_OK;
	}
	return link->handler->receive(link->owner, header, (tdi_body){record + TDI_HEADER_BYTES, size - TDI_HEADER_BYTES});
}

static td_status read_records(tdi_link *link) {
	// The bound keeps one busy peer from holding the reader. Records past it were published after the last
	// arming, so they bring a wake of their own.
	size_t most = link->reader.ring.size / TDI_FRAME_ALIGN + 1;
	for (size_t count = 0; count < most; count++) {
		const uint8_t *record = NULL;
		size_t size = 0;
		uint64_t epoch = link->epoch;
		td_status status = tdi_reader_next(&link->reader, &record, &size);
		if (status == TD_OK) {
			link->unreleased++;
			status = dispatch(link, record, size);
		}
		if (status != TD_OK) {
			return status == TD_AGAIN ? TD_OK : status;
		}
		if (link->epoch != epoch) {
			count = 0;
		}
	}
	return TD_OK;
}

// A few large records fill a ring, and a reader that other links keep busy may never turn to waiting.
static bool room_is_due(const tdi_link *link) {
	return link->armed || link->unreleased >= RELEASE_EVERY || tdi_load(link->peer_want_room) != 0;
}

td_status tdi_link_read_ring(tdi_link *link) {
	td_status status = tdi_reader_ready(&link->reader) ? read_records(link) : TD_OK;
	if (status != TD_OK) {
		return status;
	}
	if (link->unreleased > 0 && room_is_due(link)) {
		tdi_link_release_room(link);
	}
	// This comes last, since reading a record can take the wake that told of room.
	if (!tdi_list_empty(&link->backlog) && tdi_link_open(link)) {
		tdi_link_publish(link);
	}
	return TD_OK;
}

td_status tdi_link_rung(tdi_link *link) {
	note_wake(link);
	return tdi_link_read_ring(link);
}

td_status tdi_link_read_socket(tdi_link *link) {
	td_status packet = read_packet(link);
	if (packet > TD_OK) {
		return packet;
	}
	td_status ring = tdi_link_read_ring(link); // what the peer published before it left still counts
	if (ring != TD_OK) {
		return ring;
	}
	if (link->farewell.code != TD_OK) {
		return tdi_failure_raise(&link->farewell);
	}
	return packet == TD_END ? tdi_fail(TD_UNAVAILABLE, "its process has died") : TD_OK;
}
