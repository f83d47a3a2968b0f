#include "buffer.h"

#include <fcntl.h>

#include "link.h"
#include "tensor.h"

static uint64_t forks;
static tdi_stock spare_buffers, spare_views;
static tdi_list mapped_views = TDI_EMPTY_LIST(mapped_views);

static tdi_buffer *new_buffer(tdi_segment *segment, size_t size) {
	tdi_buffer *buffer = tdi_stock_take(&spare_buffers, sizeof *buffer);
	tdi_clear(buffer, sizeof *buffer);
	buffer->segment = tdi_segment_retain(segment);
	buffer->size = size;
	buffer->forks = forks;
	return buffer;
}

tdi_buffer *tdi_buffer_of_block(tdi_block *block) {
	tdi_buffer *buffer = new_buffer(block->segment, block->asked_bytes);
	buffer->block = block;
	return buffer;
}

tdi_buffer *tdi_buffer_borrow(tdi_link *lender, tdi_segment *segment, uint64_t lease_id, size_t size) {
	tdi_buffer *buffer = new_buffer(segment, size);
	buffer->lender = lender;
	buffer->lease_id = lease_id;
	tdi_link_borrow(lender, size);
	return buffer;
}

bool tdi_out_of_reach(const tdi_buffer *buffer) { return buffer->abandoned || buffer->forks != forks; }

void tdi_buffer_release(tdi_buffer *buffer) {
	buffer->references--;
	if (buffer->references > 0) {
		return;
	}
	if (buffer->lender != NULL) {
		tdi_link_repay(buffer->lender, buffer->lease_id, buffer->size, tdi_out_of_reach(buffer));
	} else if (buffer->block != NULL && tdi_out_of_reach(buffer)) {
		tdi_block_abandon(buffer->block);
	} else if (buffer->block != NULL) {
		tdi_block_free(buffer->block);
	}
	tdi_segment_release(buffer->segment);
	tdi_stock_return(&spare_buffers, buffer);
}

void tdi_buffer_end_loan(tdi_buffer *buffer) {
	buffer->loans--;
	tdi_buffer_release(buffer);
}

bool tdi_may_change(const tdi_buffer *buffer, td_promise promise, uint64_t job) {
	if (promise == TD_UNCHANGED) {
		return false;
	}
	// A client expects to get its own region back, and nobody here can write to one.
	if (buffer->retained) {
		return !(tdi_is_region(buffer->segment) && job != 0 && buffer->job == job);
	}
	return promise == TD_MAY_CHANGE && (buffer->views > 0 || tdi_out_of_reach(buffer));
}

td_view *tdi_view_in_place(tdi_buffer *buffer, size_t offset, size_t size, bool shared) {
	td_view *view = tdi_stock_take(&spare_views, sizeof *view);
	*view = (td_view){
		.kind = TDI_IN_PLACE,
		.data = buffer->segment->data + offset,
		.size = size,
		.buffer = buffer,
		.offset = offset,
		.shared = shared,
	};
	buffer->references++;
	buffer->views++;
	return view;
}

td_status tdi_view_map(const td_view *source, tdi_mapping_kind kind, uint64_t job, td_view **result) {
	size_t skew = source->offset % tdi_page_bytes();
	tdi_mapping *mapping;
	td_status status =
		tdi_mapping_open(source->buffer->segment, source->offset - skew, skew + source->size, kind, &mapping);
	if (status != TD_OK) {
		return status;
	}
	td_view *view = tdi_stock_take(&spare_views, sizeof *view);
	*view = (td_view){
		.kind = TDI_MAPPED,
		.data = mapping->data + skew,
		.size = source->size,
		.buffer = source->buffer,
		.offset = source->offset,
		.shared = true,
		.mapping = mapping,
		.job = job,
	};
	view->buffer->references++;
	tdi_list_append(&mapped_views, &view->node);
	*result = view;
	return TD_OK;
}

td_status tdi_view_copy(const void *data, size_t size, td_view **result) {
	uint8_t *copy = malloc(TDI_MAX(size, 1));
	if (copy == NULL) {
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "no memory for a copy of its %zu bytes", size);
	}
	tdi_copy(copy, data, size);
	*result = tdi_alloc(sizeof **result);
	**result = (td_view){.kind = TDI_COPIED, .data = copy, .size = size};
	return TD_OK;
}

