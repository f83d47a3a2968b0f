// tensorduct.h: call and serve models in other processes on this host, through shared memory.
//
// A caller opens a td_model, fills a request, and gets a response:
//
//     td_model_open, td_request_new, td_message_alloc, td_request_call, td_message_find, td_message_free
//
// A stub opens a td_stub, and answers one td_job after another:
//
//     td_stub_open, td_stub_next, td_job_inputs, td_reply_new, td_message_alloc, td_reply_send, td_job_free
//
// A topic goes from each td_publisher to every td_subscriber:
//
//     td_publisher_open, td_draft_new, td_message_alloc, td_draft_send
//     td_subscriber_open, td_subscriber_next, td_message_find, td_message_free
//
// Errors. A function that can fail returns a td_status, and td_last_error has the reason. Its out
// parameters are set only with TD_OK. Like Go and Rust, the library aborts if it cannot allocate its own
// small structures. Lack of memory for a tensor is an ordinary error.
//
// Ownership. Each object is freed once, by its td_*_free, in any order: a response may outlive its model,
// and a view may outlive both. Every td_*_free takes NULL. Strings and arrays that you pass are copied,
// unless the function says otherwise.
//
// Threads. A message is for one thread at a time. Any thread may use any other object, also at the same
// time as others, but not while it is being freed. While any model, stub, publisher or subscriber is open,
// the library has one thread of its own, which blocks every signal and calls none of your code.
//
// Forks. In a forked child, a model or a publisher opens new links when it is next used. Calls that the
// child has inherited fail, and its stubs and subscribers are closed. Inherited memory stays valid, the
// child's writes to it are its own, and it is copied when it is sent. The parent never reuses memory that
// was in use at the fork.
//
// Signals. The first region that a process maps installs a handler for SIGBUS, which passes any fault
// outside a region to the handler before it.

#ifndef TENSORDUCT_H
#define TENSORDUCT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TD_API
#define TD_API __attribute__((visibility("default")))
#endif

// The number in the shared library's name. It rises when a struct or a function here changes.
#define TD_ABI_VERSION 0

// ---------------------------------------------------------------------------------------------------------
// Results and time
// ---------------------------------------------------------------------------------------------------------

// The failures are above zero, and are gRPC's status codes. The results below zero are not failures, and
// set no message.
typedef enum td_status {
	TD_END = -3,         // there is nothing more to read
	TD_INTERRUPTED = -2, // see td_options.interruptible; nothing has changed, so call again
	TD_AGAIN = -1,       // timeout_ns has passed; nothing has changed
	TD_OK = 0,
	TD_CANCELLED = 1,
	TD_UNKNOWN = 2,
	TD_INVALID_ARGUMENT = 3,
	TD_DEADLINE_EXCEEDED = 4,
	TD_NOT_FOUND = 5,
	TD_ALREADY_EXISTS = 6,
	TD_PERMISSION_DENIED = 7,
	TD_RESOURCE_EXHAUSTED = 8,
	TD_FAILED_PRECONDITION = 9,
	TD_ABORTED = 10,
	TD_OUT_OF_RANGE = 11,
	TD_UNIMPLEMENTED = 12,
	TD_INTERNAL = 13,
	TD_UNAVAILABLE = 14,
	TD_DATA_LOSS = 15,
	TD_UNAUTHENTICATED = 16
} td_status;

// Returns the reason for this thread's latest failure. The text lasts until the thread's next call of
// anything here but a td_*_free, and may be passed to that call.
TD_API const char *td_last_error(void);

// A parameter called timeout_ns says how long that one function may block: 0 for not at all, or TD_FOREVER.
#define TD_FOREVER INT64_MAX

// ---------------------------------------------------------------------------------------------------------
// Tensors
// ---------------------------------------------------------------------------------------------------------

