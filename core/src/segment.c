#include "segment.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "keeper.h"

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

#define MAGIC "TENSDUCT"
enum { ORDER_MARK_OFFSET = 8, VERSION_OFFSET = 12, SIZE_OFFSET = 16 };
enum { ORDER_MARK = 0x01020304, FORMAT_VERSION = 1 };
enum { SIZE_SEALS = F_SEAL_SHRINK | F_SEAL_GROW, TMPFS_TYPE = 0x01021994 };

static tdi_list segments = TDI_EMPTY_LIST(segments);

// Takes over fd, even if it fails.
static td_status map_file(int fd, size_t size, td_access access, tdi_segment **result) {
	void *data = mmap(NULL, size, access == TD_WRITE ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd, 0);
	if (data == MAP_FAILED) {
		tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "mmap");
		close(fd);
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "mapping a segment of %zu bytes: %s", size, td_last_error());
	}
	tdi_segment *segment = tdi_alloc(sizeof *segment);
	*segment = (tdi_segment){.references = 1, .fd = fd, .data = data, .size = size, .writable = access == TD_WRITE};
	tdi_list_init(&segment->spares);
	tdi_list_init(&segment->observers);
	tdi_list_append(&segments, &segment->node);
	*result = segment;
	return TD_OK;
}

td_status tdi_segment_create(size_t size, td_access peers, tdi_segment **result) {
	int fd = memfd_create("tensorduct", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || ftruncate(fd, (off_t)size) != 0) {
		tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "making a segment");
		tdi_close(&fd);
		return TD_RESOURCE_EXHAUSTED;
	}
	tdi_segment *segment = NULL;
	td_status status = map_file(fd, size, TD_WRITE, &segment);
	if (status != TD_OK) {
		return status;
	}
	const uint32_t mark = ORDER_MARK;
	memcpy(segment->data, MAGIC, strlen(MAGIC));
	memcpy(segment->data + ORDER_MARK_OFFSET, &mark, sizeof mark);
	tdi_put32(segment->data + VERSION_OFFSET, FORMAT_VERSION);
	tdi_put64(segment->data + SIZE_OFFSET, size);
	if (fcntl(fd, F_ADD_SEALS, SIZE_SEALS | F_SEAL_SEAL | (peers == TD_READ ? F_SEAL_FUTURE_WRITE : 0)) != 0) {
		status = tdi_fail_errno(TD_FAILED_PRECONDITION, "sealing a segment, which needs Linux 5.1");
		tdi_segment_release(segment);
		return status;
	}
	*result = segment;
	return TD_OK;
}

static td_status check_header(const uint8_t *header, size_t file_bytes) {
	uint32_t mark = tdi_get32(header + ORDER_MARK_OFFSET);
	if (memcmp(header, MAGIC, strlen(MAGIC)) != 0) {
		return TDI_VIOLATION("bad segment header: its magic is not " MAGIC);
	}
	if (mark != ORDER_MARK && __builtin_bswap32(mark) != ORDER_MARK) {
		return TDI_VIOLATION("bad segment header: its byte-order mark is %08" PRIx32, mark);
	}
	uint32_t version = tdi_get32(header + VERSION_OFFSET);
	if (version != FORMAT_VERSION) {
		return TDI_VIOLATION("a segment's header has format version %" PRIu32 ", this build reads %d", version,
		                     FORMAT_VERSION);
	}
	uint64_t stated = tdi_get64(header + SIZE_OFFSET);
	if (stated != file_bytes) {
		return TDI_VIOLATION("bad segment header: it states %" PRIu64 " bytes, the file has %zu", stated, file_bytes);
	}
	return TD_OK;
}

static td_status check_file(int fd, size_t least_size, size_t *size) {
	// The seals come first: only they make the size that is read next final.
	int seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 || (seals & SIZE_SEALS) != SIZE_SEALS) {
		return TDI_VIOLATION("a segment is not a memfd sealed against shrinking and growing");
	}
	struct statfs system;
	if (fstatfs(fd, &system) != 0 || system.f_type != TMPFS_TYPE) {
		return TDI_VIOLATION("a segment is not in ordinary pages: huge pages fault when none is free");
	}
	struct stat file;
	if (fstat(fd, &file) != 0) {
		return tdi_fail_errno(TD_INTERNAL, "reading a segment's size");
	}
	*size = (size_t)file.st_size;
	if (*size < least_size) {
		return TDI_VIOLATION("a segment has %zu bytes, fewer than %zu", *size, least_size);
	}
	uint8_t header[TDI_SEGMENT_HEADER_BYTES];
	if (pread(fd, header, sizeof header, 0) != (ssize_t)sizeof header) {
		return tdi_fail_errno(TD_INTERNAL, "reading a segment's header");
	}
	return check_header(header, *size);
}

td_status tdi_segment_open(int fd, td_access access, size_t least_size, tdi_segment **segment) {
	size_t size = 0;
	td_status status = check_file(fd, TDI_MAX(least_size, TDI_SEGMENT_HEADER_BYTES), &size);
	if (status != TD_OK) {
		close(fd);
		return status;
	}
	return map_file(fd, size, access, segment);
}

td_status tdi_segment_open_region(int fd, size_t size, tdi_segment **result) {
	if (size == 0) {
		close(fd);
		return tdi_fail(TD_INVALID_ARGUMENT, "a region needs a size above 0");
	}
	td_status status = map_file(fd, size, TD_READ, result);
	if (status == TD_OK) {
		tdi_segment *segment = *result;
		segment->guard = tdi_guard_add(segment->data, size, PROT_READ, &segment->truncated);
	}
	return status;
}

void tdi_segment_release(tdi_segment *segment) {
	if (segment == NULL) {
		return;
	}
	segment->references--;
	if (segment->references > 0) {
		return;
	}
	while (!tdi_list_empty(&segment->observers)) {
		tdi_segment_observer *observer = TDI_OWNER(segment->observers.next, tdi_segment_observer, node);
		tdi_list_remove(&observer->node);
		observer->unmapped(observer);
	}
	tdi_mapping_drop_spares(segment);
	tdi_guard_remove(segment->guard);
	munmap(segment->data, segment->size);
	tdi_close(&segment->fd);
	tdi_list_remove(&segment->node);
	free(segment);
}

bool tdi_segment_discard(tdi_segment *segment, size_t offset, size_t size) {
	return !segment->inherited &&
	       fallocate(segment->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size) == 0;
}

void tdi_segments_forked(void) {
	TDI_EACH (node, &segments) {
		tdi_segment *segment = TDI_OWNER(node, tdi_segment, node);
		if (segment->writable && !segment->inherited) {
			// One with no descriptor is a link's, and holds nothing that the child wants.
			int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (segment->fd < 0 ? MAP_ANONYMOUS : 0);
			if (mmap(segment->data, segment->size, PROT_READ | PROT_WRITE, flags, segment->fd, 0) == MAP_FAILED) {
				abort(); // or else the child would write to its parent's rings
			}
		}
		segment->inherited = true;
		tdi_mapping_drop_spares(segment);
		tdi_close(&segment->fd);
	}
}
