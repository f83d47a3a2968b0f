// Sends a job's replies in their order, as its caller gives credit, and ends the job with the final one.

#include "extensions.h"
#include "stub.h"

// What a small reply counts as, so that a limit in bytes also bounds their number.
enum { LEAST_REPLY_BYTES = 4 << 10 };
#define MAX_OUTBOX_BYTES ((size_t)4 << 30) // for a model that never waits for its reader

static size_t weight_of(const td_message *reply) {
	return TDI_MAX(tdi_message_payload_bytes(reply) + reply->extensions.size, LEAST_REPLY_BYTES);
}

static bool is_final(const td_message *reply) { return (reply->flags & TDI_FINAL) != 0; }

// Comes before the final reply, which its caller may follow at once with another call.
static void settle(td_job *job, td_status code) {
	tdi_job_count_outcome(job, code);
	if (!job->started && job->peer->link != NULL) {
		tdi_link_pass_turn(job->peer->link, tdi_slot_of(job->id));
	}
	tdi_job_set_aside(job);
}

static void end_job(td_job *job, td_status code) {
	tdi_word *counters = job->stub->endpoint.counters;
	tdi_count(&counters[TDI_CALLS], 1);
	tdi_count(&counters[TDI_FAILED], code != TD_OK);
	if (job->peer->link != NULL) {
		tdi_count(&job->peer->link->row[TDI_ROW_CALLS], 1);
	}
	tdi_job_count_times(job, code);
	TDI_EACH (node, &job->outbox) {
		tdi_message_free(TDI_OWNER(node, td_message, node));
	}
	job->outbox_bytes = 0;
	tdi_job_vacate(job);
}

// A link that has ended takes anything.
static td_status put_on_link(td_job *job, td_message *reply) {
	if (is_final(reply) && job->inputs->mapped) {
		tdi_views_detach(job->serial);
	}
	tdi_link *link = job->peer->link;
	td_status status = reply->code == TD_OK ? tdi_job_check_regions(job) : TD_OK;
	if (status == TD_OK) {
		status = link == NULL ? TD_END : tdi_link_prepare(link, reply);
	}
	if (status > TD_OK) {
		return status;
	}
	if (is_final(reply)) {
		settle(job, reply->code);
	}
	if (status == TD_OK) {
		tdi_header header = {.kind = TDI_REPLY, .flags = reply->flags, .arg = (uint32_t)reply->code, .id = job->id};
		tdi_link_send(link, header, reply);
	}
	return TD_OK;
}

static td_message *error_reply(td_job *job, td_status code, const char *why) {
	td_message *reply = tdi_reply_new(job);
	reply->flags = TDI_FINAL;
	reply->code = code;
	tdi_extensions_add_error(&reply->extensions, why);
	return reply;
}

// Sends and frees a reply whose turn has come. If that fails, so does the job.
static td_status send_now(td_job *job, td_message *reply) {
	td_status status = !is_final(reply) && job->cause.code != TD_OK ? tdi_job_check(job) : put_on_link(job, reply);
	if (status != TD_OK) {
		send_now(job, error_reply(job, status, td_last_error())); // so small a record always fits
	} else if (is_final(reply)) {
		end_job(job, reply->code);
	} else {
		job->credit--;
	}
	tdi_message_free(reply);
	return status;
}

static bool has_credit_for(const td_job *job, const td_message *reply) {
	return is_final(reply) || job->credit > 0 || job->cause.code != TD_OK;
}

void tdi_outbox_flush(td_job *job) {
	job->references++;
	while (!tdi_list_empty(&job->outbox) && has_credit_for(job, TDI_OWNER(job->outbox.next, td_message, node))) {
		td_message *reply = TDI_OWNER(job->outbox.next, td_message, node);
		tdi_list_remove(&reply->node);
		job->outbox_bytes -= weight_of(reply);
		send_now(job, reply);
	}
	tdi_job_release(job);
}

td_status tdi_outbox_post(td_job *job, td_message *reply) {
	if (job->stage >= TDI_CLOSING) {
		td_status status =
			job->cause.code != TD_OK ? tdi_job_check(job) : tdi_fail(TD_FAILED_PRECONDITION, "the job has ended");
		tdi_message_free(reply);
		return status;
	}
	if (is_final(reply)) {
		job->stage = TDI_CLOSING;
	} else {
		job->stage = tdi_message_payload_bytes(reply) > TDI_SMALL_BYTES ? TDI_AFTER_LARGE : TDI_AFTER_SMALL;
	}
	if (tdi_list_empty(&job->outbox) && has_credit_for(job, reply)) {
		return send_now(job, reply);
	}
	if (job->outbox_bytes > MAX_OUTBOX_BYTES) {
		tdi_fail(TD_RESOURCE_EXHAUSTED, "over 4 GiB of responses wait for a caller that is not reading them");
		send_now(job, error_reply(job, TD_RESOURCE_EXHAUSTED, td_last_error()));
		tdi_message_free(reply);
		return TD_RESOURCE_EXHAUSTED;
	}
	tdi_list_append(&job->outbox, &reply->node);
	job->outbox_bytes += weight_of(reply);
	if (is_final(reply)) {
		tdi_job_set_aside(job);
		tdi_job_stop_clock(job);
	}
	tdi_endpoint_attend(&job->stub->endpoint); // for the credit
	return TD_OK;
}

void tdi_outbox_fail(td_job *job, td_status code, const char *why) {
	if (job->stage < TDI_CLOSING) {
		tdi_outbox_post(job, error_reply(job, code, why));
	}
}
