// A caller's side: the handle, its link to each instance, and its calls.

#ifndef TDI_MODEL_H
#define TDI_MODEL_H

#include "meet.h"
#include "memory.h"

// How long a slow or stopped peer may hold up work that another instance could take.
#define TDI_PATIENCE (100 * TDI_MILLISECOND)

// The usual length of something that recurs: the median of its last five lengths.
typedef struct tdi_forecast {
	int64_t latest[5];
	size_t count;
} tdi_forecast;

static inline void tdi_forecast_add(tdi_forecast *forecast, int64_t length) {
	forecast->latest[forecast->count++ % TDI_COUNT(forecast->latest)] = length;
}
// Returns -1 until a length has been added.
int64_t tdi_forecast_usual(const tdi_forecast *forecast);

// A call that the stub has not finished.
typedef struct tdi_slot {
	uint64_t id;   // 0 if the slot is free
	td_call *call; // NULL if the caller has given up
	int64_t sent_at;
	int64_t weight;   // the calls that its latency stands for; 0 if it is not timed
	bool turn;        // the value of the stub's turn bit once the latest call has started
	size_t next_free; // in a free slot
} tdi_slot;

//	RESTING ──▶ DIALLING ──▶ USABLE ──▶ DRAINING ──▶ RETIRED
//	                                    no new calls  closes after its last call
//
// After a failure or the link's end, it is RESTING, for as long as it is listed.
typedef enum tdi_conn_state { TDI_RESTING, TDI_DIALLING, TDI_USABLE, TDI_CONN_DRAINING, TDI_RETIRED } tdi_conn_state;

// One instance, with the link to it and the calls in flight on that.
typedef struct tdi_conn {
	tdi_list node;
	td_model *model;
	uint64_t instance;
	bool listed; // by the daemon
	bool other;  // it is listed only for its sequences
	bool is_new; // its first attempt to link has not ended

	tdi_conn_state state;
	tdi_pace pace;
	tdi_timer timer; // for the next attempt
	tdi_dial dial;

	tdi_link *link;
	uint64_t link_id;
	int pid;
	const tdi_schema *schema;

	tdi_slot *slots;
	size_t slot_count, slot_capacity;
	size_t in_flight, first_free;
	uint64_t serial;
	bool slow; // the last call that was timed
	tdi_forecast call_time;
	bool passed_over; // in the current choice of an instance

	bool shared;        // the stub may hand calls back
	bool offered;       // the stub knows that the handle holds calls
	uint64_t sent_size; // of the calls that were sent while it was shared

	tdi_list plans; // the latest in use is first
	size_t plan_count, preparing_count;
	tdi_pace plan_pace;
	tdi_timer plan_retry;
} tdi_conn;

static inline bool tdi_is_linked(const tdi_conn *conn) { return conn->state >= TDI_USABLE; }
static inline bool tdi_takes_calls(const tdi_conn *conn) { return conn->state == TDI_USABLE && !conn->other; }
// Reports whether an instance that is linked publishes its sequences.
static inline bool tdi_keeps_sequences(const tdi_conn *conn) {
	return conn->schema->scheduling.sequences && tdi_link_has(conn->link, TDI_FEATURE_QUEUE);
}

// A sequence that a handle has calls of.
typedef struct tdi_sequence {
	tdi_list node;
	tdi_sequence_id id;
	uint64_t key;
	size_t calls;         // that have not ended
	tdi_conn *conn;       // that the latest of those went to, or NULL
	td_call *opening;     // which has no seat yet, and holds up the rest
	uint64_t blocked_in;  // the last pass along the line that left one of its calls behind
	uint64_t reopened_in; // the last rescue, numbered as a pass, that took back a start of it
} tdi_sequence;

// A DORMANT handle is a forked child's, and opens again at its next use.
typedef enum tdi_model_state { TDI_MODEL_DORMANT, TDI_MODEL_OPEN, TDI_MODEL_CLOSED } tdi_model_state;

struct td_model {
	size_t references; // the user's, and one for each call and message
	char *name;
	uint64_t features; // that its links offer
	tdi_model_state state;
	tdi_endpoint endpoint;
	tdi_heap *heap; // one for all instances, so that the choice of one can follow the writing

	tdi_session session;
	tdi_rpc watch;
	bool has_list;              // of the instances, from the current daemon
	char running_models[640];   // the daemon's words for the other models, while this model has no instance
	tdi_list conns;             // by instance, so that every handle's calls meet in one batch
	bool sharing;               // the conns that take calls are shared
	tdi_conn *sole;             // the only one that takes calls, unless it is shared; or NULL
	tdi_conn *last_resort;      // the last instance, which drains; or NULL
	uint64_t last_resort_order; // of the last call that it takes
	tdi_failure link_failure;   // why the last link failed to open
	tdi_failure link_loss;      // why the last link ended
	int64_t linked_at;          // when it last went from no link to one
	tdi_list schemas;           // all that it has met, since users may hold them
	const tdi_schema *schema;   // of the newest link