typedef enum td_datatype {
	TD_BOOL = 1, // one byte, 0 or 1
	TD_UINT8 = 2,
	TD_UINT16 = 3,
	TD_UINT32 = 4,
	TD_UINT64 = 5,
	TD_INT8 = 6,
	TD_INT16 = 7,
	TD_INT32 = 8,
	TD_INT64 = 9,
	TD_FP16 = 10,
	TD_FP32 = 11,
	TD_FP64 = 12,
	TD_BYTES = 13, // each element is a 4-byte little-endian length, and then that many bytes
	TD_BF16 = 14
} td_datatype;

// Returns a name such as "FP32", or NULL for a value that is no datatype.
TD_API const char *td_datatype_name(td_datatype datatype);

// Returns the bytes of one element, or 0 for TD_BYTES and for a value that is no datatype.
TD_API size_t td_datatype_size(td_datatype datatype);

typedef enum td_byte_order { TD_HOST_ORDER = 0, TD_LITTLE_ENDIAN = 1, TD_BIG_ENDIAN = 2 } td_byte_order;

#define TD_MAX_RANK 64

// A view is one holder's right to use some memory, usually shared memory, until td_view_free.
typedef struct td_view td_view;

// A td_tensor describes a tensor, and owns nothing. Start from zeros, and set what you need.
//
// A tensor that you receive has been validated. It is row-major, aligned, and in this host's byte order.
// A faulty peer can still change memory that it shares with you, so check each length that you read from
// a BYTES tensor against size_bytes.
typedef struct td_tensor {
	const char *name;
	td_datatype datatype;
	td_byte_order order;
	int rank; // 0 for a scalar
	const int64_t *shape;
	const int64_t *strides; // in bytes, for each dimension; NULL for row-major, and always for TD_BYTES
	void *data;
	size_t size_bytes; // of the elements in row-major order; for a tensor that you send, 0 works it out
	td_view *view;     // that the data lies in, which lets the tensor be sent by reference; or NULL
	bool read_only;    // set on a tensor that you receive, if someone else can see its memory
} td_tensor;

TD_API void *td_view_data(const td_view *view);
TD_API size_t td_view_size(const td_view *view);

// Reports whether the view was given away with td_call_options.donate. It can then only be freed.
TD_API bool td_view_donated(const td_view *view);

TD_API void td_view_free(td_view *view);

// Maps the first size_bytes of any file for reading, such as a POSIX shared-memory object, so that requests
// can lend its data. You keep fd. A model that gets one tensor of a region can read all of the region. If
// the file is truncated, its lost pages read as zeros, and the calls that use the region fail.
TD_API td_status td_region_open(int fd, size_t size_bytes, td_view **view);

// ---------------------------------------------------------------------------------------------------------
// Declarations and options
// ---------------------------------------------------------------------------------------------------------

#define TD_ANY_RANK (-1)

// One input or output of a model.
typedef struct td_spec {
	const char *name;
	td_datatype datatype;
	int rank;             // or TD_ANY_RANK
	const int64_t *shape; // with -1 for a dimension of any size
	bool optional;        // a caller may leave out this input, or the model this output
} td_spec;

// All instances of a model must declare the same.
typedef struct td_declaration {
	const char *name;
	const td_spec *inputs;
	size_t input_count;
	const td_spec *outputs;
	size_t output_count;
	bool decoupled; // a call gets any number of responses
} td_declaration;

// The limits on the calls that wait at one priority level. The fields are as in td_queue_policy.
typedef struct td_level_policy {
	uint64_t level;
	size_t max_calls;
	int64_t max_wait_ns;
	bool caller_timeouts;
	bool delay;
} td_level_policy;

// Keeps the calls of each sequence in one instance, where they run one at a time, in order. A caller names a
// sequence with the parameter "sequence_id", an integer or a string, and sets "sequence_start" on the first
// call and "sequence_end" on the last. If the model has max_batch_rows, each call must have one row.
typedef struct td_sequence_policy {
	size_t seats;        // the most live sequences, up to 65,536; others wait for a seat. 0 for no sequences
	int64_t max_idle_ns; // a sequence expires this long after its last call has ended; 0 for never
	// A batch is the calls that wait and have the first one's shapes, in the order of their seats. Without
	// this, sequences' calls are batched like any others. It needs td_queue_policy.batches.
	bool direct;
	// A direct batch waits for up to batch_delay_ns until this fraction of the seats have a call.
	double least_utilization;
	// Each sequence is one call, which may run many times: see td_job_reschedule. The stub numbers a call
	// that has no id.
	bool iterative;
} td_sequence_policy;

