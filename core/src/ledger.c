#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "keeper.h"

enum { ENTRY_BYTES = 16 };

static struct flock lock_of(size_t offset) {
	return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = ENTRY_BYTES};
}

static bool take_entry(tdi_ledger *ledger) {
	for (ledger->entry_offset = ENTRY_BYTES;; ledger->entry_offset += ENTRY_BYTES) {
		struct flock lock = lock_of(ledger->entry_offset);
		if (fcntl(ledger->fd, F_SETLK, &lock) == 0) {
			return true;
		}
		if (errno != EAGAIN && errno != EACCES) {
			return false;
		}
	}
}

td_status tdi_ledger_join(const char *path, tdi_ledger *ledger) {
	*ledger = (tdi_ledger){.fd = open(path, O_RDWR | O_CLOEXEC)};
	uint8_t header[ENTRY_BYTES] = {0};
	if (ledger->fd < 0 || pread(ledger->fd, header, sizeof header, 0) < 0 || !take_entry(ledger)) {
		tdi_fail(TD_FAILED_PRECONDITION, TDI_LEDGER_VARIABLE ": %s: %s", path, strerror(errno));
		tdi_close(&ledger->fd);
		return TD_FAILED_PRECONDITION;
	}
	size_t limit = TDI_MIN(tdi_get64(header), SIZE_MAX / 8);
	size_t budget = tdi_get64(header + 8);
	ledger->states_overdraft = budget != 0 && budget <= limit;
	ledger->budget_bytes = ledger->states_overdraft ? budget : limit;
	ledger->overdraft_bytes = limit - ledger->budget_bytes;
	tdi_ledger_publish(ledger, 0, false);
	return TD_OK;
}

void tdi_ledger_publish(const tdi_ledger *ledger, size_t held_bytes, bool waiting) {
	uint8_t entry[ENTRY_BYTES];
	tdi_put64(entry, held_bytes);
	tdi_put64(entry + 8, waiting);
	if (pwrite(ledger->fd, entry, sizeof entry, (off_t)ledger->entry_offset) < 0) {
		return; // only the first write could lack a page, and the next one tries again
	}
}

void tdi_ledger_visit(const tdi_ledger *ledger, tdi_ledger_visitor *visit, void *context) {
	uint8_t entries[256 * ENTRY_BYTES];
	ssize_t size = sizeof entries;
	for (size_t start = ENTRY_BYTES; size == (ssize_t)sizeof entries; start += sizeof entries) {
		size = pread(ledger->fd, entries, sizeof entries, (off_t)start);
		for (ssize_t at = 0; at + ENTRY_BYTES <= size; at += ENTRY_BYTES) {
			size_t offset = start + (size_t)at;
			size_t held = TDI_MIN(tdi_get64(entries + at), SIZE_MAX >> 16);
			bool waiting = entries[at + 8] != 0;
			if (offset == ledger->entry_offset || (held == 0 && !waiting)) {
				continue;
			}
			struct flock owner = lock_of(offset);
			if (fcntl(ledger->fd, F_GETLK, &owner) == 0 && owner.l_type != F_UNLCK) {
				visit(context, owner.l_pid, held, waiting);
			}
		}
	}
}

static void add_up(void *context, int pid, size_t held_bytes, bool waiting) {
	(void)pid;
	tdi_ledger *ledger = context;
	ledger->others_bytes += held_bytes;
	ledger->others_wait = ledger->others_wait || waiting;
}

void tdi_ledger_read(tdi_ledger *ledger) {
	ledger->read_at = tdi_now();
	ledger->others_bytes = 0;
	ledger->others_wait = false;
	tdi_ledger_visit(ledger, add_up, ledger);
}