	// Calls that wait for an instance, its room, a plan, a slot or memory. They are in order of priority, then
	// those that have not timed out before those that have, and then by age.
	tdi_list line;
	size_t calls_in_line;             // to the model
	size_t ready_in_line;             // of those, the ones that need no memory
	size_t ordered_in_line;           // and the ones that are in_order
	size_t needy_in_line;             // all that wait for a link or for memory
	size_t hungry_in_line;            // all that wait for memory
	uint64_t passes;                  // along the line
	uint64_t calls_made, latest_sent; // as in a call's `order`
	tdi_list unfinished;              // calls, if the model preserves ordering
	tdi_list sequences;
	tdi_list losses; // of sequences, with their links; the latest is first
	size_t loss_count;
	int64_t line_moved_at;
	tdi_chore advance;
	tdi_timer review, merge;

	int64_t begun_at; // when the request that is being filled was begun, or 0 if that is not measured
	tdi_forecast fill_time;
};

typedef enum tdi_call_kind { TDI_FOR_RESPONSES, TDI_FOR_LINK, TDI_FOR_MEMORY } tdi_call_kind;
typedef enum tdi_call_state { TDI_NEW, TDI_IN_LINE, TDI_SENT, TDI_ENDED } tdi_call_state;

struct td_call {
	td_model *model;
	tdi_call_kind kind;
	tdi_call_state state;
	int64_t deadline; // or TD_FOREVER
	tdi_event changed;
	tdi_list responses;  // that are unread
	tdi_failure failure; // to follow them

	uint64_t order; // among the handle's calls
	tdi_list turn;  // among the unfinished

	// Until it is sent, or may be sent again.
	tdi_list node;
	td_message *request;
	td_call_options options; // whose outputs are the request's own
	bool hungry;             // it needs memory
	tdi_need need;           // of a call for memory
	tdi_claim claim;
	const char *starved_input;
	bool awaited;          // someone has waited for it
	int64_t awaited_since; // in line, or 0

	// Its standing in the line.
	int64_t made_at; // or 0 if it went straight to a lone instance
	bool enrolled;   // the model's scheduling has been applied to it
	tdi_rank rank;
	bool delayed;           // its timeout has passed, and the policy keeps it
	tdi_sequence *sequence; // or NULL
	bool opens;             // it starts a sequence
	tdi_failure doom;       // why it must not be sent

	// What its names came to.
	const tdi_schema *schema;
	tdi_plan plan;

	// While it is in flight.
	tdi_conn *conn;
	uint64_t id;
	size_t sent_bytes;
	uint32_t window; // that the call has asked for
	uint32_t credit; // responses that the stub may still send
	uint32_t taken;  // responses read since the last credit
	int rescues;     // from links that have ended
	bool answered;   // a response has come
};

static inline bool tdi_is_starved(const td_call *call) { return tdi_listed(&call->claim.node); }
// Reports whether a call in line may go to any instance, and so is not behind others of its sequence.
static inline bool tdi_seeks_instance(const td_call *call) {
	return call->sequence == NULL || call->sequence->opening == call;
}

// model.c

// Opens a dormant handle, and fails for one that is closed.
td_status tdi_model_use(td_model *model);
void tdi_model_release(td_model *model);
void tdi_model_rouse(td_model *model);
// Returns an empty response.
td_message *tdi_response_new(td_model *model);
// Is the `disown` of a message that a model owns.
void tdi_model_disown(td_message *message);

// instances.c

void tdi_instances_start(td_model *model);
// Comes before the endpoint is closed.
void tdi_instances_stop(td_model *model);
// Follows the end of a conn's link.
void tdi_instance_unlinked(tdi_conn *conn);
bool tdi_instances_linked(const td_model *model);
bool tdi_instances_opening(const td_model *model);
// Reports whether there are links, all with as many calls as they can carry.
bool tdi_instances_saturated(const td_model *model);
// Says what a call that has its memory is waiting for.
td_status tdi_instances_obstacle(const td_model *model);

// conn.c

extern const tdi_link_handler tdi_conn_handler;

// Puts a call in flight. It returns TD_END if the link has ended.
td_status tdi_conn_send(tdi_conn *conn, td_call *call, uint32_t plan_id);
// Takes no more calls, and closes the link once the last has ended.
void tdi_conn_retire(tdi_conn *conn);
// Closes the link if it is draining or retired, and has no more use.
void tdi_conn_close_if_done(tdi_conn *conn);

// dispatch.c