// How a model's calls wait. All instances share one queue: a call goes to whichever is free first, and an
// instance counts as having as many workers as it has had threads waiting for jobs or running them. Order and
// limits are exact among the calls of one handle.
//
// All zeros is first come, first served, one call at a time, with no limit.
typedef struct td_queue_policy {
	// If this is not 0, the first dimension of every input counts rows. A call's inputs must agree on it,
	// and have from 1 to this many.
	int64_t max_batch_rows;
	// td_stub_next_batch gathers calls whose inputs have the same shapes, apart from their rows.
	bool batches;
	int64_t batch_delay_ns;        // how long the oldest call may wait for a fuller batch
	const int64_t *preferred_rows; // batch sizes that start at once; none means max_batch_rows
	size_t preferred_count;
	const char *const *ragged_inputs; // whose shapes may differ within a batch
	size_t ragged_count;
	size_t max_calls;     // a call that finds this many waiting fails with TD_UNAVAILABLE
	int64_t max_wait_ns;  // and so does a call that has waited for this long
	bool caller_timeouts; // or for the microseconds of its parameter "timeout", if that is shorter
	bool delay;           // such a call goes behind the others of its level, and does not fail
	// A call's parameter "priority" chooses a level from 1, the most urgent, to priority_levels. Any other
	// call has default_priority, which must be one of them.
	uint64_t priority_levels, default_priority;
	const td_level_policy *level_policies; // each replaces the four limits above for its level
	size_t level_policy_count;
	bool preserve_ordering; // a handle's calls end in the order in which they were made
	td_sequence_policy sequences;
} td_queue_policy;

// Start from td_default_options. Wherever options are taken, NULL means the defaults.
typedef struct td_options {
	// The daemon's socket. NULL means $TENSORDUCT_SOCKET, or else the daemon's own default.
	const char *socket;
	// The limit on the shared memory that a model's inputs, or a stub's outputs, take. 0 means the budget
	// of the daemon that started this process, or $TENSORDUCT_BUDGET, or else half the memory.
	size_t budget_bytes;
	// How long to poll before sleeping: 100 µs. Up to 1 ms is added for large tensors. 0 never polls.
	int64_t spin_ns;
	// How long work with no deadline waits for the daemon, an instance or memory: 30 s, or TD_FOREVER.
	int64_t wait_limit_ns;
	// Functions that take timeout_ns return TD_INTERRUPTED whenever a signal's handler may have run.
	bool interruptible;

	// For a model: a decoupled model may report an error and go on. See td_response_error.
	bool error_responses;
	// For a model: its calls are made while serving others, so they overdraw the budget and are never held
	// back. This is always so in a process that a daemon has started.
	bool nested;

	// For a stub: how long calls may take to finish after td_stub_stop: 5 s.
	int64_t drain_ns;
	// For a stub: an output whose datatype or shape departs from the declaration is sent as it is.
	bool lenient_outputs;
	// For a stub: it uses td_job_requeue after each response, so allocating need not wait for a reader.
	bool streams_take_turns;
	td_queue_policy queue;
} td_options;

TD_API td_options td_default_options(void);

// Reads a positive size such as "4096", "512MiB" or "1.5 GB".
TD_API td_status td_parse_size(const char *text, size_t *size_bytes);

// ---------------------------------------------------------------------------------------------------------
// Messages
// ---------------------------------------------------------------------------------------------------------

// A message holds tensors and parameters. You fill a request, a reply or a draft, and you read a response,
// a job's inputs or a topic's message.
typedef struct td_message td_message;

