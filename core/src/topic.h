// The two ends of a topic, as in docs/topic-protocol.md.

#ifndef TDI_TOPIC_H
#define TDI_TOPIC_H

#include "meet.h"
#include "memory.h"

enum { TDI_TOPIC_FEATURES = TDI_FEATURE_TOPIC | TDI_FEATURE_BELL | TDI_FEATURE_QUIET_RELEASES };
enum { TDI_MAX_DEPTH = 1024 };

// The fields of a Model of proto/tensorduct_control.proto, for a subscriber.
enum { TDI_MODEL_TOPIC = 1, TDI_MODEL_SUBSCRIPTION = 6, TDI_SUBSCRIPTION_DEPTH = 1, TDI_SUBSCRIPTION_DROPS = 2 };

// member.c

// What a publisher and a subscriber have in common.
typedef struct tdi_member {
	char *topic;
	tdi_endpoint endpoint;
	const tdi_session *session;
	bool closed;

	tdi_event changed;
	bool has_news; // since the last watch

	bool started;
	const char *absentee; // who has not answered, until then
	tdi_failure failure;  // to start
	tdi_timer start_limit;
} tdi_member;

// Needs no lock. Follow it with tdi_member_destroy, even if it fails.
td_status tdi_member_init(tdi_member *member, const char *topic, const tdi_role *role, const td_options *options,
                          const tdi_session *session);
td_status tdi_member_open(tdi_member *member);
void tdi_member_close(tdi_member *member);
void tdi_member_destroy(tdi_member *member);

// Fails, unless the member is open.
td_status tdi_member_check(const tdi_member *member);
// Has every waiter look again, and the next watch too.
void tdi_member_notify(tdi_member *member);
td_status tdi_member_watch(tdi_member *member, td_poller *poller, uint64_t tag, bool ready);

void tdi_member_start(tdi_member *member);
// Fails the wait for the start. The reason is td_last_error.
void tdi_member_refuse(tdi_member *member, td_status code);
// Does so if the session's failure is one that trying again cannot help.
void tdi_member_review_session(tdi_member *member);
td_status tdi_member_await_start(tdi_member *member, int64_t until);
// Fails for a link whose peer is not for topics.
td_status tdi_member_admit(const tdi_member *member, const tdi_link *link);
bool tdi_is_among(uint64_t id, const uint64_t *ids, size_t count);

// publisher.c

struct td_publisher {
	tdi_member member;
	size_t references; // the user's, and one for each draft
	uint64_t id;
	tdi_heap *heap; // one for all subscribers, who are lent the same blocks; NULL unless the endpoint is open

	tdi_session session;
	tdi_rpc watch;
	bool has_list;
	tdi_list outlets;
	tdi_timer grace; // until which the start waits for a subscriber that drops
	bool grace_over;

	int64_t starved_since, last_starved; // of the latest attempts to allocate that have all found no room
	tdi_timer recheck;
};

// Fails once the publisher is closed, and opens it anew in a forked child.
td_status tdi_publisher_use(td_publisher *publisher);
void tdi_publisher_release(td_publisher *publisher);
td_status tdi_publisher_alloc(td_publisher *publisher, tdi_need need, int64_t until, tdi_buffer **buffer);

// outlet.c

// One subscriber, with the link to it.
typedef struct tdi_outlet {
	tdi_list node;
	td_publisher *publisher;
	bool listed; // by the daemon
	bool late;   // it was listed before the publisher's start, and has had no link yet
	tdi_pace pace;
	tdi_timer rest;
	tdi_dial dial;

	tdi_link *link; // or NULL
	int pid;
	size_t depth, credit;
	bool drops;
	bool said_full;   // since the last message
	uint64_t dropped; // likewise

	td_message **kept; // a ring of the newest messages, for a subscriber that drops and has no credit
	size_t first_kept, kept_count;
} tdi_outlet;

// The daemon's list of a topic's subscribers.
typedef struct tdi_subscribers {
	uint64_t ids[TDI_MAX_LINKS], dropping_ids[TDI_MAX_LINKS];
	size_t count, dropping_count;
} tdi_subscribers;

void tdi_outlets_list(td_publisher *publisher, const tdi_subscribers *subscribers);
// Starts the publisher, unless it must still wait for a subscriber's link.
void tdi_outlets_review_start(td_publisher *publisher);
// Reports whether every subscriber that loses nothing can take a message, and asks those that cannot.
bool tdi_outlets_ask_for_room(td_publisher *publisher);
// Takes over a draft. It fails if a subscriber that should lose nothing has missed the message.
td_status tdi_outlets_send(td_publisher *publisher, td_message *draft);
// Sends all that is kept, with no credit.
void tdi_outlets_empty(td_publisher *publisher);
// Reports whether the subscribers that lose nothing can read all that was sent.
bool tdi_outlets_flushed(const td_publisher *publisher);

#endif