// Returns the conn that the next call is to go to, among those with room that were not passed over, or NULL.
tdi_conn *tdi_best_conn(const td_model *model);
// Reports whether a call is for an instance that drains, for lack of any other.
bool tdi_is_last_resort(const tdi_conn *conn, const td_call *call);
// These send a call that has its memory, or return TD_AGAIN. The second returns TD_END if another instance
// should be tried.
td_status tdi_dispatch(td_call *call);
td_status tdi_dispatch_to(tdi_conn *conn, td_call *call);
// Follows a change in which conns take calls.
void tdi_dispatch_review_conns(td_model *model);
void tdi_dispatch_share(tdi_conn *conn, bool shared);
void tdi_dispatch_choose_attention(td_model *model);
// Recalls the calls that wait for a fuller batch in one instance while an earlier instance gathers too.
void tdi_dispatch_merge_batches(tdi_timer *timer);
// Has the instances invite the handle when they have room.
void tdi_dispatch_publish(td_model *model);
// Gives an instance that has invited the handle the first calls of the line.
void tdi_dispatch_answer(tdi_conn *conn, uint32_t room);

// sequences.c

void tdi_sequence_join(td_call *call, tdi_sequence_id id);
// Takes a sequence's first call in line. It sends the call to the sequence's instance, or fails, or returns TD_AGAIN.
// The call may then have begun to seek an instance.
td_status tdi_sequence_route(td_call *call);
void tdi_sequence_sent(td_call *call);
// Lets the calls behind an opening call go.
void tdi_sequence_seated(td_call *call);
void tdi_sequence_take_back(td_call *call);
// Comes as a call ends, once it has its failure. `completed` says that the model has answered it in full.
void tdi_sequence_leave(td_call *call, bool completed);
td_status tdi_sequence_lost(const tdi_sequence *sequence, const char *why);
// Returns the number of calls in line that do not seek an instance.
size_t tdi_sequences_behind(const td_model *model);
// Follows the end of a link.
void tdi_sequences_note_loss(tdi_conn *conn, const tdi_failure *cause);
void tdi_sequences_forget_losses(td_model *model);

// patience.c

// Sets the timer for a call in line.
void tdi_patience_watch(td_call *call);
// Fails the calls whose time is up.
void tdi_patience_review(td_model *model);

// plans.c

typedef enum tdi_plan_state { TDI_PLAN_READY, TDI_PLAN_PREPARING, TDI_PLAN_OVERDUE } tdi_plan_state;

// Finds a plan's id. If the stub lacks the plan, it starts preparing it.
tdi_plan_state tdi_plans_find(tdi_conn *conn, const tdi_plan *plan, uint32_t *id);
// Asks again for the plans that a daemon's absence has held up.
void tdi_plans_resume(tdi_conn *conn);
void tdi_plans_init(tdi_conn *conn);
void tdi_plans_clear(tdi_conn *conn);

// line.c

void tdi_line_init(td_model *model);
// Checks a request against a declaration, and numbers its inputs.
td_status tdi_line_resolve(td_call *call, const tdi_schema *schema);
// Does what a new call asks for, or puts the call in line.
td_status tdi_line_start(td_call *call);
// Puts a call in its place in line.
void tdi_line_join(td_call *call);
// Applies the model's scheduling to the calls that were made before it was known.
void tdi_line_enroll_all(td_model *model);
// Returns the first call that any instance could take now, or NULL.
td_call *tdi_line_first(const td_model *model);
// Follows any change that may let a call in line go ahead.
static inline void tdi_line_nudge(td_model *model) {
	if (!tdi_list_empty(&model->line)) {
		tdi_chore_request(&model->advance);
	}
}
// Does nothing to a call that is not in line.
void tdi_line_leave(td_call *call);
// Starts the wait limit of a call in line.
void tdi_line_await(td_call *call);

// call.c

td_call *tdi_call_new(td_model *model, tdi_call_kind kind, int64_t timeout_ns);
// Starts a new call, and frees it if that fails.
td_status tdi_call_start(td_call *call, td_call **result);
// Ends a call that is not in flight, or no longer. Unless the code is TD_OK, `why` is the failure's message.
void tdi_call_end(td_call *call, td_status code, const char *why);
// The same for a call that the model has answered in full.
void tdi_call_complete(td_call *call);
// Gives up on a call. Its slot and its inputs stay the stub's until the stub says otherwise.
void tdi_call_abort(td_call *call, td_status code, const char *why);
// Is td_call_next, without the check of the response.
td_status tdi_call_next(td_call *call, int64_t until, td_message **response);
// Checks a response to a call, and frees it if it is wrong. Call it without the lock.
td_status tdi_response_accept(const char *model, const tdi_set *requested, td_message *response);
void tdi_call_free(td_call *call);
// Returns memory with one view, after waiting for room if need be.
td_status tdi_model_alloc(td_model *model, tdi_need need, int64_t timeout_ns, td_view **view);

#endif
