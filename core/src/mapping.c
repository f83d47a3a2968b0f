// Second mappings of parts of segments, which can become private copies.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "keeper.h"
#include "segment.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

enum { MAX_SPARE_MAPPINGS = 32 }; // of each segment

// Bits of an entry in /proc/self/pagemap.
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)

// Sandboxes hide the page map, and emulators show another address space's.
static enum { UNTRIED, TRUSTED, USELESS } page_map_state;
static int page_map = -1;

static int protection_of(tdi_mapping_kind kind) { return kind == TDI_READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE; }

static tdi_mapping *take_spare(tdi_segment *segment, size_t offset, size_t size, tdi_mapping_kind kind) {
	TDI_EACH (node, &segment->spares) {
		tdi_mapping *spare = TDI_OWNER(node, tdi_mapping, node);
		if (spare->offset == offset && spare->size == size && spare->kind == kind) {
			tdi_list_remove(node);
			segment->spare_count--;
			return spare;
		}
	}
	return NULL;
}

td_status tdi_mapping_open(tdi_segment *segment, size_t offset, size_t size, tdi_mapping_kind kind,
                           tdi_mapping **result) {
	*result = take_spare(segment, offset, size, kind);
	if (*result != NULL) {
		return TD_OK;
	}
	int flags = kind == TDI_SHARED ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
	void *data = mmap(NULL, size, protection_of(kind), flags, segment->fd, (off_t)offset);
	if (data == MAP_FAILED) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "mapping it");
	}
	tdi_mapping *mapping = tdi_alloc(sizeof *mapping);
	*mapping = (tdi_mapping){.segment = segment, .kind = kind, .offset = offset, .size = size, .data = data};
	if (tdi_is_region(segment)) {
		mapping->guard = tdi_guard_add(data, size, protection_of(kind), &segment->truncated);
	}
	*result = mapping;
	return TD_OK;
}

static void destroy(tdi_mapping *mapping) {
	tdi_guard_remove(mapping->guard);
	munmap(mapping->data, mapping->size);
	free(mapping);
}

// Reports whether any page is this process's own, and no longer the file's.
static bool has_own_pages(const tdi_mapping *mapping) {
	size_t page_bytes = tdi_page_bytes();
	size_t first = (uintptr_t)mapping->data / page_bytes;
	size_t pages = tdi_round_up(mapping->size, page_bytes) / page_bytes;
	uint64_t entries[1024];
	for (size_t done = 0; done < pages; done += TDI_COUNT(entries)) {
		size_t count = TDI_MIN(pages - done, TDI_COUNT(entries));
		size_t size = count * sizeof entries[0];
		if (pread(page_map, entries, size, (off_t)((first + done) * sizeof entries[0])) != (ssize_t)size) {
			return true;
		}
		for (size_t i = 0; i < count; i++) {
			if ((entries[i] & (PAGE_PRESENT | PAGE_SWAPPED)) != 0 && (entries[i] & PAGE_OF_FILE) == 0) {
				return true;
			}
		}
	}
	return false;
}

static bool page_map_tells_truth(void) {
	tdi_segment *segment = NULL;
	tdi_mapping *mapping = NULL;
	page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	bool truthful = page_map >= 0 && tdi_segment_create(tdi_page_bytes(), TD_WRITE, &segment) == TD_OK &&
	                tdi_mapping_open(segment, 0, segment->size, TDI_COPY_ON_WRITE, &mapping) == TD_OK;
	if (truthful) {
		volatile uint8_t *byte = mapping->data;
		truthful = *byte != 0 && !has_own_pages(mapping);
		*byte = 0;
		truthful = truthful && has_own_pages(mapping);
		destroy(mapping);
	}
	tdi_segment_release(segment);
	if (!truthful) {
		tdi_close(&page_map);
	}
	return truthful;
}

bool tdi_mapping_unwritten(const tdi_mapping *mapping) {
	if (mapping->kind != TDI_COPY_ON_WRITE) {
		return true;
	}
	if (page_map_state == UNTRIED) {
		page_map_state = page_map_tells_truth() ? TRUSTED : USELESS;
	}
	return page_map_state == TRUSTED && !has_own_pages(mapping);
}

// Makes every page of a private mapping a copy. A write that another thread makes meanwhile is kept. No value
// changes, so a thread that reads meanwhile is in no race, whatever ThreadSanitizer would say.
__attribute__((no_sanitize("thread"))) static void copy_pages(tdi_mapping *mapping) {
	// This only saves faults. Linux before 5.14 and gVisor refuse it, and qemu reports success and does nothing.
	madvise(mapping->data, mapping->size, MADV_POPULATE_WRITE);
	for (size_t at = 0; at < mapping->size; at += tdi_page_bytes()) {
		volatile _Atomic uint32_t *word = (volatile _Atomic uint32_t *)(void *)(mapping->data + at);
		uint32_t value = atomic_load(word);
		atomic_compare_exchange_strong(word, &value, value); // if it fails, another thread has written the page
	}
}

// Puts a copy that has nothing to do with the file in the mapping's place.
static bool replace_with_copy(tdi_mapping *mapping) {
	size_t size = mapping->size;
	void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy == MAP_FAILED) {
		return false;
	}
	memcpy(copy, mapping->data, size);
	mprotect(copy, size, protection_of(mapping->kind));
	if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, mapping->data) == MAP_FAILED) {
		munmap(copy, size);
		return false;
	}
	return true;
}

static bool make_private(tdi_mapping *mapping) {
	int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
	return mmap(mapping->data, mapping->size, PROT_READ | PROT_WRITE, flags, mapping->segment->fd,
	            (off_t)mapping->offset) != MAP_FAILED;
}

bool tdi_mapping_detach(tdi_mapping *mapping) {
	// Truncating a file takes away even the pages that were copied on a write.
	bool in_place = !tdi_is_region(mapping->segment) && mapping->kind != TDI_READ_ONLY;
	if (in_place && (mapping->kind == TDI_COPY_ON_WRITE || make_private(mapping))) {
		copy_pages(mapping);
	} else if (!replace_with_copy(mapping)) {
		return false;
	}
	tdi_guard_remove(mapping->guard);
	mapping->guard = NULL;
	mapping->segment = NULL;
	return true;
}

static void drop_oldest_spare(tdi_segment *segment) {
	tdi_mapping *spare = TDI_OWNER(segment->spares.next, tdi_mapping, node);
	tdi_list_remove(&spare->node);
	segment->spare_count--;
	destroy(spare);
}

void tdi_mapping_close(tdi_mapping *mapping) {
	tdi_segment *segment = mapping->segment;
	if (segment == NULL || segment->inherited || !tdi_mapping_unwritten(mapping)) {
		destroy(mapping);
		return;
	}
	if (segment->spare_count == MAX_SPARE_MAPPINGS) {
		drop_oldest_spare(segment);
	}
	tdi_list_append(&segment->spares, &mapping->node);
	segment->spare_count++;
}

void tdi_mapping_drop_spares(tdi_segment *segment) {
	while (segment->spare_count > 0) {
		drop_oldest_spare(segment);
	}
}

void tdi_mappings_forked(void) {
	tdi_close(&page_map); // it shows the parent
	page_map_state = UNTRIED;
}
