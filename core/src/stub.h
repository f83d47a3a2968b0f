// A stub's side: the instance, its link to each caller, and its jobs.

#ifndef TDI_STUB_H
#define TDI_STUB_H

#include "meet.h"
#include "memory.h"

typedef struct tdi_numbered_plan {
	uint32_t id;
	tdi_plan plan;
} tdi_numbered_plan;

// The link to one caller, with the jobs in flight on it.
typedef struct tdi_peer {
	size_t references; // the link's, and one for each job
	td_stub *stub;
	uint64_t id;
	int pid;
	tdi_link *link; // NULL once it has ended
	tdi_heap *heap; // likewise; its own, since whoever is lent one block can read the whole segment
	tdi_numbered_plan *plans;
	size_t plan_count, plan_capacity;
	uint32_t last_plan_id;
	bool urges_all;
	tdi_stall stall; // while its jobs are held
	tdi_list node;

	bool shared;            // its calls may be handed back
	tdi_list among_holders; // while it is holding calls
	bool owes_answer;       // to an invitation
	uint64_t received;      // the sizes of the calls that came while it was shared

	td_job *slots[TDI_MAX_CALLS];
} tdi_peer;

// Where a job is.
//
//	           over its share              td_job_set_aside
//	      HELD ◀────────────▶ QUEUED ──▶ RUNNING ──▶ ASIDE
//	                            ▲           │ td_job_requeue
//	                     credit └─ PARKED ◀─┘
//
// A job is also ASIDE before it is queued, as while it is behind another of its sequence.
typedef enum tdi_job_place {
	TDI_JOB_QUEUED,
	TDI_JOB_HELD,
	TDI_JOB_RUNNING,
	TDI_JOB_ASIDE,
	TDI_JOB_PARKED
} tdi_job_place;

// How far its replies have come. A job is CLOSING while its final reply waits behind others in the outbox.
typedef enum tdi_job_stage {
	TDI_NO_RESPONSE,
	TDI_AFTER_SMALL,
	TDI_AFTER_LARGE,
	TDI_CLOSING,
	TDI_ANSWERED
} tdi_job_stage;

typedef struct tdi_execution tdi_execution;
typedef struct tdi_seat tdi_seat;

struct td_job {
	size_t references; // its slot's, the user's, and one for each reply
	td_stub *stub;
	tdi_peer *peer;

	// Fixed on arrival.
	uint64_t id, serial;
	td_message *inputs;
	tdi_set wanted;
	int64_t deadline; // Unix time, or 0
	bool timed;
	int64_t arrived_at; // or 0 if a worker was waiting for it
	int64_t expires_at; // in the queue
	uint64_t level;
	int64_t rows; // or 0 if the model has no batch dimension
	tdi_step step;
	tdi_segment **regions; // that its inputs lie in
	size_t region_count, region_capacity;

	tdi_job_place place;
	tdi_list node; // in the queue, among those held, or behind others of its sequence
	bool started;  // the user has it
	atomic_bool resumed;
	atomic_bool rescheduled; // when it last came back, it was to run anew, and not to go on with a stream
	int64_t queued_at;       // from when a batch's delay counts
	int64_t waited_ns, ran_ns;
	bool urged;        // it is never held back for memory
	tdi_failure cause; // why it was cancelled

	tdi_seat *seat; // until its sequence may go on without it
	size_t seat_number;
	uint64_t generation;

	// Its latest execution.
	tdi_execution *execution; // while its clock runs
	pthread_t thread;
	int64_t started_at;
	uint32_t batch_calls, batch_rows;

	tdi_job_stage stage;
	int64_t window; // the credit when every response has been read
	int64_t credit;
	tdi_list outbox; // replies that wait for credit
	size_t outbox_bytes;
	tdi_stall stall;   // while its next response is held back, which may take many waits
	bool has_reported; // an error that did not end it
};

// Reports whether a job has come back only for its stream's next response.
static inline bool tdi_job_continues(const td_job *job) { return job->started && !job->rescheduled; }

