// One end of a backend-stub pair: a socket, and a ring in each direction.
//
// Sending never blocks. A peer may write anything, at any time, to the memory that it can write. So a
// record is copied before it is checked, and a reference is checked against the mapping that it names. A
// record that breaks the format ends the link. One that only holds a wrong tensor fails its call alone.

#ifndef TDI_LINK_H
#define TDI_LINK_H

#include "endpoint.h"
#include "message.h"
#include "ring.h"
#include "wire.h"

// Of the rings that this library writes.
enum { TDI_RING_BYTES = 256 << 10, TDI_MAX_RECORD_BYTES = TDI_RING_BYTES / 2 - 8 };

// The part of a received record after its header, still in the ring.
typedef struct tdi_body {
	const uint8_t *data;
	size_t size;
} tdi_body;

// A link's owner. It must not wait or poll.
typedef struct tdi_link_handler {
	// Takes one record, and passes the body of a call or a reply to tdi_link_decode. A failure ends the link.
	td_status (*receive)(void *owner, tdi_header header, tdi_body body);
	// Is the last call. The owner must not use the link afterwards.
	void (*ended)(void *owner, const tdi_failure *cause);
	// Unless it is NULL, comes before that, while the leases are still open.
	void (*ending)(void *owner, const tdi_failure *cause);
} tdi_link_handler;

// A range that the peer may use until it sends a release.
typedef struct tdi_lease {
	tdi_buffer *buffer; // NULL in a free slot
	uint64_t id;        // the slot in its low half, and a serial number above, so that a stale id is told apart
	size_t offset, size;
	bool shared;
	bool spent;       // its tensor has come back as the peer's last use of it, so it is no longer a loan
	bool unused;      // its call was taken back, so the peer never touches the range
	int64_t since;    // Unix time, or 0 until it is dated
	size_t next_free; // in a free slot
} tdi_lease;

typedef struct tdi_leases {
	tdi_lease *slots;
	size_t count, capacity;
	size_t open_count, first_free;
	uint32_t serial;
	size_t lent_bytes;
	bool changed; // since they were last dated
} tdi_leases;

// A segment with its id on the link: one that the peer has announced, or one that the peer has mapped.
typedef struct tdi_numbered_segment {
	tdi_list node; // the latest in use is first
	tdi_segment *segment;
	uint32_t id;
	tdi_link *link;
	tdi_segment_observer observer;
} tdi_numbered_segment;

//	OFFERED ──▶ OPEN ──▶ FAILING ──▶ ENDED
//	 hello sent   both hellos read   the bye is sent, and the next reader ends the link
typedef enum tdi_link_state { TDI_LINK_OFFERED, TDI_LINK_OPEN, TDI_LINK_FAILING, TDI_LINK_ENDED } tdi_link_state;

struct tdi_link {
	size_t references; // the endpoint's, and one for each buffer that is borrowed
	tdi_link_state state;
	tdi_failure cause;
	tdi_endpoint *endpoint;
	const tdi_link_handler *handler;
	void *owner;
	tdi_list node; // in one of the endpoint's lists

	int socket;
	int own_bell;      // that this end rings, or -1 if its wakes go on the socket
	int peer_bell;     // that the peer rings, or -1
	uint64_t features; // that both ends have offered
	tdi_segment *own, *peer, *peer_counters;
	tdi_word *sleep, *want_room, *peer_sleep, *peer_want_room;
	tdi_word *row, *peer_row;
	size_t row_index;

	// Sending.
	tdi_writer writer;
	uint64_t woken_epoch; // the peer's last sleep that was ended
	bool corked;          // a release waits for the record that is about to follow
	bool owes_reminder;   // a release was published while the peer slept
	tdi_list backlog;     // what the ring or the socket had no room for
	size_t backlog_bytes;
	tdi_list announced;
	uint32_t last_segment_id;
	tdi_leases leases;

	// Receiving.
	tdi_reader reader;
	size_t unreleased; // records that were read, whose room the peer has not been given back
	uint64_t epoch;    // counts this end's sleeps
	bool armed;        // the peer is asked to send wakes
	tdi_list mapped;
	size_t mapped_count;
	size_t borrowed_bytes;
	tdi_failure farewell; // the peer's reason for leaving

	// For shortage.c: the calls at its last look, and the least that was borrowed since the last collection.
	uint64_t seen_calls;
	size_t least_borrowed_bytes;
};

// link.c: a link's life.

// Starts a link on a socket, which it takes over, by sending a hello.
td_status tdi_link_offer(tdi_endpoint *endpoint, int socket, uint64_t features, tdi_link **link);
// Reads the peer's hello, which has been sent by now. Follow it with tdi_link_start, or with tdi_link_discard.
td_status tdi_link_accept(tdi_link *link);
// Has the endpoint read the link. If it fails, the link must be discarded.
td_status tdi_link_start(tdi_link *link, const tdi_link_handler *handler, void *owner, uint64_t id, int peer_pid);
// Tells the peer why the link ends. The first cause stands. The handler hears of it later.
void tdi_link_fail(tdi_link *link, td_status code, const char *why);
// Tears a link down, and tells its handler. It is for the endpoint, which must then discard the link.
void tdi_link_end(tdi_link *link);
// Leaves a link with no way to reach its peer but its ring.
void tdi_link_close_descriptors(tdi_link *link);
// Frees a link that has ended, or was never started.
void tdi_link_discard(tdi_link *link);
void tdi_link_release(tdi_link *link);

