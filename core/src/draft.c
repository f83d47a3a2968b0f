// Filling a topic's message, and sending it.

#include "extensions.h"
#include "tensor.h"
#include "topic.h"

static td_status admit_to_draft(const td_message *draft, const td_tensor *given, bool has_data, td_tensor *tensor) {
	td_status status = tdi_check_name("tensor", given->name);
	if (status != TD_OK) {
		return status;
	}
	if (td_message_find(draft, given->name) != NULL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the message already has a tensor '%s'", given->name);
	}
	if (draft->count == TDI_MAX_TENSORS) {
		return tdi_fail(TD_INVALID_ARGUMENT, "tensor '%s': a message has at most %d tensors", given->name,
		                TDI_MAX_TENSORS);
	}
	return tdi_message_admit(given, has_data, tensor);
}

// A copy of shared memory overdraws, since its source may be what fills the budget.
static td_status give_draft_block(td_message *draft, tdi_entry *entry, bool overdraws, int64_t timeout_ns) {
	tdi_need need = {
		.size = entry->tensor.size_bytes, .holding = tdi_message_fresh_bytes(draft), .overdraws = overdraws};
	tdi_buffer *buffer = NULL;
	td_status status = tdi_publisher_alloc(draft->owner, need, 0, &buffer);
	if (status == TD_AGAIN) {
		tdi_message_tighten(draft);
		status = tdi_publisher_alloc(draft->owner, need, tdi_until(timeout_ns), &buffer);
	}
	if (status == TD_OK) {
		tdi_entry_give_buffer(entry, buffer);
	}
	return status;
}

// Takes the result of placing the last entry.
static td_status conclude_entry(td_message *draft, const char *name, td_status status) {
	if (status != TD_OK) {
		tdi_message_pop(draft);
	}
	return status > TD_OK ? tdi_blame(status, name) : status;
}

static td_status alloc_in_draft(td_message *draft, td_tensor *given, int64_t timeout_ns) {
	td_tensor tensor;
	td_status status = admit_to_draft(draft, given, false, &tensor);
	if (status != TD_OK) {
		return status;
	}
	tdi_entry *entry = tdi_message_describe(draft, &tensor, TD_NOT_BY_SENDER);
	if (!tdi_entry_inline(draft, entry, NULL)) {
		tdi_lock();
		status = give_draft_block(draft, entry, false, timeout_ns);
		tdi_unlock();
	}
	if (status == TD_OK) {
		given->data = entry->tensor.data;
		given->size_bytes = entry->tensor.size_bytes;
	}
	return conclude_entry(draft, given->name, status);
}

static td_status place_in_draft(td_message *draft, tdi_entry *entry, const td_tensor *tensor, int64_t timeout_ns) {
	const tdi_buffer *source = tensor->view == NULL ? NULL : tensor->view->buffer;
	bool stays = source != NULL && entry->promise == TD_NOT_BY_SENDER && !tdi_is_region(source->segment);
	if (stays && tdi_entry_refer(entry, tensor->view, entry->promise, 0)) {
		entry->donor = tensor->view;
		return TD_OK;
	}
	td_status status = give_draft_block(draft, entry, source != NULL, timeout_ns);
	if (status == TD_OK) {
		tdi_entry_fill(entry, tensor);
	}
	return status;
}

static td_status add_to_draft(td_message *draft, const td_tensor *given, td_promise promise, int64_t timeout_ns) {
	td_tensor tensor;
	td_status status = admit_to_draft(draft, given, true, &tensor);
	if (status != TD_OK) {
		return status;
	}
	tdi_entry *entry = tdi_message_describe(draft, &tensor, promise);
	if (!tdi_entry_inline(draft, entry, &tensor)) {
		tdi_lock();
		status = place_in_draft(draft, entry, &tensor, timeout_ns);
		tdi_unlock();
	}
	return conclude_entry(draft, given->name, status);
}

static void disown_draft(td_message *draft) { tdi_publisher_release(draft->owner); }

static const tdi_message_class draft_class = {alloc_in_draft, add_to_draft, disown_draft};

td_message *td_draft_new(td_publisher *publisher) {
	tdi_lock();
	publisher->references++;
	td_message *draft = tdi_message_new(&draft_class, publisher);
	tdi_unlock();
	return draft;
}

static td_status await_subscribers(td_publisher *publisher, int64_t until) {
	tdi_member *member = &publisher->member;
	td_status status = tdi_publisher_use(publisher);
	if (status == TD_OK) {
		status = tdi_member_await_start(member, until);
	}
	if (status == TD_OK) {
		// This takes in credit, and spares the subscribers a wake for each while messages keep coming.
		tdi_wait(&member->endpoint, &member->changed, (tdi_wait_plan){.until = 0});
	}
	while (status == TD_OK && !tdi_outlets_ask_for_room(publisher)) {
		status = tdi_wait(&member->endpoint, &member->changed, (tdi_wait_plan){.until = until, .spins = true});
		if (status == TD_OK) {
			status = tdi_member_check(member);
		}
	}
	return status;
}

static td_status add_names(td_message *draft) {
	size_t size = 0;
	for (size_t i = 0; i < draft->count; i++) {
		size += 1 + strlen(draft->entries[i].tensor.name);
	}
	uint8_t *at = NULL;
	td_status status = tdi_extensions_add_names(&draft->extensions, size, &at);
	for (size_t i = 0; status == TD_OK && i < draft->count; i++) {
		const char *name = draft->entries[i].tensor.name;
		*at = (uint8_t)strlen(name);
		memcpy(at + 1, name, *at);
		at += 1 + *at;
	}
	return status;
}

static td_status seal_draft(td_message *draft, bool donate) {
	td_status status = add_names(draft);
	if (status == TD_OK) {
		status = tdi_check_record_size(draft, TDI_MAX_RECORD_BYTES);
	}
	for (size_t i = 0; status == TD_OK && i < draft->count; i++) {
		tdi_entry *entry = &draft->entries[i];
		entry->index = i;
		entry->shared = true;
		// A tensor that was received read-only is not the sender's to give, and may be sent again.
		if (donate && entry->donor != NULL && !entry->donor->shared) {
			tdi_view_donate(entry->donor);
		}
	}
	return status;
}

td_status td_draft_send(td_message *draft, bool donate, int64_t timeout_ns) {
	if (draft->class != &draft_class) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the message is not a draft");
	}
	tdi_lock();
	td_status status = await_subscribers(draft->owner, tdi_until(timeout_ns));
	if (status == TD_OK) {
		status = seal_draft(draft, donate);
	}
	if (status == TD_OK) {
		status = tdi_outlets_send(draft->owner, draft);
	} else if (status > TD_OK) {
		tdi_message_free(draft);
	}
	tdi_unlock();
	return status;
}
