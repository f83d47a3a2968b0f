// A subscriber: its link to each publisher, and the messages that its user has not taken.

#include "extensions.h"
#include "tensor.h"
#include "topic.h"

enum { DEFAULT_DEPTH = 16 };

// The fields of proto/tensorduct_control.proto.
enum { COMMAND_PUBLISHERS = 4, PUBLISHERS_IDS = 1 };

struct td_subscriber {
	tdi_member member;
	size_t depth;
	bool drops;
	tdi_bytes declaration;
	tdi_listing listing;

	tdi_list inlets;
	tdi_list unread; // the oldest first
	uint64_t missed;

	bool has_list;
	uint64_t *awaited; // publishers that have been in every list, until the start
	size_t awaited_count;
};

// The link to one publisher. It outlasts the link until its messages are taken.
typedef struct inlet {
	tdi_list node;
	td_subscriber *subscriber;
	tdi_link *link;     // or NULL
	uint64_t publisher; // its id, once it has joined
	size_t unread;
	uint32_t owed; // credits
} inlet;

static void count_missed(td_subscriber *subscriber, uint32_t count) {
	subscriber->missed += count;
	tdi_count(&subscriber->member.endpoint.counters[TDI_FAILED], count);
}

static void free_inlet_if_done(inlet *from) {
	if (from->link == NULL && from->unread == 0) {
		tdi_list_remove(&from->node);
		free(from);
	}
}

static void give_credit(inlet *from) {
	if (from->owed > 0 && from->link != NULL) {
		tdi_link_notify(from->link, (tdi_header){.kind = TDI_CREDIT, .arg = from->owed});
		from->owed = 0;
	}
}

// Leaves the message's publisher owed a credit.
static void remove_unread(inlet *from, td_message *message) {
	tdi_list_remove(&message->node);
	message->owner = NULL;
	from->unread--;
	from->owed++;
	tdi_count(&from->subscriber->member.endpoint.counters[TDI_IN_FLIGHT], -1);
}

static void drop_oldest(inlet *from) {
	tdi_list *node = from->subscriber->unread.next;
	while (TDI_OWNER(node, td_message, node)->owner != from) {
		node = node->next;
	}
	td_message *oldest = TDI_OWNER(node, td_message, node);
	remove_unread(from, oldest);
	tdi_message_free(oldest);
	count_missed(from->subscriber, 1);
}

static td_status receive_message(inlet *from, tdi_header header, tdi_body body) {
	static const tdi_message_class received = {0};
	static const tdi_side unnamed = {.count = TDI_MAX_TENSORS};
	td_subscriber *subscriber = from->subscriber;
	td_message *message = tdi_message_new(&received, from);
	td_status status = tdi_link_decode(from->link, header, body, &unnamed, message);
	if (status == TD_OK && from->unread == subscriber->depth && !subscriber->drops) {
		status = TDI_VIOLATION("a message beyond the depth of %zu", subscriber->depth);
	}
	if (status != TD_OK || subscriber->member.closed) {
		tdi_message_free(message);
		return status;
	}
	if (from->unread == subscriber->depth) {
		drop_oldest(from);
	}
	from->unread++;
	tdi_list_append(&subscriber->unread, &message->node);
	tdi_count(&from->link->row[TDI_ROW_CALLS], 1);
	tdi_count(&subscriber->member.endpoint.counters[TDI_IN_FLIGHT], 1);
	count_missed(subscriber, header.arg);
	tdi_event_signal(&subscriber->member.changed);
	return TD_OK;
}

static bool has_joined(const td_subscriber *subscriber, uint64_t publisher) {
	TDI_EACH (node, &subscriber->inlets) {
		if (TDI_OWNER(node, inlet, node)->publisher == publisher) {
			return true;
		}
	}
	return false;
}

