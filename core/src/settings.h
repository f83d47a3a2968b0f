// Defaults that come from the environment. Nothing here needs the lock.

#ifndef TDI_SETTINGS_H
#define TDI_SETTINGS_H

#include "base.h"

#define TDI_BUDGET_VARIABLE "TENSORDUCT_BUDGET"

// Returns the variable's size, or else half the memory of the machine or the cgroup.
td_status tdi_default_budget(size_t *size_bytes);

// Returns as much as the budget, unless the two would pass 75% of the memory, and never under a quarter of it.
size_t tdi_overdraft_for(size_t budget_bytes);

// Returns the tightest memory limit on this process's cgroup and its parents, or SIZE_MAX, as seen in the
// file system at `root`, which has no slash at its end.
size_t tdi_cgroup_limit(const char *root);

// The path of the daemon's socket. A Unix address holds 107 bytes, and the broker adds 3.
typedef struct tdi_socket_path {
	char text[105];
} tdi_socket_path;

// Applies the default to `option`, which may be NULL, and makes the path absolute.
td_status tdi_resolve_socket(const char *option, tdi_socket_path *path);

// Refuses the default directory if someone else has made it, as anyone can under /tmp. It returns
// TD_NOT_FOUND, with no message, if that directory is missing.
td_status tdi_check_private(const tdi_socket_path *path);

#endif