typedef struct tdi_seats {
	tdi_seat **all; // with NULL for a seat that is free
	size_t used, capacity, live;
	tdi_list idle; // the longest idle is first
	tdi_timer expiry;
	uint64_t generations, last_own_id;
} tdi_seats;

//	SERVING ──▶ DRAINING ──▶ STOPPED      A refusal by the daemon, a fork or td_stub_close also stops it.
typedef enum tdi_stub_state { TDI_SERVING, TDI_DRAINING, TDI_STOPPED } tdi_stub_state;

struct td_stub {
	size_t references; // the user's, and one for each job
	tdi_schema *schema;
	td_options options; // with no socket, and with the queue's lists in `preferred_rows`, `ragged` and the schema
	int64_t *preferred_rows;
	tdi_set ragged;

	tdi_stub_state state;
	tdi_failure refusal;
	int64_t drain_end; // 0 until td_stub_next has seen that it is draining
	int stop_bell;
	tdi_port stop_port;
	tdi_endpoint endpoint;

	tdi_listing listing;
	tdi_timer quiet_wait;
	tdi_list peers;
	uint64_t peers_ever;

	tdi_list queue, held;
	size_t waiting_count; // of the jobs in those two that have not started
	size_t last_bytes;    // of the last job's inputs; the next is likely to be like it
	tdi_event changed;    // for td_stub_next
	tdi_event progress;   // of credit, cancels and memory
	tdi_timer review;
	int64_t next_expiry; // of a job that waits; it may be too early
	tdi_seats seats;

	size_t workers;      // the most threads that have been waiting for jobs or running them at once
	size_t busy_workers; // executions that are under way
	size_t free_workers; // threads in td_stub_next
	size_t shared_links;
	tdi_list holders;  // callers that hold calls
	tdi_peer *invited; // or NULL
	int64_t invited_room;
	tdi_timer invitation_end;

	tdi_list notices;
	size_t notice_count;
	bool has_new_notice;
	tdi_set departed; // outputs that were sent though they depart from the declaration
};

// stub.c

void tdi_stub_release(td_stub *stub);
void tdi_stub_notice(td_stub *stub, const char *format, ...) TDI_PRINTF(2, 3);
// Follows the end of anything that a drain waits for.
void tdi_stub_note_progress(td_stub *stub);
// Stops the stub. The reason is td_last_error.
void tdi_stub_refused(td_stub *stub, td_status code);

// register.c

void tdi_registration_start(td_stub *stub);
// Stays registered, if it is, only so that handles can link to it for its sequences.
void tdi_registration_retire(td_stub *stub);
void tdi_registration_stop(td_stub *stub);

// peer.c

// Takes over a socket, on which the caller's hello waits.
td_status tdi_peer_accept(td_stub *stub, int socket, int pid, uint64_t *id);
td_status tdi_peer_add_plan(td_stub *stub, uint64_t link_id, tdi_span plan, uint64_t *id);
void tdi_peer_release(tdi_peer *peer);
// Returns the size of the replies, sent or prepared, that the caller has not released.
size_t tdi_peer_held_bytes(const tdi_peer *peer);

// queue.c

td_status tdi_queue_init(td_stub *stub, const td_queue_policy *policy);
// Checks a job that has just arrived against the policy.
td_status tdi_queue_admit(td_job *job);
// Queues such a job. A batch's delay counts from `since`.
void tdi_queue_enter(td_job *job, int64_t since);
// Puts a job that has started at the back of the queue.
void tdi_queue_resume(td_job *job);
// Takes a job out of the queue, or from among those held, if it is there.
void tdi_queue_remove(td_job *job);
// Moves the jobs that are to run next to `jobs`, and returns their number. With none, *look_again is when
// there will be some, even if nothing is signalled. A capacity of 0 only asks whether there are any. `now` is 0
// unless the clock has just been read.
size_t tdi_queue_take(td_stub *stub, td_job **jobs, size_t capacity, int64_t now, int64_t *look_again);
// Reports whether a job must make no more outputs for now, because of the replies that its caller holds.
bool tdi_queue_holds_back(td_job *job);
// Lets held jobs go on, or fails them, and fails those that have waited for too long.
void tdi_queue_review(td_stub *stub);

