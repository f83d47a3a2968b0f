// The sending side of a link. What the ring or the socket has no room for goes into the backlog, and so
// does every record after it, which keeps the order.

#include <sys/eventfd.h>

#include "link.h"
#include "socket.h"

enum { MAX_LEASES = 1 << 20 };          // tensors that a peer may leave unreleased
enum { MAX_BACKLOG_BYTES = 128 << 20 }; // the largest reply to every call that can be in flight

// A record for the ring, or with a segment, a message for the socket.
typedef struct unsent {
	tdi_list node;
	tdi_segment *segment;
	size_t size;
	uint8_t bytes[];
} unsent;

static unsent *postpone(tdi_link *link, size_t size) {
	unsent *item = tdi_alloc(sizeof *item + size);
	*item = (unsent){.size = size};
	tdi_list_append(&link->backlog, &item->node);
	link->backlog_bytes += size;
	if (link->backlog_bytes > MAX_BACKLOG_BYTES) {
		tdi_link_fail(link, TD_RESOURCE_EXHAUSTED, "the peer has stopped reading: over 128 MiB of records wait for it");
	}
	tdi_endpoint_attend(link->endpoint);
	return item;
}

// Returns the segment, to be released once the backlog is in order: that may send a record.
static tdi_segment *remove_unsent(tdi_link *link, unsent *item) {
	tdi_segment *segment = item->segment;
	link->backlog_bytes -= item->size;
	tdi_list_remove(&item->node);
	free(item);
	return segment;
}

static void forget_announcement(tdi_numbered_segment *announced) {
	tdi_list_remove(&announced->node);
	tdi_list_remove(&announced->observer.node);
	free(announced);
}

void tdi_link_drop_unsent(tdi_link *link) {
	TDI_EACH (node, &link->announced) {
		forget_announcement(TDI_OWNER(node, tdi_numbered_segment, node));
	}
	TDI_EACH (node, &link->backlog) {
		tdi_segment_release(remove_unsent(link, TDI_OWNER(node, unsent, node)));
	}
}

// Returns NULL if the ring has no room.
static uint8_t *reserve_in_ring(tdi_link *link, size_t size) {
	uint8_t *record = NULL;
	if (tdi_writer_reserve(&link->writer, size, &record) == TD_INTERNAL) {
		tdi_link_fail(link, TD_INTERNAL,
		              "protocol violation: ring is corrupt: head is not at a frame that was published");
	}
	return record;
}

uint8_t *tdi_link_reserve(tdi_link *link, size_t size) {
	uint8_t *record = tdi_list_empty(&link->backlog) ? reserve_in_ring(link, size) : NULL;
	if (record != NULL) {
		return record;
	}
	tdi_count(&link->endpoint->counters[TDI_RING_FULL], 1);
	return postpone(link, size)->bytes;
}

static td_status pass_segment(tdi_link *link, const uint8_t *message, size_t size, const tdi_segment *segment) {
	td_status status = tdi_socket_send(link->socket, message, size, &segment->fd, 1);
	if (status == TD_AGAIN) {
		tdi_endpoint_request_tick(link->endpoint); // nobody announces room in a socket
	} else if (status == TD_END) {
		tdi_link_fail(link, TD_UNAVAILABLE, "its process has died");
	} else if (status != TD_OK) {
		status = tdi_fail(TD_RESOURCE_EXHAUSTED, "passing a segment to the peer: %s", td_last_error());
	}
	return status;
}

static bool send_unsent(tdi_link *link, const unsent *item) {
	if (item->segment != NULL) {
		td_status status = pass_segment(link, item->bytes, item->size, item->segment);
		if (status > TD_OK) {
			tdi_link_fail(link, TD_UNAVAILABLE, td_last_error());
		}
		return status == TD_OK;
	}
	uint8_t *record = reserve_in_ring(link, item->size);
	if (record != NULL) {
		memcpy(record, item->bytes, item->size);
	}
	return record != NULL;
}

static void send_backlog(tdi_link *link) {
	tdi_store(link->want_room, 1); // before trying, so that room that the peer makes after the try brings a wake
	while (!tdi_list_empty(&link->backlog)) {
		unsent *first = TDI_OWNER(link->backlog.next, unsent, node);
		if (!tdi_link_open(link) || !send_unsent(link, first)) {
			return;
		}
		tdi_segment_release(remove_unsent(link, first));
	}
	tdi_store(link->want_room, 0);
}

bool tdi_link_peer_asleep(const tdi_link *link) {
	uint64_t epoch = tdi_load(link->peer_sleep);
	return epoch != 0 && epoch != link->woken_epoch;
}

void tdi_link_wake(tdi_link *link) {
	uint64_t epoch = tdi_load(link->peer_sleep);
	if (epoch == 0 || epoch == link->woken_epoch) {
		return;
	}
	link->woken_epoch = epoch;
	if (link->own_bell >= 0) {
		eventfd_write(link->own_bell, 0); // adding zero cannot block, whatever the peer does with its copy
	} else {
		static const uint8_t wake = TDI_WAKE;
		tdi_socket_tell(link->socket, &wake, sizeof wake); // a full socket wakes the peer too
	}
}

void tdi_link_publish(tdi_link *link) {
	if (!tdi_list_empty(&link->backlog)) {
		send_backlog(link);
	}
	if (link->writer.reserved != link->writer.published) {
		tdi_writer_publish(&link->writer);
	}
	tdi_link_wake(link);
}