// Adds a tensor for you to fill. Set its name, datatype, rank and shape, and for TD_BYTES its size_bytes.
// This sets data and size_bytes. The memory may hold old bytes, and is yours until the message is sent.
//
// At the budget, a request waits for room, and a reply overdraws. An output that the caller did not
// request gets memory that is never sent.
TD_API td_status td_message_alloc(td_message *message, td_tensor *tensor, int64_t timeout_ns);

// What you promise about a tensor's memory. The more you promise, the less is copied.
typedef enum td_promise {
	// Nothing. A request copies the tensor at once. A reply sends the tensor by reference if every view of
	// its memory has been freed when the reply is sent, and otherwise copies it then.
	TD_MAY_CHANGE = 0,
	// You will never write to the memory again. It is copied only if it is an input that your own caller
	// has kept, and may rewrite.
	TD_NOT_BY_SENDER = 1,
	// For a request: nobody writes to the memory, or frees it, until the call has ended or been freed.
	TD_UNCHANGED = 2
} td_promise;

// Adds a tensor that exists. It goes by reference if it is row-major in this host's order, lies in a view
// of shared memory, and the promise allows that. Any other tensor is copied once.
//
// A request never waits here: if there is no room, the call waits for room after it is submitted. A reply
// drops an output that was not requested, untouched.
TD_API td_status td_message_add(td_message *message, const td_tensor *tensor, td_promise promise, int64_t timeout_ns);

typedef enum td_param_type {
	TD_PARAM_BOOL = 1,
	TD_PARAM_INT = 2,
	TD_PARAM_UINT = 3,
	TD_PARAM_FLOAT = 4,
	TD_PARAM_STRING = 5
} td_param_type;

// UTF-8 with a length. It need not end with a zero byte, and may hold some.
typedef struct td_text {
	const char *data;
	size_t size_bytes;
} td_text;

// Returns the text of a string that ends with a zero byte.
TD_API td_text td_text_of(const char *string);

typedef struct td_param {
	td_text key;
	td_param_type type;
	union {
		bool boolean;
		int64_t integer;
		uint64_t natural;
		double real;
		td_text string;
	} value;
} td_param;

// A message's parameters may take 64 KiB.
TD_API td_status td_message_set_param(td_message *message, const td_param *param);

// Reads the next parameter, or returns false. Start with *cursor at 0. Of two parameters with one key, the
// later stands. The texts last as long as the message.
TD_API bool td_message_next_param(const td_message *message, size_t *cursor, td_param *param);

// Finds the parameter that stands for a key, or returns false.
TD_API bool td_message_find_param(const td_message *message, const char *key, td_param *param);

// These read a message that you have received. A tensor lasts until the message is freed, or for a job's
// input, until the job's final reply. They return NULL if there is no such tensor.
TD_API size_t td_message_count(const td_message *message);
TD_API const td_tensor *td_message_tensor(const td_message *message, size_t index);
TD_API const td_tensor *td_message_find(const td_message *message, const char *name);

typedef enum td_access { TD_READ = 0, TD_WRITE = 1 } td_access;

// Takes a received tensor's memory out of its message, to keep. You must free tensor->view. The name and
// the shape are still the message's, whose own tensor is left with no data.
//
// With TD_WRITE the result is never read-only: memory that others can see is copied, or if it is a large
// input, mapped copy-on-write. An input that you keep never changes: if its caller may rewrite it, it
// becomes a real copy at the job's final reply.
TD_API td_status td_message_take(td_message *message, size_t index, td_access access, td_tensor *tensor);

// Frees a message that you have received, or one that was not sent.
TD_API void td_message_free(td_message *message);

// ---------------------------------------------------------------------------------------------------------
// Calling a model
// ---------------------------------------------------------------------------------------------------------

// A handle on all instances of one model. It follows them as they and the daemon come and go.
typedef struct td_model td_model;

// Something that a handle has been asked for, and that may take time: usually a call to the model.
typedef struct td_call td_call;

// Returns a handle once the daemon and an instance are up, or fails after the wait limit.
TD_API td_status td_model_open(const char *name, const td_options *options, td_model **model);

// Returns a handle at once. Its calls wait for an instance.
TD_API td_status td_model_new(const char *name, const td_options *options, td_model **model);

