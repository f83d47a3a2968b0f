// Filling a reply, and making it safe to send.

#include "extensions.h"
#include "stub.h"
#include "tensor.h"

// A fault in an output is the model's, not the caller's.
static td_status blame_model(td_status status) {
	return status == TD_INVALID_ARGUMENT ? tdi_fail(TD_INTERNAL, "wrong output: %s", td_last_error()) : status;
}

static void note_departure(td_stub *stub, size_t index) {
	tdi_lock();
	if (!tdi_set_has(&stub->departed, index)) {
		tdi_set_add(&stub->departed, index);
		tdi_stub_notice(stub, "output '%s' departs from the config, and is sent as it is: %s",
		                stub->schema->outputs.specs[index].name, td_last_error());
	}
	tdi_unlock();
}

// Checks an output against the declaration, and adds an entry for it. Every output comes through here.
static td_status route(td_message *reply, const td_tensor *tensor, td_promise promise, tdi_entry **entry) {
	td_job *job = reply->owner;
	td_stub *stub = job->stub;
	const tdi_side *outputs = &stub->schema->outputs;
	size_t index;
	td_status status = tdi_side_find_new(outputs, &reply->made, tensor->name, reply->count, &index);
	if (status != TD_OK) {
		return status;
	}
	if (tdi_spec_check(&outputs->specs[index], tensor) != TD_OK) {
		if (!stub->options.lenient_outputs) {
			return tdi_blame(TD_INVALID_ARGUMENT, tensor->name);
		}
		note_departure(stub, index);
	}
	*entry = tdi_message_describe(reply, tensor, promise);
	(*entry)->index = index;
	if (!tdi_set_has(&job->wanted, index)) {
		(*entry)->storage = TDI_UNWANTED;
	}
	return TD_OK;
}

// Counts the last entry as made, unless getting its memory has failed.
static td_status count_as_made(td_message *reply, const char *name, td_status status) {
	if (status == TD_OK) {
		tdi_set_add(&reply->made, reply->entries[reply->count - 1].index);
		return TD_OK;
	}
	tdi_message_pop(reply);
	return status < TD_OK ? status : tdi_blame(status, name);
}

static td_status give_block(td_message *reply, tdi_entry *entry, int64_t until) {
	size_t size = entry->tensor.size_bytes;
	size_t holding = tdi_message_fresh_bytes(reply);
	tdi_buffer *buffer = NULL;
	td_status status = tdi_job_alloc(reply->owner, size, holding, 0, &buffer);
	if (status == TD_AGAIN) {
		tdi_message_tighten(reply);
		status = tdi_job_alloc(reply->owner, size, holding, until, &buffer);
	}
	if (status == TD_OK) {
		tdi_entry_give_buffer(entry, buffer);
	}
	return status;
}

static td_status alloc_output(td_message *reply, td_tensor *given, int64_t timeout_ns) {
	td_tensor tensor;
	tdi_entry *entry = NULL;
	td_status status = tdi_message_admit(given, false, &tensor);
	if (status == TD_OK) {
		status = route(reply, &tensor, TD_NOT_BY_SENDER, &entry);
	}
	if (status != TD_OK) {
		return blame_model(status);
	}
	if (entry->storage == TDI_UNWANTED) {
		status = tdi_entry_own_memory(entry, NULL);
	} else if (!tdi_entry_inline(reply, entry, NULL)) {
		tdi_lock();
		status = give_block(reply, entry, tdi_until(timeout_ns));
		tdi_unlock();
	}
	if (status == TD_OK) {
		given->data = entry->tensor.data;
		given->size_bytes = entry->tensor.size_bytes;
	}
	return count_as_made(reply, given->name, status);
}

static td_status add_output(td_message *reply, const td_tensor *given, td_promise promise, int64_t timeout_ns) {
	td_job *job = reply->owner;
	td_tensor tensor;
	tdi_entry *entry = NULL;
	td_status status = tdi_message_admit(given, true, &tensor);
	if (status == TD_OK) {
		status = route(reply, &tensor, promise == TD_MAY_CHANGE ? promise : TD_NOT_BY_SENDER, &entry);
	}
	if (status != TD_OK) {
		return blame_model(status);
	}
	if (entry->storage != TDI_UNWANTED && !tdi_entry_inline(reply, entry, &tensor)) {
		tdi_lock();
		// Whether the sender's own views could change the tensor is judged when the reply is sent.
		if (!tdi_entry_refer(entry, tensor.view, TD_NOT_BY_SENDER, job->serial)) {
			status = give_block(reply, entry, tdi_until(timeout_ns));
			if (status == TD_OK) {
				tdi_entry_fill(entry, &tensor);
			}
		}
		tdi_unlock();
	}
	return count_as_made(reply, given->name, status);
}

