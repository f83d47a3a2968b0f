// Filling a request, and submitting it.

#include "extensions.h"
#include "model.h"
#include "tensor.h"

static td_status alloc_block(td_message *request, tdi_entry *entry, int64_t timeout_ns) {
	td_model *model = request->owner;
	tdi_need need = {.size = entry->tensor.size_bytes, .holding = tdi_message_fresh_bytes(request)};
	td_view *view = NULL;
	td_status status = tdi_model_alloc(model, need, 0, &view);
	if (status == TD_AGAIN) {
		tdi_message_tighten(request);
		status = tdi_model_alloc(model, need, timeout_ns, &view);
	}
	if (status == TD_OK) {
		tdi_entry_give_buffer(entry, view->buffer);
		tdi_view_free(view);
	}
	return status;
}

static td_status alloc_input(td_message *request, td_tensor *given, int64_t timeout_ns) {
	td_tensor tensor;
	td_status status = tdi_message_admit(given, false, &tensor);
	if (status != TD_OK) {
		return status;
	}
	tdi_entry *entry = tdi_message_describe(request, &tensor, TD_NOT_BY_SENDER);
	if (!tdi_entry_inline(request, entry, NULL)) {
		tdi_lock();
		status = alloc_block(request, entry, timeout_ns);
		tdi_unlock();
	}
	if (status != TD_OK) {
		tdi_message_pop(request);
		return status < TD_OK ? status : tdi_blame(status, given->name);
	}
	given->data = entry->tensor.data;
	given->size_bytes = entry->tensor.size_bytes;
	return TD_OK;
}

// Puts a tensor in shared memory, by reference or as a copy. It returns TD_AGAIN if there is no room.
static td_status share(td_message *request, tdi_entry *entry, const td_tensor *tensor) {
	td_model *model = request->owner;
	td_status status = tdi_model_use(model);
	if (status != TD_OK) {
		return status;
	}
	if (tdi_entry_refer(entry, tensor->view, entry->promise, 0)) {
		entry->donor = tensor->view;
		return TD_OK;
	}
	entry->overdraws = entry->promise != TD_UNCHANGED && tensor->view != NULL && tensor->view->buffer != NULL;
	// A copy that an earlier call is waiting to make comes first, or this one could hold the room for ever.
	if (model->hungry_in_line > 0 && tensor->size_bytes <= model->endpoint.budget->limit) {
		return TD_AGAIN;
	}
	tdi_need need = {.heap = model->heap,
	                 .size = tensor->size_bytes,
	                 .holding = tdi_message_fresh_bytes(request),
	                 .overdraws = entry->overdraws};
	tdi_buffer *buffer;
	status = tdi_memory_try(&model->endpoint, need, NULL, &buffer);
	if (status == TD_OK) {
		tdi_entry_give_buffer(entry, buffer);
		tdi_entry_fill(entry, tensor);
	}
	return status;
}

static td_status add_input(td_message *request, const td_tensor *given, td_promise promise, int64_t timeout_ns) {
	(void)timeout_ns;
	td_tensor tensor;
	td_status status = tdi_message_admit(given, true, &tensor);
	if (status != TD_OK) {
		return status;
	}
	tdi_entry *entry = tdi_message_describe(request, &tensor, promise);
	if (tdi_entry_inline(request, entry, &tensor)) {
		return TD_OK;
	}
	tdi_lock();
	status = share(request, entry, &tensor);
	tdi_unlock();
	if (status == TD_AGAIN) {
		entry->storage = TDI_UNPLACED;
		status = promise == TD_UNCHANGED ? TD_OK : tdi_entry_own_memory(entry, &tensor);
	}
	if (status != TD_OK) {
		tdi_message_pop(request);
		return tdi_blame(status, given->name);
	}
	return TD_OK;
}

static const tdi_message_class request_class = {alloc_input, add_input, tdi_model_disown};

td_message *td_request_new(td_model *model) {
	tdi_lock();
	tdi_model_rouse(model);
	model->references++;
	td_message *request = tdi_message_new(&request_class, model);
	tdi_unlock();
	return request;
}

