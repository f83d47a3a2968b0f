#include "scheduling.h"

#include <inttypes.h>

#include "counters.h"

// The fields of proto/tensorduct_control.proto.
enum {
	SCHEDULING_ROWS = 1,
	SCHEDULING_BATCHES,
	SCHEDULING_CALLERS_HOLD,
	SCHEDULING_ORDERING,
	SCHEDULING_LEVELS,
	SCHEDULING_DEFAULT_LEVEL,
	SCHEDULING_POLICIES,
	SCHEDULING_SEQUENCES,
	SCHEDULING_ITERATIVE,
};
enum { POLICY_LEVEL = 1, POLICY_MAX_CALLS, POLICY_TIMEOUT, POLICY_CALLER_TIMEOUTS, POLICY_DELAY };

enum { MAX_ID_BYTES = 128 };

static void add_policy(tdi_scheduling *scheduling, td_level_policy policy) {
	size_t capacity = 0;
	scheduling->policies = tdi_grow(scheduling->policies, &capacity, scheduling->policy_count + 1, sizeof policy);
	scheduling->policies[scheduling->policy_count++] = policy;
}

static td_status check_queue_policy(const td_queue_policy *policy) {
	if (policy->max_batch_rows < 0 || policy->batch_delay_ns < 0 || policy->max_wait_ns < 0 ||
	    (policy->batches && policy->max_batch_rows == 0)) {
		return tdi_fail(TD_INVALID_ARGUMENT,
		                "the queue's policy has a negative number, or batches with no max_batch_rows");
	}
	if (policy->default_priority > policy->priority_levels ||
	    (policy->priority_levels > 0 && policy->default_priority == 0)) {
		return tdi_fail(TD_INVALID_ARGUMENT,
		                "the queue's default priority %" PRIu64 " is not one of its %" PRIu64 " levels",
		                policy->default_priority, policy->priority_levels);
	}
	for (size_t i = 0; i < policy->level_policy_count; i++) {
		const td_level_policy *own = &policy->level_policies[i];
		if (own->level == 0 || own->level > policy->priority_levels || own->max_wait_ns < 0) {
			return tdi_fail(TD_INVALID_ARGUMENT,
			                "the queue's policy for level %" PRIu64
			                " has a negative limit, or is not for one of its %" PRIu64 " levels",
			                own->level, policy->priority_levels);
		}
	}
	const td_sequence_policy *sequences = &policy->sequences;
	if (sequences->seats > TDI_MAX_SEATS || (sequences->seats == 0 && (sequences->direct || sequences->iterative))) {
		return tdi_fail(TD_INVALID_ARGUMENT, "sequences need from 1 to %d seats, not %zu", TDI_MAX_SEATS,
		                sequences->seats);
	}
	if (sequences->max_idle_ns < 0 || !(sequences->least_utilization >= 0 && sequences->least_utilization <= 1)) {
		return tdi_fail(TD_INVALID_ARGUMENT,
		                "the sequences' max_idle_ns is negative, or their least_utilization is not from 0 to 1");
	}
	return TD_OK;
}

td_status tdi_scheduling_of(const td_queue_policy *policy, tdi_scheduling *scheduling) {
	bool sequences = policy->sequences.seats > 0;
	*scheduling = (tdi_scheduling){
		.max_batch_rows = policy->max_batch_rows,
		.batches = policy->batches,
		.callers_hold = policy->priority_levels > 1 || policy->delay || policy->level_policy_count > 0 || sequences,
		.preserve_ordering = policy->preserve_ordering,
		.sequences = sequences,
		.iterative = policy->sequences.iterative,
		.levels = policy->priority_levels,
		.default_level = policy->default_priority,
	};
	bool caller_timeouts = policy->caller_timeouts || sequences; // for the wait for a seat
	if (policy->max_calls > 0 || policy->max_wait_ns > 0 || caller_timeouts) {
		add_policy(scheduling,
		           (td_level_policy){0, policy->max_calls, policy->max_wait_ns, caller_timeouts, policy->delay});
	}
	for (size_t i = 0; i < policy->level_policy_count; i++) {
		add_policy(scheduling, policy->level_policies[i]);
	}
	return check_queue_policy(policy);
}

static uint64_t number_in(tdi_span message, uint32_t id) { return tdi_proto_find(message, id).number; }

static td_level_policy decode_policy(tdi_span message) {
	uint64_t max_calls = number_in(message, POLICY_MAX_CALLS), timeout = number_in(message, POLICY_TIMEOUT);
	return (td_level_policy){
		.level = number_in(message, POLICY_LEVEL),
		.max_calls = TDI_MIN(max_calls, INT32_MAX),
		.max_wait_ns = (int64_t)TDI_MIN(timeout, INT64_MAX / 2),
		.caller_timeouts = number_in(message, POLICY_CALLER_TIMEOUTS) != 0,
		.delay = number_in(message, POLICY_DELAY) != 0,
	};
}

