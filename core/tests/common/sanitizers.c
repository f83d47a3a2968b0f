// Is part of every test program. A sanitizer's first finding ends the process, so that no test can miss it.

#define FOR_THE_SANITIZER __attribute__((visibility("default")))

FOR_THE_SANITIZER const char *__asan_default_options(void);
FOR_THE_SANITIZER const char *__tsan_default_options(void);

// The usual quarantine, and the usual stacks, would look like a leak to the soak.
const char *__asan_default_options(void) {
	return "quarantine_size_mb=4:detect_stack_use_after_return=1:max_uar_stack_size_log=16";
}

const char *__tsan_default_options(void) { return "halt_on_error=1:die_after_fork=0:atexit_sleep_ms=0"; }
