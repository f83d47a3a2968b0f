// The leases that a link has granted, and those that it has taken up.

#include <inttypes.h>

#include "link.h"

// A tick dates the leases, so that a call reads no clock for them.
static void count_lent(tdi_link *link, int64_t delta) {
	link->leases.lent_bytes += (size_t)delta;
	tdi_count(&link->row[TDI_ROW_LENT_BYTES], delta);
	if (!link->leases.changed && link->state != TDI_LINK_ENDED) {
		link->leases.changed = true;
		tdi_endpoint_request_tick(link->endpoint);
	}
}

static size_t take_slot(tdi_leases *leases) {
	leases->open_count++;
	if (leases->open_count > leases->count) {
		TDI_RESERVE(leases->slots, leases->capacity, leases->count + 1);
		return leases->count++;
	}
	size_t slot = leases->first_free;
	leases->first_free = leases->slots[slot].next_free;
	return slot;
}

uint64_t tdi_link_grant(tdi_link *link, tdi_entry *entry, bool shared) {
	tdi_leases *leases = &link->leases;
	size_t slot = take_slot(leases);
	leases->serial = leases->serial == UINT32_MAX ? 1 : leases->serial + 1; // so that no id is 0
	tdi_lease *lease = &leases->slots[slot];
	*lease = (tdi_lease){
		.buffer = entry->buffer,
		.id = (uint64_t)leases->serial << 32 | slot,
		.offset = entry->offset,
		.size = entry->tensor.size_bytes,
		.shared = shared,
	};
	entry->buffer = NULL;
	entry->lease_id = lease->id;
	count_lent(link, (int64_t)lease->size);
	return lease->id;
}

td_status tdi_link_find_lease(tdi_link *link, uint64_t id, tdi_lease **lease) {
	size_t slot = (uint32_t)id;
	if (slot >= link->leases.count || link->leases.slots[slot].id != id || link->leases.slots[slot].buffer == NULL) {
		return TDI_VIOLATION("lease %#" PRIx64 " is unknown, or already released", id);
	}
	*lease = &link->leases.slots[slot];
	return TD_OK;
}

td_status tdi_link_take_back(tdi_link *link, td_message *call) {
	for (size_t i = 0; i < call->count; i++) {
		tdi_entry *entry = &call->entries[i];
		if (entry->lease_id == 0) {
			continue;
		}
		tdi_lease *lease = NULL;
		td_status status = tdi_link_find_lease(link, entry->lease_id, &lease);
		if (status != TD_OK) {
			return status;
		}
		entry->lease_id = 0;
		entry->buffer = lease->buffer;
		tdi_buffer_begin_loan(entry->buffer);
		entry->buffer->loans -= !lease->spent;
		lease->spent = true;
		lease->unused = true;
	}
	return TD_OK;
}

void tdi_link_end_lease(tdi_link *link, tdi_lease *lease, bool abandon) {
	tdi_leases *leases = &link->leases;
	tdi_buffer *buffer = lease->buffer;
	lease->buffer = NULL;
	lease->next_free = leases->first_free;
	leases->first_free = (uint32_t)lease->id;
	leases->open_count--;
	count_lent(link, -(int64_t)lease->size);
	buffer->abandoned = buffer->abandoned || (abandon && !lease->unused);
	if (lease->spent) {
		tdi_buffer_release(buffer);
	} else {
		tdi_buffer_end_loan(buffer);
	}
}

void tdi_link_abandon_leases(tdi_link *link) {
	for (size_t i = 0; i < link->leases.count; i++) {
		if (link->leases.slots[i].buffer != NULL) {
			tdi_link_end_lease(link, &link->leases.slots[i], true);
		}
	}
	free(link->leases.slots);
	link->leases = (tdi_leases){0};
}

void tdi_link_date_leases(tdi_link *link) {
	if (!link->leases.changed) {
		return;
	}
	link->leases.changed = false;
	int64_t now = tdi_unix_now();
	int64_t oldest = now;
	for (size_t i = 0; i < link->leases.count; i++) {
		tdi_lease *lease = &link->leases.slots[i];
		if (lease->buffer != NULL) {
			lease->since = lease->since == 0 ? now : lease->since;
			oldest = TDI_MIN(oldest, lease->since);
		}
	}
	tdi_store(&link->row[TDI_ROW_OLDEST_LEASE], link->leases.open_count == 0 ? 0 : (uint64_t)oldest);
}

void tdi_link_borrow(tdi_link *link, size_t size) {
	link->references++;
	link->borrowed_bytes += size;
	tdi_count(&link->row[TDI_ROW_BORROWED_BYTES], (int64_t)size);
}

void tdi_link_repay(tdi_link *link, uint64_t lease_id, size_t size, bool abandon) {
	link->borrowed_bytes -= size;
	link->least_borrowed_bytes = TDI_MIN(link->least_borrowed_bytes, link->borrowed_bytes);
	if (tdi_link_open(link)) {
		tdi_header release = {.kind = TDI_RELEASE, .flags = abandon ? TDI_ABANDON : 0, .id = lease_id};
		tdi_header_put(tdi_link_reserve(link, TDI_HEADER_BYTES), release);
		tdi_link_publish_quietly(link);
		tdi_count(&link->row[TDI_ROW_BORROWED_BYTES], -(int64_t)size);
	}
	tdi_link_release(link);
}