tdi_scheduling tdi_scheduling_decode(tdi_span message) {
	uint64_t rows = number_in(message, SCHEDULING_ROWS);
	tdi_scheduling scheduling = {
		.max_batch_rows = (int64_t)TDI_MIN(rows, INT32_MAX),
		.batches = number_in(message, SCHEDULING_BATCHES) != 0,
		.callers_hold = number_in(message, SCHEDULING_CALLERS_HOLD) != 0,
		.preserve_ordering = number_in(message, SCHEDULING_ORDERING) != 0,
		.sequences = number_in(message, SCHEDULING_SEQUENCES) != 0,
		.iterative = number_in(message, SCHEDULING_ITERATIVE) != 0,
		.levels = number_in(message, SCHEDULING_LEVELS),
		.default_level = number_in(message, SCHEDULING_DEFAULT_LEVEL),
	};
	tdi_field field;
	while (tdi_proto_next(&message, &field)) {
		if (field.id == SCHEDULING_POLICIES) {
			add_policy(&scheduling, decode_policy(field.bytes));
		}
	}
	return scheduling;
}

static void put_unless_zero(tdi_bytes *out, uint32_t field, uint64_t value) {
	if (value != 0) {
		tdi_proto_put_number(out, field, value);
	}
}

tdi_bytes tdi_scheduling_encode(const tdi_scheduling *scheduling) {
	tdi_bytes out = {0};
	put_unless_zero(&out, SCHEDULING_ROWS, (uint64_t)scheduling->max_batch_rows);
	put_unless_zero(&out, SCHEDULING_BATCHES, scheduling->batches);
	put_unless_zero(&out, SCHEDULING_CALLERS_HOLD, scheduling->callers_hold);
	put_unless_zero(&out, SCHEDULING_ORDERING, scheduling->preserve_ordering);
	put_unless_zero(&out, SCHEDULING_LEVELS, scheduling->levels);
	put_unless_zero(&out, SCHEDULING_DEFAULT_LEVEL, scheduling->default_level);
	put_unless_zero(&out, SCHEDULING_SEQUENCES, scheduling->sequences);
	put_unless_zero(&out, SCHEDULING_ITERATIVE, scheduling->iterative);
	for (size_t i = 0; i < scheduling->policy_count; i++) {
		const td_level_policy *policy = &scheduling->policies[i];
		tdi_bytes message = {0};
		put_unless_zero(&message, POLICY_LEVEL, policy->level);
		put_unless_zero(&message, POLICY_MAX_CALLS, policy->max_calls);
		put_unless_zero(&message, POLICY_TIMEOUT, (uint64_t)policy->max_wait_ns);
		put_unless_zero(&message, POLICY_CALLER_TIMEOUTS, policy->caller_timeouts);
		put_unless_zero(&message, POLICY_DELAY, policy->delay);
		tdi_proto_put_message(&out, SCHEDULING_POLICIES, &message);
	}
	return out;
}

void tdi_scheduling_free(tdi_scheduling *scheduling) { free(scheduling->policies); }

// Returns 0 for a parameter that is not a positive integer.
static uint64_t natural_param(const td_message *call, const char *key) {
	td_param param;
	if (!td_message_find_param(call, key, &param)) {
		return 0;
	}
	return param.type == TD_PARAM_UINT || (param.type == TD_PARAM_INT && param.value.integer > 0) ? param.value.natural
	                                                                                              : 0;
}

static td_level_policy policy_at(const tdi_scheduling *scheduling, uint64_t level) {
	td_level_policy found = {0};
	for (size_t i = 0; i < scheduling->policy_count; i++) {
		const td_level_policy *policy = &scheduling->policies[i];
		if (policy->level == level || (policy->level == 0 && found.level == 0)) {
			found = *policy;
		}
	}
	return found;
}

// A call's own timeout can only shorten the default.
tdi_rank tdi_rank_of(const tdi_scheduling *scheduling, const td_message *call) {
	uint64_t level = scheduling->levels == 0 ? 0 : natural_param(call, "priority");
	if (level == 0 || level > scheduling->levels) {
		level = scheduling->default_level;
	}
	td_level_policy policy = policy_at(scheduling, level);
	int64_t timeout = policy.max_wait_ns > 0 ? policy.max_wait_ns : TD_FOREVER;
	uint64_t own = policy.caller_timeouts ? natural_param(call, "timeout") : 0;
	if (own > 0 && own < (uint64_t)(timeout / TDI_MICROSECOND)) {
		timeout = (int64_t)own * TDI_MICROSECOND;
	}
	return (tdi_rank){level, policy.max_calls, timeout, policy.delay};
}

td_status tdi_queue_is_full(size_t max_calls) {
	return tdi_fail(TD_UNAVAILABLE, "the queue is at its max_queue_size of %zu", max_calls);
}