// Starts a wait for an instance, which ends with TD_END from td_call_next. limit_ns is as timeout_ns in
// td_call_options.
TD_API td_status td_model_await_link(td_model *model, int64_t limit_ns, td_call **call);

// Returns what the model declared when it was last linked, or NULL before its first link. The result lasts
// until td_model_free.
TD_API const td_declaration *td_model_declaration(td_model *model);

// Reports whether the handle has a link to an instance.
TD_API bool td_model_linked(td_model *model);

// Reports whether every instance is known to have finished with an input that you keep by the time of its
// final reply. That is so for stubs that use this library. A Go stub may keep such an input in place.
TD_API bool td_model_copies_kept_inputs(td_model *model);

// Says that a call is being prepared, so that an instance that sleeps is awake when the call comes.
// td_request_new and td_model_alloc do this too.
TD_API void td_model_rouse(td_model *model);

// Returns shared memory for inputs, which may hold old bytes. At the budget it waits for room.
TD_API td_status td_model_alloc(td_model *model, size_t size_bytes, int64_t timeout_ns, td_view **view);

// Starts the same wait without blocking. The call's one response has the memory as its one tensor.
TD_API td_status td_model_reserve(td_model *model, size_t size_bytes, td_call **call);

// Fails the calls in flight and all later ones, and ends the links. It may be called more than once.
TD_API void td_model_close(td_model *model);

// Closes the handle, and frees it.
TD_API void td_model_free(td_model *model);

// Returns an empty request. Make it when you are about to fill and send it. Its names, datatypes and
// shapes are checked against the model's declaration when it is sent.
TD_API td_message *td_request_new(td_model *model);

// Sets how many responses a decoupled model may send before they are read: from 1 to 4,096, and 16 by default.
// A stub of an earlier release keeps to 16.
TD_API td_status td_request_set_window(td_message *request, int64_t responses);

// All zeros, or NULL in its place, is a call for every output, with no deadline.
typedef struct td_call_options {
	const char *const *outputs; // that are requested
	size_t output_count;        // 0 means all
	td_text id;                 // your own name for the call, which the model can read
	int64_t timeout_ns;         // for the whole call, which the model can see; 0 for none
	bool donate;   // gives the model the views of the inputs that go by reference; free them only after this call
	bool timed;    // asks an ordinary model for a td_response_timing
	bool single;   // fails with TD_FAILED_PRECONDITION if the model is decoupled
	bool in_order; // never overtakes an earlier call of its priority that has this set
} td_call_options;

// Calls an ordinary model, and waits for its response, through any signal. It frees the request even if it fails.
TD_API td_status td_request_call(td_message *request, const td_call_options *options, td_message **response);

// Starts a call to a model of either kind, and frees the request even if it fails. It never waits: a call
// that lacks an instance, a slot or memory is sent when it has them.
TD_API td_status td_request_submit(td_message *request, const td_call_options *options, td_call **call);

// Returns the next response, or TD_END after the last, or the call's failure. A decoupled model is held
// back once 16 responses are unread.
TD_API td_status td_call_next(td_call *call, int64_t timeout_ns, td_message **response);

// Reports whether td_call_next would return at once. It never sleeps, but polls as td_options.spin_ns allows,
// unless that has lately been in vain.
TD_API bool td_call_ready(td_call *call);

// Tells the model to stop. After any responses that have arrived, td_call_next fails with TD_CANCELLED.
TD_API void td_call_cancel(td_call *call);

// Cancels the call unless it has ended, and frees it.
TD_API void td_call_free(td_call *call);

// Returns the error that a decoupled model has sent in place of outputs, or TD_OK.
TD_API td_status td_response_error(const td_message *response);

// Reports whether the model marked this response as the call's last. It may instead end the call later.
TD_API bool td_response_final(const td_message *response);

// What a stub says about the execution that answered a call.
typedef struct td_timing {
	int64_t busy_ns;
	int64_t batch_delay_ns; // in a queue that forms batches
	uint32_t batch_calls;
	uint32_t batch_rows; // 0 if the model has no batch dimension
} td_timing;

