// ordeal [--serve MODEL] [--wait SECONDS]

#include <getopt.h>
#include <glob.h>
#include <malloc.h>
#include <semaphore.h>
#include <time.h>

#include "ordeal.h"

td_options options;
static sem_t resumed;

// Takes over the reply.
static void report(cJSON *reply) {
	static pthread_mutex_t printing = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&printing);
	char *line = cJSON_PrintUnformatted(reply);
	puts(line);
	fflush(stdout);
	pthread_mutex_unlock(&printing);
	free(line);
	cJSON_Delete(reply);
}

void pause_if(bool here) {
	if (here) {
		cJSON *event = cJSON_CreateObject();
		cJSON_AddStringToObject(event, "Event", "paused");
		report(event);
		while (sem_wait(&resumed) != 0) {
		}
	}
}

int64_t now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

// A sanitizer has a heap of its own.
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak, visibility("default")));

static void census(cJSON *reply) {
	enum { OBJECT_BYTES = 32 }; // the least that malloc gives
	size_t allocated = __sanitizer_get_current_allocated_bytes != NULL ? __sanitizer_get_current_allocated_bytes()
	                                                                   : mallinfo2().uordblks;
	glob_t threads;
	CHECK(glob("/proc/self/task/*", 0, NULL, &threads) == 0);
	cJSON_AddNumberToObject(reply, "Tasks", (double)threads.gl_pathc);
	cJSON_AddNumberToObject(reply, "Objects", (double)(allocated / OBJECT_BYTES));
	globfree(&threads);
}

static order order_of(const cJSON *command) {
	order call = {
		.model = text_field(command, "Model"),
		.words = integer_field(command, "Words"),
		.count = integer_field(command, "Count"),
		.timeout_ns = (int64_t)(real_field(command, "Seconds") * 1e9),
		.sparse = flag_field(command, "Sparse"),
		.hold = flag_field(command, "Hold"),
		.keep = flag_field(command, "Keep"),
		.pause = text_field(command, "Pause"),
	};
	EACH_ITEM (name, command, "Want") {
		CHECK(call.want_count < COUNT(call.want));
		call.want[call.want_count++] = name->valuestring;
	}
	return call;
}

static td_status carry_out(const cJSON *command, cJSON *reply) {
	const char *op = text_field(command, "Op");
	order call = order_of(command);
	if (strcmp(op, "call") == 0) {
		return call_once(&call);
	} else if (strcmp(op, "flood") == 0) {
		return flood(&call);
	} else if (strcmp(op, "hammer") == 0) {
		return hammer(command);
	} else if (strcmp(op, "open") == 0) {
		return open_model(call.model, call.timeout_ns);
	} else if (strcmp(op, "halt") == 0) {
		halt();
	} else if (strcmp(op, "close") == 0) {
		close_model(call.model);
	} else if (strcmp(op, "resume") == 0) {
		sem_post(&resumed);
	} else if (strcmp(op, "release") == 0) {
		release((size_t)call.count);
	} else if (strcmp(op, "tally") == 0) {
		tally(reply);
	} else {
		CHECK(strcmp(op, "census") == 0);
		census(reply);
	}
	return TD_OK;
}

static void *obey(void *command) {
	cJSON *reply = cJSON_CreateObject();
	cJSON_AddNumberToObject(reply, "ID", real_field(command, "ID"));
	td_status status = carry_out(command, reply);
	if (status != TD_OK) {
		cJSON_AddNumberToObject(reply, "Code", status);
		cJSON_AddStringToObject(reply, "Error", td_last_error());
	}
	report(reply);
	cJSON_Delete(command);
	return NULL;
}

static void *obey_all(void *unused) {
	char line[4096];
	while (fgets(line, sizeof line, stdin) != NULL) {
		start_thread(obey, parse_json(line, strlen(line)));
	}
	return unused;
}

int main(int count, char **arguments) {
	static const struct option flags[] = {
		{"serve", required_argument, NULL, 's'}, {"wait", required_argument, NULL, 'w'}, {0}};
	const char *served = "";
	options = td_default_options();
	options.wait_limit_ns = 120000 * MILLISECOND;
	for (int flag = 0; flag != -1; flag = getopt_long(count, arguments, "", flags, NULL)) {
		CHECK(flag != '?');
		if (flag == 's') {
			served = optarg;
		} else if (flag == 'w') {
			options.wait_limit_ns = (int64_t)(atof(optarg) * 1e9);
		}
	}
	CHECK(sem_init(&resumed, 0, 0) == 0);
	if (*served == 0) {
		obey_all(NULL);
	} else {
		start_thread(obey_all, NULL);
		serve(served);
	}
	return 0;
}