uint64_t tdi_call_size(const tdi_scheduling *scheduling, const td_message *call, bool opens) {
	if (scheduling->sequences) {
		return opens;
	}
	const td_tensor *first = td_message_tensor(call, 0);
	if (!scheduling->batches || first == NULL || first->rank == 0) {
		return 1;
	}
	return (uint64_t)TDI_MAX(TDI_MIN(first->shape[0], scheduling->max_batch_rows), 1);
}

static td_status parse_id(const td_message *call, tdi_sequence_id *id) {
	td_param param;
	if (!td_message_find_param(call, "sequence_id", &param)) {
		return TD_OK;
	}
	if (param.type == TD_PARAM_INT || param.type == TD_PARAM_UINT) {
		id->number = param.value.natural; // gRPC clients have only a signed parameter for an id
		return TD_OK;
	}
	if (param.type != TD_PARAM_STRING) {
		return tdi_fail(TD_INVALID_ARGUMENT, "parameter 'sequence_id' must be an integer or a string");
	}
	if (param.value.string.size_bytes > MAX_ID_BYTES) {
		return tdi_fail(TD_UNIMPLEMENTED,
		                "parameter 'sequence_id' has %zu bytes, and cannot be longer than %d characters",
		                param.value.string.size_bytes, MAX_ID_BYTES);
	}
	id->text = param.value.string;
	return TD_OK;
}

static td_status parse_flag(const td_message *call, const char *key, bool *flag) {
	td_param param = {.type = TD_PARAM_BOOL};
	td_message_find_param(call, key, &param);
	if (param.type != TD_PARAM_BOOL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "parameter '%s' must be a bool", key);
	}
	*flag = param.value.boolean;
	return TD_OK;
}

td_status tdi_step_parse(const char *model, bool iterative, const td_message *call, tdi_step *result) {
	tdi_step step = {0};
	*result = step;
	td_status status = parse_id(call, &step.id);
	if (status != TD_OK) {
		return status;
	}
	if (!tdi_names_sequence(step.id)) {
		result->start = iterative;
		return iterative ? TD_OK
		                 : tdi_fail(TD_INVALID_ARGUMENT,
		                            "a request to model '%s' must specify a non-zero or non-empty correlation ID, as "
		                            "the parameter 'sequence_id'",
		                            model);
	}
	status = parse_flag(call, "sequence_start", &step.start);
	if (status == TD_OK) {
		status = parse_flag(call, "sequence_end", &step.end);
	}
	if (status == TD_OK) {
		*result = step;
	}
	return status;
}

bool tdi_sequence_id_equal(tdi_sequence_id a, tdi_sequence_id b) {
	return a.number == b.number && a.text.size_bytes == b.text.size_bytes &&
	       (a.text.size_bytes == 0 || memcmp(a.text.data, b.text.data, a.text.size_bytes) == 0);
}

tdi_sequence_id tdi_sequence_id_copy(tdi_sequence_id id) {
	id.text.data = tdi_duplicate(id.text.data, id.text.size_bytes);
	return id;
}

// It is 64-bit FNV-1a.
static uint64_t hash_bytes(uint64_t hash, const void *data, size_t size) {
	for (size_t i = 0; i < size; i++) {
		hash = (hash ^ ((const uint8_t *)data)[i]) * UINT64_C(0x100000001B3);
	}
	return hash;
}

uint64_t tdi_sequence_key(tdi_sequence_id id) {
	uint8_t number[8];
	tdi_put64(number, id.number);
	uint8_t kind = id.text.size_bytes > 0 ? 2 : 1;
	uint64_t hash = hash_bytes(UINT64_C(0xCBF29CE484222325), &kind, 1);
	return (kind == 2 ? hash_bytes(hash, id.text.data, id.text.size_bytes) : hash_bytes(hash, number, sizeof number)) |
	       1;
}

tdi_phrase tdi_sequence_phrase(tdi_sequence_id id) {
	tdi_phrase phrase = {""};
	if (id.text.size_bytes > 0) {
		tdi_phrase_add(&phrase, "\"%.*s\"", (int)id.text.size_bytes, id.text.data);
	} else {
		tdi_phrase_add(&phrase, "%" PRIu64, id.number);
	}
	return phrase;
}

td_status tdi_sequence_not_started(const char *model, tdi_sequence_id id) {
	return tdi_fail(TD_INVALID_ARGUMENT,
	                "sequence %s of model '%s' has not started, or has ended or expired; a caller must specify the "
	                "START flag on the first request of the sequence",
	                tdi_sequence_phrase(id).text, model);
}

void tdi_sequence_broken(tdi_failure *failure, tdi_sequence_id id, td_status code, const char *why) {
	tdi_failure_set(failure, code, "an earlier request of sequence %s has failed: %s", tdi_sequence_phrase(id).text,
	                why);
}