td_status td_request_set_window(td_message *request, int64_t responses) {
	if (request->class != &request_class) {
		return tdi_fail(TD_FAILED_PRECONDITION, "only a request has a window");
	}
	if (responses < 1 || responses > TDI_MAX_WINDOW) {
		return tdi_fail(TD_INVALID_ARGUMENT, "a stream's window must be from 1 to %d responses", TDI_MAX_WINDOW);
	}
	tdi_extensions_add_window(&request->extensions, (uint32_t)responses);
	return TD_OK;
}

static const td_call_options no_options;

static void take_options(td_call *call, const td_call_options *options) {
	call->options = *options;
	const char **outputs =
		options->output_count == 0 ? NULL : tdi_message_scratch(call->request, options->output_count * sizeof *outputs);
	for (size_t i = 0; i < options->output_count; i++) {
		size_t size = strlen(options->outputs[i]) + 1;
		outputs[i] = memcpy(tdi_message_scratch(call->request, size), options->outputs[i], size);
	}
	call->options.outputs = outputs;
}

// Does the part of submitting after whose failure the inputs are still the caller's.
static td_status prepare_call(td_call *call, const td_call_options *options) {
	td_model *model = call->model;
	tdi_bytes *extensions = &call->request->extensions;
	td_status status = tdi_model_use(model);
	if (status == TD_OK && options->id.size_bytes > 0) {
		status = tdi_extensions_add_id(extensions, options->id);
	}
	if (status == TD_OK && options->timeout_ns < 0) {
		status = tdi_fail(TD_DEADLINE_EXCEEDED, "the call timed out");
	}
	if (status != TD_OK) {
		return status;
	}
	int64_t deadline = options->timeout_ns == 0 ? TD_FOREVER : tdi_after(tdi_unix_now(), options->timeout_ns);
	if (deadline != TD_FOREVER) {
		tdi_extensions_add_deadline(extensions, deadline);
	}
	take_options(call, options);
	const tdi_schema *schema = model->sole != NULL ? model->sole->schema : model->schema;
	return model->sole != NULL || tdi_instances_linked(model) ? tdi_line_resolve(call, schema) : TD_OK;
}

static td_status submit(td_message *request, const td_call_options *options, td_call **result) {
	if (request->class != &request_class) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the message is not a request");
	}
	td_model *model = request->owner;
	if (model->begun_at != 0) {
		tdi_forecast_add(&model->fill_time, tdi_now() - model->begun_at);
		model->begun_at = 0;
	}
	td_call *call = tdi_call_new(model, TDI_FOR_RESPONSES, options->timeout_ns);
	call->request = request;
	td_status status = prepare_call(call, options);
	if (status != TD_OK) {
		tdi_call_free(call);
		return status;
	}
	for (size_t i = 0; i < request->count; i++) {
		tdi_entry *entry = &request->entries[i];
		call->hungry = call->hungry || entry->storage == TDI_UNPLACED;
		if (options->donate && entry->donor != NULL) {
			tdi_view_donate(entry->donor);
		}
	}
	return tdi_call_start(call, result);
}

td_status td_request_submit(td_message *request, const td_call_options *options, td_call **call) {
	tdi_lock();
	td_status status = submit(request, options != NULL ? options : &no_options, call);
	if (status == TD_OK) {
		tdi_endpoint_request_tick(&(*call)->model->endpoint); // in case nobody waits for the reply
	}
	tdi_unlock();
	return status;
}

td_status td_request_call(td_message *request, const td_call_options *given, td_message **result) {
	td_call_options options = *(given != NULL ? given : &no_options);
	options.single = true;
	td_call *call = NULL;
	tdi_lock();
	td_status status = submit(request, &options, &call);
	if (status != TD_OK) {
		tdi_unlock();
		return status;
	}
	td_message *response = NULL;
	do {
		status = tdi_call_next(call, TD_FOREVER, &response);
	} while (status == TD_INTERRUPTED);
	const char *model = call->model->name; // which a response keeps
	tdi_set requested = call->plan.outputs;
	if (status == TD_END) {
		status = tdi_fail(TD_INTERNAL, "model '%s' ended the call with no response", model);
	}
	tdi_call_free(call);
	tdi_unlock();
	if (status == TD_OK) {
		status = tdi_response_accept(model, &requested, response);
	}
	if (status == TD_OK) {
		*result = response;
	}
	return status;
}