static void review_subscriber_start(td_subscriber *subscriber) {
	for (size_t i = subscriber->awaited_count; i-- > 0;) {
		if (has_joined(subscriber, subscriber->awaited[i])) {
			subscriber->awaited[i] = subscriber->awaited[--subscriber->awaited_count];
		}
	}
	if (subscriber->has_list && subscriber->awaited_count == 0) {
		tdi_member_start(&subscriber->member);
	}
}

static td_status receive_from_publisher(void *owner, tdi_header header, tdi_body body) {
	inlet *from = owner;
	td_subscriber *subscriber = from->subscriber;
	switch (header.kind) {
	case TDI_CALL:
		return receive_message(from, header, body);
	case TDI_JOIN:
		from->publisher = header.id;
		review_subscriber_start(subscriber);
		return TD_OK;
	case TDI_FULL:
		if (subscriber->drops && from->owed == 0 && from->unread >= subscriber->depth) {
			drop_oldest(from);
		}
		give_credit(from);
		return TD_OK;
	}
	return TDI_VIOLATION("a publisher sent a record of kind %d", header.kind);
}

static void on_publisher_lost(void *owner, const tdi_failure *cause) {
	(void)cause;
	inlet *from = owner;
	from->link = NULL;
	free_inlet_if_done(from);
}

static td_status accept_publisher(tdi_listing *listing, int socket, int pid, uint64_t *link_id) {
	static const tdi_link_handler handler = {.receive = receive_from_publisher, .ended = on_publisher_lost};
	td_subscriber *subscriber = TDI_OWNER(listing, td_subscriber, listing);
	tdi_link *link = NULL;
	td_status status = tdi_link_offer(&subscriber->member.endpoint, socket, TDI_TOPIC_FEATURES, &link);
	if (status != TD_OK) {
		return status;
	}
	inlet *from = tdi_alloc(sizeof *from);
	*from = (inlet){.subscriber = subscriber, .link = link};
	*link_id = tdi_random_id();
	status = tdi_link_accept(link);
	if (status == TD_OK) {
		status = tdi_member_admit(&subscriber->member, link);
	}
	if (status == TD_OK) {
		status = tdi_link_start(link, &handler, from, *link_id, pid);
	}
	if (status == TD_OK) {
		tdi_list_append(&subscriber->inlets, &from->node);
	} else {
		tdi_link_discard(link);
		free(from);
	}
	return status;
}

static td_status obey_as_subscriber(tdi_listing *listing, tdi_span command, uint64_t *id) {
	td_subscriber *subscriber = TDI_OWNER(listing, td_subscriber, listing);
	tdi_span list = tdi_proto_find(command, COMMAND_PUBLISHERS).bytes;
	if (list.data == NULL) {
		return TD_END;
	}
	uint64_t publishers[TDI_MAX_LINKS];
	size_t count = tdi_proto_numbers(list, PUBLISHERS_IDS, publishers, TDI_MAX_LINKS);
	count = TDI_MIN(count, TDI_MAX_LINKS);
	if (!subscriber->has_list) {
		subscriber->has_list = true;
		subscriber->member.absentee = "a publisher";
		subscriber->awaited = tdi_alloc(TDI_MAX(count, 1) * sizeof *publishers);
		subscriber->awaited_count = count;
		tdi_copy(subscriber->awaited, publishers, count * sizeof *publishers);
	}
	for (size_t i = subscriber->awaited_count; i-- > 0;) {
		if (!tdi_is_among(subscriber->awaited[i], publishers, count)) {
			subscriber->awaited[i] = subscriber->awaited[--subscriber->awaited_count];
		}
	}
	review_subscriber_start(subscriber);
	*id = 0;
	return TD_OK;
}

static void on_subscriber_refused(tdi_listing *listing, td_status code) {
	tdi_member_refuse(&TDI_OWNER(listing, td_subscriber, listing)->member, code);
	tdi_session_restart(&listing->session, TD_UNAVAILABLE);
}

