// The file through which a daemon and the stubs that it starts keep to one budget. docs/format.md specifies it.

#ifndef TDI_LEDGER_H
#define TDI_LEDGER_H

#include "base.h"

#define TDI_LEDGER_VARIABLE "TENSORDUCT_LEDGER"

typedef struct tdi_ledger {
	int fd;
	size_t entry_offset;
	size_t budget_bytes; // what all processes may hold with no overdraft
	bool states_overdraft;
	size_t overdraft_bytes;

	// The other processes, as last read.
	int64_t read_at;
	size_t others_bytes;
	bool others_wait;
} tdi_ledger;

td_status tdi_ledger_join(const char *path, tdi_ledger *ledger);
void tdi_ledger_publish(const tdi_ledger *ledger, size_t held_bytes, bool waiting);
void tdi_ledger_read(tdi_ledger *ledger);

// Visits the other live processes that hold memory or wait for it.
typedef void tdi_ledger_visitor(void *context, int pid, size_t held_bytes, bool waiting);
void tdi_ledger_visit(const tdi_ledger *ledger, tdi_ledger_visitor *visit, void *context);

#endif