static inline bool tdi_link_has(const tdi_link *link, uint64_t feature) { return (link->features & feature) != 0; }
static inline bool tdi_link_open(const tdi_link *link) { return link->state == TDI_LINK_OPEN; }
static inline const tdi_word *tdi_link_peer_counters(const tdi_link *link) {
	return tdi_word_at(link->peer_counters, 0);
}
// Returns the calls that the peer has in flight on its other links.
size_t tdi_link_peer_load(const tdi_link *link);

// link_send.c

td_status tdi_check_record_size(const td_message *message, size_t limit);
// Does the part of sending a call or a reply that can fail. It returns TD_END if the link is not open.
td_status tdi_link_prepare(tdi_link *link, const td_message *message);
// Sends a message that was prepared, and moves its tensors to the peer. A call that may come back keeps the
// tensors that it returns.
void tdi_link_send(tdi_link *link, tdi_header header, td_message *message);
// Sends a message that was prepared, and leaves it its tensors, none of which was borrowed on this link.
void tdi_link_broadcast(tdi_link *link, tdi_header header, td_message *message);
// Sends a record that is only a header, unless the link is not open.
void tdi_link_notify(tdi_link *link, tdi_header header);
// Returns the memory for a record: in the ring, or else in the backlog.
uint8_t *tdi_link_reserve(tdi_link *link, size_t size);
// Shows the peer the reserved records and as much of the backlog as fits, and wakes the peer.
void tdi_link_publish(tdi_link *link);
// Publishes releases, which a sleeping peer that allows it is left to find along with the next record.
void tdi_link_publish_quietly(tdi_link *link);
// Wakes a peer that has left such releases unread.
void tdi_link_remind(tdi_link *link);
void tdi_link_wake(tdi_link *link);
// Reports whether the next record would have to wake the peer.
bool tdi_link_peer_asleep(const tdi_link *link);
// Returns the id of a segment that the peer has mapped, after passing it the segment if need be.
td_status tdi_link_announce(tdi_link *link, tdi_segment *segment, uint32_t *id);
void tdi_link_drop_unsent(tdi_link *link);

// link_receive.c. A failure of these must end the link.

td_status tdi_link_read_ring(tdi_link *link);
// Handles one message from the socket, and then the ring.
td_status tdi_link_read_socket(tdi_link *link);
// Follows a ring of the peer's bell, and handles the ring's records.
td_status tdi_link_rung(tdi_link *link);
td_status tdi_link_find_segment(tdi_link *link, uint32_t id, tdi_segment **segment);
// Asks the peer for a wake after its next record. The ring must be read afterwards.
void tdi_link_arm(tdi_link *link);
void tdi_link_disarm(tdi_link *link);
// Gives the peer back the room of the records that were read.
void tdi_link_release_room(tdi_link *link);
void tdi_link_unmap_all(tdi_link *link);

// leases.c

// Turns an entry's loan into a lease, and returns the lease's id.
uint64_t tdi_link_grant(tdi_link *link, tdi_entry *entry, bool shared);
// The result lasts until the next grant.
td_status tdi_link_find_lease(tdi_link *link, uint64_t id, tdi_lease **lease);
// Gives a call that the peer will never start its tensors again. A failure must end the link.
td_status tdi_link_take_back(tdi_link *link, td_message *call);
void tdi_link_end_lease(tdi_link *link, tdi_lease *lease, bool abandon);
// Follows the link's end, which is no release: the peer may be alive, and hold a view.
void tdi_link_abandon_leases(tdi_link *link);
// Publishes when the oldest lease was first seen.
void tdi_link_date_leases(tdi_link *link);
void tdi_link_borrow(tdi_link *link, size_t size);
void tdi_link_repay(tdi_link *link, uint64_t lease_id, size_t size, bool abandon);

// turns.c

// Comes before a stub's reply to a call that never starts.
void tdi_link_pass_turn(tdi_link *link, size_t slot);
// Comes before a stub touches a call's tensors. If it returns false, the call must not start, and the link is ending.
bool tdi_link_take_turn(tdi_link *link, size_t slot);
// Keeps the stub from starting any more calls.
void tdi_link_withdraw(tdi_link *link);
// Returns a slot's turn bit, which is false on a new link.
bool tdi_link_peer_turn(const tdi_link *link, size_t slot);

// codec.c

size_t tdi_record_bytes(const td_message *message);
// Fills a record, and turns each of the message's loans into a lease, or a return. Every segment is announced.
void tdi_link_encode(tdi_link *link, uint8_t *record, tdi_header header, td_message *message);
// Fills an empty message. It checks what keeps this process's memory safe, and not what the tensors hold.
td_status tdi_link_decode(tdi_link *link, tdi_header header, tdi_body body, const tdi_side *side, td_message *message);

#endif