void tdi_link_publish_quietly(tdi_link *link) {
	bool has_news = link->writer.reserved != link->writer.published || !tdi_list_empty(&link->backlog);
	if (!has_news || !tdi_link_open(link) || link->corked) {
		return;
	}
	if (!tdi_list_empty(&link->backlog) || !tdi_link_has(link, TDI_FEATURE_QUIET_RELEASES)) {
		tdi_link_publish(link);
	} else {
		tdi_writer_publish(&link->writer);
		if (tdi_link_peer_asleep(link)) {
			link->owes_reminder = true;
			tdi_endpoint_request_tick(link->endpoint);
		}
	}
}

void tdi_link_remind(tdi_link *link) {
	if (link->owes_reminder && tdi_load(link->writer.ring.head) != link->writer.published) {
		tdi_link_wake(link);
	}
	link->owes_reminder = false;
}

void tdi_link_notify(tdi_link *link, tdi_header header) {
	if (tdi_link_open(link)) {
		tdi_header_put(tdi_link_reserve(link, TDI_HEADER_BYTES), header);
		tdi_link_publish(link);
	}
}

// Has a segment unmapped at the peer, now that it is unmapped here.
static void on_unmapped(tdi_segment_observer *observer) {
	tdi_numbered_segment *announced = TDI_OWNER(observer, tdi_numbered_segment, observer);
	tdi_link *link = announced->link;
	uint32_t id = announced->id;
	forget_announcement(announced);
	tdi_link_notify(link, (tdi_header){.kind = TDI_UNMAP, .arg = id});
}

static td_status announce_anew(tdi_link *link, tdi_segment *segment, uint32_t *id) {
	*id = ++link->last_segment_id;
	uint8_t message[TDI_REGION_MESSAGE_BYTES] = {tdi_is_region(segment) ? TDI_REGION : TDI_SEGMENT};
	size_t size = tdi_is_region(segment) ? TDI_REGION_MESSAGE_BYTES : TDI_SEGMENT_MESSAGE_BYTES;
	tdi_put32(message + TDI_SEGMENT_ID_OFFSET, *id);
	tdi_put64(message + TDI_REGION_SIZE_OFFSET, segment->size);
	td_status status = pass_segment(link, message, size, segment);
	if (status == TD_AGAIN) {
		unsent *item = postpone(link, size);
		item->segment = tdi_segment_retain(segment);
		memcpy(item->bytes, message, size);
	} else if (status != TD_OK) {
		return status;
	}
	tdi_numbered_segment *announced = tdi_alloc(sizeof *announced);
	*announced = (tdi_numbered_segment){.segment = segment, .id = *id, .link = link, .observer.unmapped = on_unmapped};
	tdi_list_insert(link->announced.next, &announced->node);
	tdi_list_append(&segment->observers, &announced->observer.node);
	return TD_OK;
}

td_status tdi_link_announce(tdi_link *link, tdi_segment *segment, uint32_t *id) {
	TDI_EACH (node, &link->announced) {
		tdi_numbered_segment *announced = TDI_OWNER(node, tdi_numbered_segment, node);
		if (announced->segment == segment) {
			*id = announced->id;
			return TD_OK;
		}
	}
	return announce_anew(link, segment, id);
}

td_status tdi_check_record_size(const td_message *message, size_t limit) {
	size_t size = tdi_record_bytes(message);
	if (size > limit) {
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "the tensor headers and parameters take %zu bytes, the limit is %zu",
		                size, limit);
	}
	return TD_OK;
}

td_status tdi_link_prepare(tdi_link *link, const td_message *message) {
	td_status status =
		tdi_link_open(link) ? tdi_check_record_size(message, tdi_ring_max_record(&link->writer.ring)) : TD_END;
	for (size_t i = 0; status == TD_OK && i < message->count; i++) {
		const tdi_entry *entry = &message->entries[i];
		if (entry->storage != TDI_IN_BUFFER || entry->buffer->lender == link) {
			continue;
		}
		if (entry->buffer->segment->inherited) {
			return tdi_fail(TD_FAILED_PRECONDITION, "tensor '%s' was added before this process was forked",
			                entry->tensor.name);
		}
		if (link->leases.open_count + message->count > MAX_LEASES) {
			return tdi_fail(TD_RESOURCE_EXHAUSTED,
			                "tensor '%s': the peer has not released %zu earlier tensors, which is the limit",
			                entry->tensor.name, link->leases.open_count);
		}
		uint32_t id;
		status = tdi_link_announce(link, entry->buffer->segment, &id);
	}
	return status;
}

void tdi_link_send(tdi_link *link, tdi_header header, td_message *message) {
	tdi_link_encode(link, tdi_link_reserve(link, tdi_record_bytes(message)), header, message);
	if (header.kind != TDI_CALL || !tdi_link_has(link, TDI_FEATURE_QUEUE)) {
		link->corked = true;
		tdi_message_drop_data(message); // which releases what was returned, after the record that returns it
		link->corked = false;
	}
	tdi_link_publish(link);
}

void tdi_link_broadcast(tdi_link *link, tdi_header header, td_message *message) {
	tdi_link_encode(link, tdi_link_reserve(link, tdi_record_bytes(message)), header, message);
	for (size_t i = 0; i < message->count; i++) {
		tdi_entry *entry = &message->entries[i];
		tdi_lease *lease = NULL;
		if (entry->storage == TDI_IN_BUFFER && tdi_link_find_lease(link, entry->lease_id, &lease) == TD_OK) {
			entry->buffer = lease->buffer;
			tdi_buffer_begin_loan(entry->buffer);
		}
	}
	tdi_link_publish(link);
}