static void disown(td_message *reply) { tdi_job_release(reply->owner); }

static const tdi_message_class reply_class = {alloc_output, add_output, disown};

td_message *tdi_reply_new(td_job *job) {
	job->references++;
	return tdi_message_new(&reply_class, job);
}

td_message *td_reply_new(td_job *job) {
	tdi_lock();
	td_message *reply = tdi_reply_new(job);
	tdi_unlock();
	return reply;
}

// Holds an ordinary model to one response, with the outputs that were requested.
static td_status check_complete(const td_job *job, const td_message *reply, td_finality finality) {
	const tdi_schema *schema = job->stub->schema;
	if (schema->declaration.decoupled) {
		return TD_OK;
	}
	if (finality != TD_FINAL) {
		return tdi_fail(TD_INTERNAL, "model '%s' is not decoupled, so its one response must be final",
		                schema->declaration.name);
	}
	tdi_set left_out, optional, missing;
	if (tdi_set_lacks(&job->wanted, &reply->made, &left_out)) {
		tdi_set_lacks(&schema->outputs.all, &schema->outputs.required, &optional);
		if (tdi_set_lacks(&left_out, &optional, &missing)) {
			return tdi_fail(TD_INTERNAL, "model '%s' did not make the requested outputs %s", schema->declaration.name,
			                tdi_side_names(&schema->outputs, &missing).text);
		}
	}
	return TD_OK;
}

// Copies the tensors that could still be written.
static td_status protect(td_job *job, td_message *reply, int64_t until) {
	for (size_t i = 0; i < reply->count; i++) {
		tdi_entry *entry = &reply->entries[i];
		if (entry->storage != TDI_IN_BUFFER || entry->fresh ||
		    !tdi_may_change(entry->buffer, entry->promise, job->serial)) {
			continue;
		}
		td_tensor source = entry->tensor;
		tdi_buffer *original = entry->buffer;
		td_status status = give_block(reply, entry, until);
		if (status != TD_OK) {
			return status < TD_OK ? status : tdi_blame(status, source.name);
		}
		tdi_entry_fill(entry, &source);
		tdi_buffer_end_loan(original);
	}
	return TD_OK;
}

// The releases go ahead of the reply, so that the caller finds its warm blocks free for the next call, and
// are published with it.
static void drop_inputs(td_job *job) {
	tdi_link *link = job->peer->link;
	if (link != NULL) {
		link->corked = true;
	}
	tdi_message_drop_data(job->inputs);
	if (link != NULL) {
		link->corked = false;
	}
}

static td_timing timing_of(const td_job *job) {
	return (td_timing){
		.busy_ns = tdi_now() - job->started_at,
		.batch_delay_ns = job->stub->schema->scheduling.batches ? job->waited_ns : 0,
		.batch_calls = job->batch_calls,
		.batch_rows = job->batch_rows,
	};
}

static td_status send_reply(td_job *job, td_message *reply, td_finality finality, int64_t until) {
	td_status status = check_complete(job, reply, finality);
	if (finality == TD_FINAL) {
		drop_inputs(job);
	}
	if (status == TD_OK) {
		status = protect(job, reply, until);
	}
	if (status < TD_OK) {
		return status;
	}
	if (status != TD_OK) {
		tdi_outbox_fail(job, status, td_last_error());
		tdi_message_free(reply);
		return status;
	}
	if (job->timed) {
		tdi_extensions_add_timing(&reply->extensions, timing_of(job));
	}
	reply->flags = finality == TD_FINAL ? TDI_RESPONSE | TDI_FINAL : TDI_RESPONSE;
	return tdi_outbox_post(job, reply);
}

td_status td_reply_send(td_message *reply, td_finality finality, int64_t timeout_ns) {
	if (reply->class != &reply_class) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the message is not a reply");
	}
	td_job *job = reply->owner;
	tdi_lock();
	job->references++;
	if (job->stub->shared_links > 0) {
		tdi_endpoint_poll(&job->stub->endpoint); // for offers, so that the worker goes to the most urgent call
	}
	td_status status = send_reply(job, reply, finality, tdi_until(timeout_ns));
	if (job->peer->link != NULL) {
		tdi_link_publish_quietly(job->peer->link); // the inputs' releases, if the reply has not gone
	}
	tdi_job_release(job);
	tdi_unlock();
	return status;
}
