#include "settings.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

td_options td_default_options(void) {
	return (td_options){.spin_ns = 100 * TDI_MICROSECOND, .wait_limit_ns = 30 * TDI_SECOND, .drain_ns = 5 * TDI_SECOND};
}

static const char *skip_spaces(const char *at) {
	while (isspace((unsigned char)*at)) {
		at++;
	}
	return at;
}

// Reads digits with an optional fraction. Unlike strtod, it takes no sign or exponent, and ignores the locale.
static const char *read_number(const char *at, double *number) {
	const char *start = at;
	*number = 0;
	for (; isdigit((unsigned char)*at); at++) {
		*number = *number * 10 + (*at - '0');
	}
	if (at > start && at[0] == '.' && isdigit((unsigned char)at[1])) {
		double divisor = 1;
		for (at++; isdigit((unsigned char)*at); at++) {
			*number = *number * 10 + (*at - '0');
			divisor *= 10;
		}
		*number /= divisor;
	}
	return at;
}

td_status td_parse_size(const char *text, size_t *size_bytes) {
	static const char units[] = "kmgt";
	double size;
	const char *at = skip_spaces(read_number(skip_spaces(text), &size));
	const char *unit = *at == 0 ? NULL : strchr(units, tolower((unsigned char)*at));
	if (unit != NULL) {
		bool binary = tolower((unsigned char)at[1]) == 'i';
		at += binary ? 2 : 1;
		for (const char *step = units; step <= unit; step++) {
			size *= binary ? 1024 : 1000;
		}
	}
	if (tolower((unsigned char)*at) == 'b') {
		at++;
	}
	if (*skip_spaces(at) != 0 || !(size >= 1 && size <= 0x1p60)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "'%.100s' is not a positive size such as 4096, 512MiB or 2GB", text);
	}
	*size_bytes = (size_t)(size + 0.5);
	return TD_OK;
}

// Returns SIZE_MAX unless the file holds a number.
static size_t read_limit(const char *path) {
	size_t limit = SIZE_MAX;
	FILE *file = fopen(path, "re");
	if (file != NULL) {
		if (fscanf(file, "%zu", &limit) != 1) {
			limit = SIZE_MAX;
		}
		fclose(file);
	}
	return limit;
}

// Takes a line of /proc/self/cgroup, and changes it.
static size_t limit_of_membership(const char *root, char *line) {
	strsep(&line, ":");
	char *controllers = strsep(&line, ":");
	char *group = strsep(&line, "\n");
	if (group == NULL) {
		return SIZE_MAX;
	}
	bool unified = *controllers == 0;
	bool limits_memory = unified;
	while (controllers != NULL && !limits_memory) {
		limits_memory = strcmp(strsep(&controllers, ","), "memory") == 0;
	}
	size_t limit = SIZE_MAX;
	while (limits_memory) {
		char path[PATH_MAX];
		snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s/%s", root, unified ? "" : "/memory", group,
		         unified ? "memory.max" : "memory.limit_in_bytes");
		size_t own = read_limit(path);
		limit = TDI_MIN(limit, own);
		char *last_slash = strrchr(group, '/');
		if (last_slash == NULL) {
			break;
		}
		*last_slash = 0;
	}
	return limit;
}

size_t tdi_cgroup_limit(const char *root) {
	char line[PATH_MAX];
	snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
	FILE *memberships = fopen(line, "re");
	if (memberships == NULL) {
		return SIZE_MAX;
	}
	size_t limit = SIZE_MAX;
	while (fgets(line, sizeof line, memberships) != NULL) {
		size_t own = limit_of_membership(root, line);
		limit = TDI_MIN(limit, own);
	}
	fclose(memberships);
	return limit;
}

static size_t machine_memory(void) {
	struct sysinfo system;
	sysinfo(&system);
	size_t limit = tdi_cgroup_limit("");
	return TDI_MIN(limit, (size_t)system.totalram * system.mem_unit);
}

// Returns NULL for a variable that is empty, too.
static const char *variable(const char *name) {
	const char *value = getenv(name);
	return value != NULL && *value != 0 ? value : NULL;
}

td_status tdi_default_budget(size_t *size_bytes) {
	const char *text = variable(TDI_BUDGET_VARIABLE);
	if (text == NULL) {
		*size_bytes = machine_memory() / 2;
	} else if (td_parse_size(text, size_bytes) != TD_OK) {
		return tdi_fail(TD_INVALID_ARGUMENT, TDI_BUDGET_VARIABLE ": %s", td_last_error());
	}
	return TD_OK;
}

size_t tdi_overdraft_for(size_t budget_bytes) {
	size_t usable = machine_memory() / 4 * 3;
	size_t spare = usable > budget_bytes ? usable - budget_bytes : 0;
	return TDI_MIN(TDI_MAX(spare, budget_bytes / 4), budget_bytes);
}

// Appends the parts of a path to an absolute one, with no empty part, "." or "..".
static void add_parts(tdi_phrase *whole, const char *path) {
	while (*path != 0) {
		size_t size = strcspn(path, "/");
		char *last_slash = strrchr(whole->text, '/');
		if (size == 2 && strncmp(path, "..", size) == 0) {
			if (last_slash != NULL) {
				*last_slash = 0;
			}
		} else if (size > 1 || (size == 1 && *path != '.')) {
			tdi_phrase_add(whole, "/%.*s", (int)size, path);
		}
		path += size + (path[size] == '/');
	}
}

static tdi_phrase private_directory(void) {
	tdi_phrase directory = {""};
	const char *runtime = variable("XDG_RUNTIME_DIR");
	if (runtime != NULL && *runtime == '/') {
		add_parts(&directory, runtime);
		add_parts(&directory, "tensorduct");
	} else {
		tdi_phrase_add(&directory, "/tmp/tensorduct-%u", (unsigned)geteuid());
	}
	return directory;
}

td_status tdi_resolve_socket(const char *option, tdi_socket_path *path) {
	const char *chosen = option != NULL && *option != 0 ? option : variable("TENSORDUCT_SOCKET");
	tdi_phrase whole = {""};
	if (chosen == NULL) {
		whole = private_directory();
		chosen = "control.sock";
	} else if (*chosen != '/') {
		char directory[PATH_MAX];
		if (getcwd(directory, sizeof directory) == NULL) {
			return tdi_fail_errno(TD_INVALID_ARGUMENT, "finding the working directory for a relative socket path");
		}
		add_parts(&whole, directory);
	}
	add_parts(&whole, chosen);
	size_t size = strlen(whole.text);
	if (size >= sizeof path->text) {
		return tdi_fail(TD_INVALID_ARGUMENT, "socket path '%s' has %zu bytes, the limit is %zu", whole.text, size,
		                sizeof path->text - 1);
	}
	memcpy(path->text, whole.text, size + 1);
	return TD_OK;
}

td_status tdi_check_private(const tdi_socket_path *path) {
	tdi_phrase directory = private_directory();
	size_t size = strlen(directory.text);
	struct stat found;
	if (strncmp(path->text, directory.text, size) != 0 || strrchr(path->text, '/') != path->text + size) {
		return TD_OK; // a directory that the user chose is the user's affair
	}
	if (lstat(directory.text, &found) != 0) {
		return TD_NOT_FOUND;
	}
	if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid() || (found.st_mode & 077) != 0) {
		return tdi_fail(TD_UNAVAILABLE,
		                "'%s' must be a directory of user %u with mode 0700; remove it, or set TENSORDUCT_SOCKET",
		                directory.text, (unsigned)geteuid());
	}
	return TD_OK;
}