void tdi_view_free(td_view *view) {
	if (view == NULL) {
		return;
	}
	switch ((tdi_view_kind)view->kind) {
	case TDI_IN_PLACE:
		view->buffer->views--;
		break;
	case TDI_DONATED:
		break;
	case TDI_MAPPED:
		tdi_list_remove(&view->node);
		tdi_mapping_close(view->mapping);
		break;
	case TDI_COPIED:
		free(view->data);
		break;
	}
	if (view->buffer != NULL) {
		tdi_buffer_release(view->buffer);
	}
	tdi_stock_return(&spare_views, view);
}

bool tdi_view_locate(const td_tensor *tensor, size_t *offset) {
	const td_view *view = tensor->view;
	// A receiver converts another byte order in place, which only a copy can bear.
	if (view == NULL || view->buffer == NULL || view->buffer->segment->inherited || tensor->strides != NULL ||
	    tdi_tensor_swapped(tensor)) {
		return false;
	}
	size_t start = (uintptr_t)tensor->data - (uintptr_t)view->data;
	*offset = view->offset + start;
	bool within = start <= view->size && tensor->size_bytes <= view->size - start;
	bool aligned = *offset % TDI_MAX(td_datatype_size(tensor->datatype), 1) == 0;
	if (view->kind == TDI_MAPPED) {
		return within && aligned && view->mapping->kind != TDI_SHARED && tdi_mapping_unwritten(view->mapping);
	}
	return within && aligned;
}

void tdi_view_donate(td_view *view) {
	if (view->kind == TDI_IN_PLACE && !view->buffer->retained) {
		atomic_store_explicit(&view->kind, TDI_DONATED, memory_order_relaxed);
		view->buffer->views--;
	}
}

// A view that cannot be detached keeps its buffer, so that at least the memory serves no other tensor.
static bool detach(td_view *view) {
	if (!tdi_mapping_detach(view->mapping)) {
		return false;
	}
	tdi_list_remove(&view->node);
	tdi_buffer_release(view->buffer);
	view->buffer = NULL;
	return true;
}

void tdi_views_detach(uint64_t job) {
	TDI_EACH (node, &mapped_views) {
		td_view *view = TDI_OWNER(node, td_view, node);
		if (view->job == job) {
			detach(view);
		}
	}
}

void tdi_buffers_forking(void) {
	TDI_EACH (node, &mapped_views) {
		detach(TDI_OWNER(node, td_view, node));
	}
	forks++;
}

void *td_view_data(const td_view *view) { return view->data; }

size_t td_view_size(const td_view *view) { return view->size; }

bool td_view_donated(const td_view *view) { return view->kind == TDI_DONATED; }

void td_view_free(td_view *view) {
	if (view != NULL) {
		tdi_lock();
		tdi_view_free(view);
		tdi_unlock();
	}
}

td_status td_region_open(int fd, size_t size_bytes, td_view **view) {
	int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (own < 0) {
		return tdi_fail_errno(TD_INVALID_ARGUMENT, "a region's descriptor");
	}
	tdi_handle_forks();
	tdi_lock();
	tdi_segment *segment = NULL;
	td_status status = tdi_segment_open_region(own, size_bytes, &segment);
	if (status == TD_OK) {
		*view = tdi_view_in_place(new_buffer(segment, size_bytes), 0, size_bytes, true);
		tdi_segment_release(segment);
	}
	tdi_unlock();
	return status;
}

static bool is_own_block(const td_view *view) {
	return view->kind == TDI_IN_PLACE && view->buffer->block != NULL && view->offset == view->buffer->block->offset;
}

td_status td_view_mirror(td_view *view, td_view **mirror) {
	if (!is_own_block(view)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "only a view that this process has allocated can be mirrored");
	}
	tdi_lock();
	td_status status = tdi_view_map(view, TDI_SHARED, 0, mirror);
	tdi_unlock();
	return status;
}

td_status td_view_detach(td_view *mirror) {
	td_status status = TD_OK;
	tdi_lock();
	if (tdi_listed(&mirror->node)) {
		if (mirror->buffer->block != NULL) {
			tdi_heap_count_copy(mirror->buffer->block->heap, mirror->size);
		}
		if (!detach(mirror)) {
			status = tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "making a mapping private");
		}
	}
	tdi_unlock();
	return status;
}

void td_view_erase(td_view *view) {
	if (is_own_block(view) &&
	    !tdi_segment_discard(view->buffer->segment, view->offset, tdi_round_up(view->size, tdi_page_bytes()))) {
		memset(view->data, 0, view->size);
	}
}