// Returns zeros unless the call was timed.
TD_API td_timing td_response_timing(const td_message *response);

// ---------------------------------------------------------------------------------------------------------
// Serving a model
// ---------------------------------------------------------------------------------------------------------

// One instance of a model.
typedef struct td_stub td_stub;

// One call, as its stub sees it.
typedef struct td_job td_job;

// Offers an instance to the daemon, now or when the daemon is up, and again if the daemon restarts.
TD_API td_status td_stub_open(const td_declaration *declaration, const td_options *options, td_stub **stub);

// Returns the next job, whose inputs are valid and as declared. Several threads may each run jobs. It
// returns TD_END once the stub has stopped, and a failure if the daemon refuses the model.
TD_API td_status td_stub_next(td_stub *stub, int64_t timeout_ns, td_job **job);

// Returns from 1 to capacity jobs that are to run together, by the stub's td_queue_policy.
TD_API td_status td_stub_next_batch(td_stub *stub, int64_t timeout_ns, td_job **jobs, size_t capacity, size_t *count);

// Takes no new calls, but those of live sequences. Go on serving until td_stub_next returns TD_END.
// A signal's handler may call this.
TD_API void td_stub_stop(td_stub *stub);

// Takes the oldest line that deserves a place in a log, such as why a link was closed, or returns false.
// The latest 64 are kept. An interruptible stub returns TD_INTERRUPTED when it has a new one.
TD_API bool td_stub_notice(td_stub *stub, char *text, size_t size_bytes);

typedef struct td_stub_usage {
	size_t budget_bytes;
	size_t used_bytes;     // of the budget, by this process
	uint64_t callers_ever; // links that the stub has accepted
} td_stub_usage;

TD_API td_stub_usage td_stub_get_usage(td_stub *stub);

// Ends the links, which cancels the jobs. It may be called more than once.
TD_API void td_stub_close(td_stub *stub);

// Closes the stub, and frees it.
TD_API void td_stub_free(td_stub *stub);

// The result is the job's own: do not free it.
TD_API td_message *td_job_inputs(td_job *job);

typedef struct td_job_info {
	uint64_t serial;     // differs for each job of this process
	uint64_t caller;     // the id of the caller's link
	td_text id;          // the caller's name for the call, which lasts as long as the job
	int64_t deadline_ns; // since the Unix epoch, or 0 for none
	bool resumed;        // the job has come back from td_job_requeue or td_job_reschedule
} td_job_info;

TD_API td_job_info td_job_get_info(const td_job *job);

// A job's place in its sequence.
typedef struct td_sequence_info {
	uint64_t number; // the id, unless it is a string
	td_text text;    // the id, or else empty; it lasts as long as the job
	bool start, end; // both are false once the job has been rescheduled
	size_t seat;     // below td_sequence_policy.seats
	// Differs for each start of a sequence in this stub. Keep a sequence's state by its seat, and drop the
	// state when the seat has a job of another generation: a sequence that expires has no last call.
	uint64_t generation;
} td_sequence_info;

// Returns false if the stub has no sequences.
TD_API bool td_job_get_sequence(const td_job *job, td_sequence_info *info);

// Reports whether the caller requested an output.
TD_API bool td_job_wants(const td_job *job, const char *output);

// Returns TD_OK, or why the job is no longer wanted: its caller has cancelled, died or run out of time.
TD_API td_status td_job_check(td_job *job);

// Returns shared memory for outputs to this job's caller, which may hold old bytes.
TD_API td_status td_job_alloc(td_job *job, size_t size_bytes, int64_t timeout_ns, td_view **view);

// Returns an empty reply.
TD_API td_message *td_reply_new(td_job *job);

typedef enum td_finality { TD_MORE = 0, TD_FINAL = 1 } td_finality;

// Sends a response. An ordinary model sends one, with TD_FINAL, that has every requested output that is not
// optional. A response for which the caller has no room yet is kept, and sent in its turn.
//
// It waits only for the memory of a copy. With TD_AGAIN or TD_INTERRUPTED the reply is still yours. With
// any other result the reply has been freed, and a failure has failed the job too.
TD_API td_status td_reply_send(td_message *reply, td_finality finality, int64_t timeout_ns);