static void on_subscriber_unlisted(tdi_listing *listing) {
	tdi_member_review_session(&TDI_OWNER(listing, td_subscriber, listing)->member);
}

static void shut_subscriber(tdi_endpoint *endpoint) {
	td_subscriber *subscriber = TDI_OWNER(endpoint, td_subscriber, member.endpoint);
	subscriber->member.closed = true;
	tdi_listing_stop(&subscriber->listing);
	TDI_EACH (node, &subscriber->unread) {
		td_message *message = TDI_OWNER(node, td_message, node);
		inlet *from = message->owner;
		remove_unread(from, message);
		tdi_message_free(message);
		free_inlet_if_done(from);
	}
	tdi_member_close(&subscriber->member);
}

static void destroy_subscriber(td_subscriber *subscriber) {
	tdi_member_destroy(&subscriber->member);
	tdi_bytes_free(&subscriber->declaration);
	free(subscriber->awaited);
	free(subscriber);
}

static void list_as_subscriber(td_subscriber *subscriber) {
	static const tdi_listing_handler handler = {accept_publisher, obey_as_subscriber, on_subscriber_refused,
	                                            on_subscriber_unlisted};
	tdi_bytes subscription = {0};
	tdi_proto_put_number(&subscription, TDI_SUBSCRIPTION_DEPTH, subscriber->depth);
	tdi_proto_put_number(&subscription, TDI_SUBSCRIPTION_DROPS, subscriber->drops);
	tdi_proto_put_string(&subscriber->declaration, TDI_MODEL_TOPIC, subscriber->member.topic);
	tdi_proto_put_message(&subscriber->declaration, TDI_MODEL_SUBSCRIPTION, &subscription);
	tdi_listing_start(&subscriber->listing, &handler, &subscriber->member.endpoint,
	                  tdi_span_of(&subscriber->declaration));
}

static void ignore_room(tdi_endpoint *endpoint) { (void)endpoint; }

td_status td_subscriber_new(const char *topic, const td_subscription *subscription, const td_options *options,
                            td_subscriber **result) {
	static const tdi_role subscribing = {
		.name = "subscriber", .serves = true, .room = ignore_room, .forked = shut_subscriber};
	td_subscription chosen = subscription != NULL ? *subscription : (td_subscription){0};
	if (chosen.depth > TDI_MAX_DEPTH) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the depth is %zu; it must be from 1 to %d", chosen.depth, TDI_MAX_DEPTH);
	}
	if (chosen.when_full != TD_WAIT && chosen.when_full != TD_DROP) {
		return tdi_fail(TD_INVALID_ARGUMENT, "when_full is %d, not TD_WAIT or TD_DROP", (int)chosen.when_full);
	}
	td_subscriber *subscriber = tdi_alloc(sizeof *subscriber);
	*subscriber = (td_subscriber){.depth = chosen.depth == 0 ? DEFAULT_DEPTH : chosen.depth,
	                              .drops = chosen.when_full == TD_DROP};
	tdi_list_init(&subscriber->inlets);
	tdi_list_init(&subscriber->unread);
	td_status status = tdi_member_init(&subscriber->member, topic, &subscribing, options, &subscriber->listing.session);
	tdi_lock();
	if (status == TD_OK) {
		status = tdi_member_open(&subscriber->member);
	}
	if (status == TD_OK) {
		list_as_subscriber(subscriber);
		*result = subscriber;
	} else {
		destroy_subscriber(subscriber);
	}
	tdi_unlock();
	return status;
}

td_status td_subscriber_await_start(td_subscriber *subscriber, int64_t timeout_ns) {
	tdi_lock();
	td_status status = tdi_member_await_start(&subscriber->member, tdi_until(timeout_ns));
	tdi_unlock();
	return status;
}