// job.c

extern tdi_stock tdi_spare_jobs;

void tdi_job_release(td_job *job);
// Is td_job_check, with no look at the link.
td_status tdi_job_check(const td_job *job);
// Drops a job that has not started, and tells one that has.
void tdi_job_cancel(td_job *job, td_status code, const char *why);
// Checks the contents of a job's inputs. Call it without the lock.
td_status tdi_job_accept(td_job *job);
// Fails a job whose inputs are wrong, or whose time was up before it started.
void tdi_job_refuse(td_job *job, td_status code, const char *why);
// Frees the job's worker, and lets its sequence go on.
void tdi_job_set_aside(td_job *job);
// Frees the job's slot, which the caller may use again once it has the final reply.
void tdi_job_vacate(td_job *job);
// Fails if the model may have read zeros in place of an input.
td_status tdi_job_check_regions(const td_job *job);
// Returns a buffer with no reference. `holding` is what was allocated for the same reply.
td_status tdi_job_alloc(td_job *job, size_t size, size_t holding, int64_t until, tdi_buffer **buffer);

// execution.c

// `rows` is 0 if the model has no batch dimension.
void tdi_execution_begin(td_stub *stub, td_job **jobs, size_t count, uint32_t rows, int64_t now);
// These two stop a job that is running, and do nothing to another. The second returns the time, which it reads.
void tdi_job_stop_working(td_job *job);
int64_t tdi_job_stop_clock(td_job *job);
// The first comes before a job's final reply, and the second after.
void tdi_job_count_outcome(td_job *job, td_status code);
void tdi_job_count_times(td_job *job, td_status code);

// sharing.c

void tdi_sharing_init(td_stub *stub);
void tdi_sharing_choose_attention(td_stub *stub);
// With no shared link, publishes the room of an idle stub, so that a handle which begins to share tries it.
void tdi_sharing_publish_idle(td_stub *stub);
// These three are for a stub with a shared link. The second first hands back the jobs that cannot start, and so
// does the third, which follows each call.
void tdi_sharing_review_room(td_stub *stub);
void tdi_sharing_shed(td_stub *stub);
void tdi_sharing_note_arrival(tdi_peer *peer);
// Follows any change in the room. It takes no job from any list.
static inline void tdi_sharing_changed(td_stub *stub) {
	if (stub->shared_links > 0) {
		tdi_sharing_review_room(stub);
	}
}
// Ends a job that has not started, and is in no sequence.
void tdi_hand_back(td_job *job);
// Takes a share, an offer or an answer.
void tdi_sharing_receive(tdi_peer *peer, tdi_header header);
// Follows the end of a link.
void tdi_sharing_forget(tdi_peer *peer);

// seats.c

void tdi_seats_init(td_stub *stub);
void tdi_seats_free(td_stub *stub);
// Puts a job at the end of its sequence, or fails. It returns TD_AGAIN if the job is to be handed back.
td_status tdi_seats_admit(td_job *job);
// Lets the sequence of a job, if it has one, go on. Unless `gap` is TD_OK, the model has not seen the job, for that
// reason. The job must be in no list.
void tdi_seats_leave(td_job *job, td_status gap, const char *why);

// outbox.c

// Returns an empty reply.
td_message *tdi_reply_new(td_job *job);
// Sends a reply, which it takes over, in its turn. Its flags and its code are set. After a final one, it drops any
// other.
td_status tdi_outbox_post(td_job *job, td_message *reply);
// Posts a final reply with an error.
void tdi_outbox_fail(td_job *job, td_status code, const char *why);
// Sends what there is now credit for.
void tdi_outbox_flush(td_job *job);

#endif