// Waits until the responses that are kept for a slow reader take no more than backlog_bytes. Each counts
// as 4 KiB at least. Call it, or td_job_requeue, after each response with TD_MORE. It fails as td_job_check does.
TD_API td_status td_job_await_reader(td_job *job, size_t backlog_bytes, int64_t timeout_ns);

// Lets one thread serve many streams. td_stub_next returns the same job again once the caller has room for
// another response, or has cancelled. The job stays yours to free.
TD_API void td_job_requeue(td_job *job);

// Puts a job that has not ended at the back of the queue, to run again, in a batch with any others. It keeps
// its place in its sequence, and stays yours to free. A job that is cancelled meanwhile comes back too.
TD_API void td_job_reschedule(td_job *job);

// Says that no thread is working on the job for now, so that it does not count as running. The next call
// of its sequence may then start, as it may once the job has ended.
TD_API void td_job_set_aside(td_job *job);

// Each of these ends a job, and does nothing to a job that has ended. td_job_finish is for a decoupled
// model that has sent its last response with TD_MORE.
TD_API void td_job_finish(td_job *job);
TD_API void td_job_fail(td_job *job, td_status code, const char *message);

// Sends a decoupled model's error in place of a response. It ends the job unless the caller has asked for
// error responses, and reports whether the job goes on.
TD_API bool td_job_report(td_job *job, td_status code, const char *message);

// Fails the job unless it has ended, and frees it.
TD_API void td_job_free(td_job *job);

// ---------------------------------------------------------------------------------------------------------
// Topics
// ---------------------------------------------------------------------------------------------------------

// Sends messages to a topic's subscribers, and follows them as they and the daemon come and go.
typedef struct td_publisher td_publisher;

// Returns a publisher that is linked to the topic's present subscribers, or fails after the wait limit. After a
// second it goes on without a subscriber with TD_DROP.
TD_API td_status td_publisher_open(const char *topic, const td_options *options, td_publisher **publisher);

// These are the two halves of td_publisher_open. The first never waits. td_draft_send does the second too.
TD_API td_status td_publisher_new(const char *topic, const td_options *options, td_publisher **publisher);
TD_API td_status td_publisher_await_start(td_publisher *publisher, int64_t timeout_ns);

// Returns how many subscribers a message would go to now. In a forked child, call td_publisher_await_start first.
TD_API size_t td_publisher_subscribers(td_publisher *publisher);

// Returns shared memory for messages, which may hold old bytes. At the budget it waits for room.
TD_API td_status td_publisher_alloc(td_publisher *publisher, size_t size_bytes, int64_t timeout_ns, td_view **view);

// Returns an empty message to publish, for up to 512 tensors of any names. td_message_add waits for room if it
// must copy. It copies a region, and takes TD_UNCHANGED as TD_MAY_CHANGE: a subscriber may keep a tensor for ever.
TD_API td_message *td_draft_new(td_publisher *publisher);

// Gives the message to every subscriber, or with none, discards it. It waits, with no limit but timeout_ns, while
// a subscriber with TD_WAIT is full. donate is as in td_call_options.
//
// With TD_AGAIN or TD_INTERRUPTED nobody has the message, and the draft is still yours. With any other result the
// draft has been freed.
TD_API td_status td_draft_send(td_message *draft, bool donate, int64_t timeout_ns);

// Sends what is kept for slow subscribers, and ends the links. It waits, for up to the wait limit, only while the
// ring of a subscriber with TD_WAIT is full. It may be called more than once.
TD_API void td_publisher_close(td_publisher *publisher);

// Closes the publisher, and frees it.
TD_API void td_publisher_free(td_publisher *publisher);

// Receives a topic's messages, from all its publishers as they come and go.
typedef struct td_subscriber td_subscriber;