td_status td_subscriber_open(const char *topic, const td_subscription *subscription, const td_options *options,
                             td_subscriber **result) {
	td_subscriber *subscriber = NULL;
	td_status status = td_subscriber_new(topic, subscription, options, &subscriber);
	if (status != TD_OK) {
		return status;
	}
	do {
		status = td_subscriber_await_start(subscriber, TD_FOREVER);
	} while (status == TD_INTERRUPTED);
	if (status == TD_OK) {
		*result = subscriber;
	} else {
		td_subscriber_free(subscriber);
	}
	return status;
}

static td_status take_unread(td_subscriber *subscriber, int64_t until, td_message **message) {
	tdi_member *member = &subscriber->member;
	while (tdi_list_empty(&subscriber->unread)) {
		td_status status = member->closed ? TD_END
		                                  : tdi_wait(&member->endpoint, &member->changed,
		                                             (tdi_wait_plan){.until = until, .spins = true});
		if (status != TD_OK) {
			return status;
		}
	}
	*message = TDI_OWNER(subscriber->unread.next, td_message, node);
	inlet *from = (*message)->owner;
	remove_unread(from, *message);
	if (from->owed >= (subscriber->depth + 1) / 2) {
		give_credit(from);
	}
	free_inlet_if_done(from);
	tdi_count(&member->endpoint.counters[TDI_CALLS], 1);
	return TD_OK;
}

// Takes the next name from the extension, and returns NULL unless it is valid and new. It needs no lock.
static const char *take_name(td_message *message, td_text *names) {
	size_t size = names->size_bytes == 0 ? 0 : (uint8_t)names->data[0];
	if (size >= names->size_bytes) {
		return NULL;
	}
	char *name = memcpy(tdi_message_scratch(message, size + 1), names->data + 1, size);
	name[size] = 0;
	*names = (td_text){names->data + 1 + size, names->size_bytes - 1 - size};
	bool valid = strlen(name) == size && tdi_check_name("tensor", name) == TD_OK;
	return valid && td_message_find(message, name) == NULL ? name : NULL;
}

// Names and validates the tensors. Call it without the lock.
static bool accept_message(td_message *message) {
	td_text names = tdi_extensions_names(&message->extensions);
	for (size_t i = 0; i < message->count; i++) {
		tdi_entry *entry = &message->entries[i];
		const char *name = take_name(message, &names);
		if (name == NULL || tdi_tensor_check_size(&entry->tensor) != TD_OK || tdi_entry_accept(entry) != TD_OK) {
			return false;
		}
		entry->tensor.name = name;
	}
	return true;
}

td_status td_subscriber_next(td_subscriber *subscriber, int64_t timeout_ns, td_message **result) {
	int64_t until = tdi_until(timeout_ns);
	for (;;) {
		td_message *message = NULL;
		tdi_lock();
		td_status status = take_unread(subscriber, until, &message);
		tdi_unlock();
		if (status != TD_OK) {
			return status;
		}
		if (accept_message(message)) {
			*result = message;
			return TD_OK;
		}
		tdi_lock();
		tdi_message_free(message);
		count_missed(subscriber, 1);
		tdi_unlock();
	}
}

uint64_t td_subscriber_missed(td_subscriber *subscriber) {
	tdi_lock();
	uint64_t missed = subscriber->missed;
	tdi_unlock();
	return missed;
}

td_status td_poller_watch_subscriber(td_poller *poller, td_subscriber *subscriber, uint64_t tag) {
	tdi_lock();
	td_status status = tdi_member_watch(&subscriber->member, poller, tag, !tdi_list_empty(&subscriber->unread));
	tdi_unlock();
	return status;
}

void td_subscriber_close(td_subscriber *subscriber) {
	tdi_lock();
	shut_subscriber(&subscriber->member.endpoint);
	tdi_unlock();
}

void td_subscriber_free(td_subscriber *subscriber) {
	if (subscriber != NULL) {
		tdi_lock();
		shut_subscriber(&subscriber->member.endpoint);
		tdi_watch_stop(&subscriber->member.changed.watch);
		destroy_subscriber(subscriber);
		tdi_unlock();
	}
}