typedef enum td_when_full {
	TD_WAIT = 0, // nothing is lost, and the publisher is held back
	TD_DROP = 1  // the oldest unread message gives way, and counts as missed
} td_when_full;

// All zeros, or NULL in its place, has a depth of 16, and loses nothing.
typedef struct td_subscription {
	size_t depth; // how many of a publisher's messages may be unread, up to 1,024
	td_when_full when_full;
} td_subscription;

// Returns a subscriber that gets every message sent from then on, or fails after the wait limit.
TD_API td_status td_subscriber_open(const char *topic, const td_subscription *subscription, const td_options *options,
                                    td_subscriber **subscriber);

// These are the two halves of td_subscriber_open. The first never waits.
TD_API td_status td_subscriber_new(const char *topic, const td_subscription *subscription, const td_options *options,
                                   td_subscriber **subscriber);
TD_API td_status td_subscriber_await_start(td_subscriber *subscriber, int64_t timeout_ns);

// Returns the oldest unread message, to be freed. Its tensors are valid, and read-only if they are shared. It waits
// also while the topic has no publisher, and returns TD_END once the subscriber is closed.
TD_API td_status td_subscriber_next(td_subscriber *subscriber, int64_t timeout_ns, td_message **message);

// Returns how many messages have been dropped, or were not valid. It counts all that are older than the last one taken.
TD_API uint64_t td_subscriber_missed(td_subscriber *subscriber);

// Drops the unread messages, and leaves the topic. It may be called more than once.
TD_API void td_subscriber_close(td_subscriber *subscriber);

// Closes the subscriber, and frees it.
TD_API void td_subscriber_free(td_subscriber *subscriber);

// ---------------------------------------------------------------------------------------------------------
// Event loops
// ---------------------------------------------------------------------------------------------------------

// A poller stands for any number of calls, stubs and ends of topics with one descriptor. Use one for each
// event loop. A forked child must make its own.
typedef struct td_poller td_poller;

TD_API td_status td_poller_new(td_poller **poller);

// Returns the descriptor, which stays the poller's. When it is readable, call td_poller_collect.
TD_API int td_poller_fd(const td_poller *poller);

// Has td_poller_collect give the tag, once, when td_call_next or td_stub_next may no longer have to wait.
// Then call that with a timeout of 0, and watch again after TD_AGAIN. A new watch of a call or a stub
// replaces its last, and freeing it ends its watch.
TD_API td_status td_poller_watch_call(td_poller *poller, td_call *call, uint64_t tag);
TD_API td_status td_poller_watch_stub(td_poller *poller, td_stub *stub, uint64_t tag);

// These do the same for whichever function of a publisher, its drafts, or a subscriber has returned TD_AGAIN.
TD_API td_status td_poller_watch_publisher(td_poller *poller, td_publisher *publisher, uint64_t tag);
TD_API td_status td_poller_watch_subscriber(td_poller *poller, td_subscriber *subscriber, uint64_t tag);

// Reads what has arrived, and returns how many tags it has stored, which may be none. It never waits.
TD_API size_t td_poller_collect(td_poller *poller, uint64_t *tags, size_t capacity);

TD_API void td_poller_free(td_poller *poller);

// ---------------------------------------------------------------------------------------------------------
// For bindings to other languages
// ---------------------------------------------------------------------------------------------------------

// Blocks until someone may be short of shared memory that this process holds. A language with a garbage
// collector gives this a thread, which then collects, since garbage may be holding views.
TD_API void td_await_shortage(void);

// Returns the bytes of shared memory that this process has allocated or borrowed.
TD_API size_t td_held_bytes(void);

// Maps the memory of a view from td_job_alloc at a second address, for an allocator to hand to code that
// may keep it. Until the mirror is detached, it must be freed before the view is sent.
TD_API td_status td_view_mirror(td_view *view, td_view **mirror);

// Turns a mirror into a private copy at the same address. It loses no write of another thread's.
TD_API td_status td_view_detach(td_view *mirror);

// Leaves zeros in a view from td_job_alloc.
TD_API void td_view_erase(td_view *view);

#ifdef __cplusplus
}
#endif

#endif
