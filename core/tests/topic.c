// The program that tests/topics/peer/main.go describes, and with "topic check NAME", one scenario of the C API.

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { FRAME_WORDS = 25000 };

static td_publisher *open_publisher(const td_options *options) {
	td_publisher *publisher;
	OK(td_publisher_open("camera", options, &publisher));
	return publisher;
}

static td_subscriber *open_subscriber(size_t depth, td_when_full when_full, const td_options *options) {
	td_subscriber *subscriber;
	OK(td_subscriber_open("camera", &(td_subscription){depth, when_full}, options, &subscriber));
	return subscriber;
}

static td_message *draft_of(td_publisher *publisher, uint64_t number) {
	td_message *draft = td_draft_new(publisher);
	td_tensor frame = {.name = "frame", .datatype = TD_UINT32, .rank = 1, .shape = (int64_t[]){FRAME_WORDS}};
	OK(td_message_alloc(draft, &frame, TD_FOREVER));
	for (size_t i = 0; i < FRAME_WORDS; i++) {
		((uint32_t *)frame.data)[i] = (uint32_t)number;
	}
	OK(td_message_add(draft, &(td_tensor){.name = "n", .datatype = TD_UINT64, .data = &number}, TD_MAY_CHANGE, 0));
	char label[40];
	snprintf(label, sizeof label, "message %" PRIu64, number);
	OK(td_message_set_param(draft, &(td_param){td_text_of("label"), TD_PARAM_STRING, {.string = td_text_of(label)}}));
	return draft;
}

static void send_number(td_publisher *publisher, uint64_t number) {
	OK(td_draft_send(draft_of(publisher, number), false, TD_FOREVER));
}

// Checks a message, and frees it.
static uint64_t number_of(td_message *message) {
	const td_tensor *frame = td_message_find(message, "frame"), *n = td_message_find(message, "n");
	CHECK(frame != NULL && frame->size_bytes == 4 * FRAME_WORDS && n != NULL && n->size_bytes == 8);
	uint64_t number = *(const uint64_t *)n->data;
	const uint32_t *words = frame->data;
	CHECK(words[0] == number && memcmp(words, words + 1, frame->size_bytes - 4) == 0);
	char label[40];
	size_t size = (size_t)snprintf(label, sizeof label, "message %" PRIu64, number);
	td_param param;
	CHECK(td_message_find_param(message, "label", &param) && param.value.string.size_bytes == size &&
	      memcmp(param.value.string.data, label, size) == 0);
	td_message_free(message);
	return number;
}

static td_message *next_of(td_subscriber *subscriber) {
	td_message *message;
	OK(td_subscriber_next(subscriber, TD_FOREVER, &message));
	return message;
}

static sigset_t termination;

static void await_termination(void) {
	int signal;
	sigwait(&termination, &signal);
}

static void publish(uint64_t count) {
	td_publisher *publisher = open_publisher(NULL);
	for (uint64_t number = 0; number < count; number++) {
		send_number(publisher, number);
	}
	puts("sent");
	await_termination();
	td_publisher_free(publisher);
}

static void *close_on_termination(void *subscriber) {
	await_termination();
	td_subscriber_close(subscriber);
	return NULL;
}

static void subscribe(size_t depth, td_when_full when_full) {
	td_subscriber *subscriber = open_subscriber(depth, when_full, NULL);
	pthread_t closer;
	CHECK(pthread_create(&closer, NULL, close_on_termination, subscriber) == 0);
	puts("subscribed");
	td_message *message;
	while (td_subscriber_next(subscriber, TD_FOREVER, &message) == TD_OK) {
		uint64_t number = number_of(message);
		printf("%" PRIu64 " %" PRIu64 "\n", number, td_subscriber_missed(subscriber));
	}
	pthread_join(closer, NULL);
	td_subscriber_free(subscriber);
}

static void await_tag(td_poller *poller) {
	uint64_t tag;
	do {
		CHECK(poll(&(struct pollfd){.fd = td_poller_fd(poller), .events = POLLIN}, 1, -1) == 1);
	} while (td_poller_collect(poller, &tag, 1) == 0);
}

// Repeats a call that has no timeout, with a watch after each TD_AGAIN.
#define WITH_POLLER(poller, watch, object, call)                                                                       \
	for (td_status status; (status = (call)) != TD_OK; await_tag(poller)) {                                            \
		CHECK(status == TD_AGAIN);                                                                                     \
		OK(watch(poller, object, 1));                                                                                  \
	}

enum { STREAM = 300 };

static void *read_with_poller(void *subscriber) {
	td_poller *poller;
	OK(td_poller_new(&poller));
	for (uint64_t number = 0; number < STREAM; number++) {
		td_message *message = NULL;
		WITH_POLLER(poller, td_poller_watch_subscriber, subscriber, td_subscriber_next(subscriber, 0, &message));
		CHECK(is_filled(td_message_find(message, "x"), number % 2 == 0 ? LARGE : SMALL, (int)number));
		td_message_free(message);
	}
	td_poller_free(poller);
	return NULL;
}

// The publisher is held back by its budget, and by the subscriber's depth.
static void check_poller(void) {
	td_options tight = td_default_options();
	tight.budget_bytes = 3 * LARGE / 2;
	td_poller *poller;
	td_publisher *publisher;
	td_subscriber *subscriber;
	OK(td_poller_new(&poller));
	OK(td_publisher_new("camera", &tight, &publisher));
	WITH_POLLER(poller, td_poller_watch_publisher, publisher, td_publisher_await_start(publisher, 0));
	OK(td_subscriber_new("camera", &(td_subscription){.depth = 1}, NULL, &subscriber));
	WITH_POLLER(poller, td_poller_watch_subscriber, subscriber, td_subscriber_await_start(subscriber, 0));
	CHECK(td_publisher_subscribers(publisher) == 1);
	pthread_t reader;
	CHECK(pthread_create(&reader, NULL, read_with_poller, subscriber) == 0);
	for (int number = 0; number < STREAM; number++) {
		td_message *draft = td_draft_new(publisher);
		td_tensor x = {
			.name = "x", .datatype = TD_UINT8, .rank = 1, .shape = (int64_t[]){number % 2 == 0 ? LARGE : SMALL}};
		WITH_POLLER(poller, td_poller_watch_publisher, publisher, td_message_alloc(draft, &x, 0));
		memset(x.data, number, x.size_bytes);
		WITH_POLLER(poller, td_poller_watch_publisher, publisher, td_draft_send(draft, false, 0));
	}
	pthread_join(reader, NULL);
	OK(td_poller_watch_subscriber(poller, subscriber, 1));
	OK(td_poller_watch_publisher(poller, publisher, 2));
	td_subscriber_free(subscriber);
	td_publisher_free(publisher);
	uint64_t tag;
	CHECK(td_poller_collect(poller, &tag, 1) == 0);
	td_poller_free(poller);
}

static void check_budget(void) {
	td_options tight = td_default_options();
	tight.budget_bytes = 3 * LARGE / 2;
	tight.wait_limit_ns = 1000 * MILLISECOND;
	td_subscriber *subscriber = open_subscriber(4, TD_WAIT, NULL);
	td_publisher *publisher;
	OK(td_publisher_new("camera", &tight, &publisher));
	while (td_publisher_await_start(publisher, TD_FOREVER) != TD_OK) {
		usleep(1000); // a busy host can take longer than the wait limit
	}
	td_message *draft = td_draft_new(publisher);
	OK(add_filled(draft, "x", LARGE, 1));
	OK(td_draft_send(draft, false, TD_FOREVER));
	td_message *held = next_of(subscriber);
	draft = td_draft_new(publisher);
	FAILS(add_filled(draft, "x", 2 * LARGE, 2), TD_RESOURCE_EXHAUSTED, "can never fit");
	FAILS(add_filled(draft, "x", LARGE, 2), TD_RESOURCE_EXHAUSTED, "no room");
	CHECK(is_filled(td_message_find(held, "x"), LARGE, 1));
	td_message_free(held);
	OK(add_filled(draft, "x", LARGE, 2));
	td_publisher_free(publisher);
	FAILS(td_draft_send(draft, false, TD_FOREVER), TD_FAILED_PRECONDITION, "closed");
	td_subscriber_free(subscriber);
}

static void check_views(void) {
	td_subscriber *first = open_subscriber(4, TD_WAIT, NULL), *second = open_subscriber(4, TD_DROP, NULL);
	td_publisher *publisher = open_publisher(NULL);
	td_view *view;
	OK(td_publisher_alloc(publisher, LARGE, TD_FOREVER, &view));
	td_tensor x = {.name = "copied",
	               .datatype = TD_UINT8,
	               .rank = 1,
	               .shape = (int64_t[]){LARGE},
	               .data = td_view_data(view),
	               .view = view};
	td_message *draft = td_draft_new(publisher);
	memset(x.data, 1, LARGE);
	OK(td_message_add(draft, &x, TD_UNCHANGED, TD_FOREVER));
	memset(x.data, 2, LARGE);
	x.name = "lent";
	OK(td_message_add(draft, &x, TD_NOT_BY_SENDER, TD_FOREVER));
	size_t held_bytes = td_held_bytes();
	CHECK(held_bytes >= 2 * LARGE && held_bytes < 3 * LARGE);
	OK(td_draft_send(draft, true, TD_FOREVER));
	CHECK(td_view_donated(view));
	td_view_free(view);

	td_message *mine = next_of(first), *theirs = next_of(second);
	td_tensor own, passed;
	OK(td_message_take(mine, 1, TD_WRITE, &own));
	memset(own.data, 3, LARGE);
	CHECK(is_filled(td_message_find(theirs, "copied"), LARGE, 1) &&
	      is_filled(td_message_find(theirs, "lent"), LARGE, 2));
	OK(td_message_take(theirs, 1, TD_READ, &passed));
	CHECK(passed.read_only &&
	      read(open("/dev/zero", O_RDONLY), passed.data, 1) < 0); // the kernel cannot write there either
	draft = td_draft_new(publisher);
	OK(td_message_add(draft, &passed, TD_NOT_BY_SENDER, TD_FOREVER));
	td_view_free(own.view);
	td_view_free(passed.view);
	td_message_free(mine);
	td_message_free(theirs);
	OK(td_draft_send(draft, false, TD_FOREVER));
	td_publisher_free(publisher);
	mine = next_of(first);
	td_subscriber_free(first);
	td_subscriber_free(second);
	CHECK(is_filled(td_message_find(mine, "lent"), LARGE, 2));
	td_message_free(mine);
	CHECK(td_held_bytes() == 0);
}

static void check_fork(void) {
	td_subscriber *subscriber = open_subscriber(4, TD_WAIT, NULL);
	td_publisher *publisher = open_publisher(NULL);
	send_number(publisher, 0);
	send_number(publisher, 1);
	td_message *held = next_of(subscriber);
	pid_t child = fork();
	if (child == 0) {
		td_message *none;
		CHECK(td_subscriber_next(subscriber, TD_FOREVER, &none) == TD_END && number_of(held) == 0);
		td_subscriber_free(subscriber);
		send_number(publisher, 2);
		td_publisher_free(publisher);
		_exit(0);
	}
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	send_number(publisher, 3);
	uint64_t seen = UINT64_C(1) << number_of(held);
	for (int i = 0; i < 3; i++) {
		seen |= UINT64_C(1) << number_of(next_of(subscriber));
	}
	CHECK(seen == 15);
	td_publisher_free(publisher);
	td_subscriber_free(subscriber);
}

static atomic_bool pestering;

static void ignore_signal(int signal) { (void)signal; }

static void *pester(void *thread) {
	while (pestering) {
		pthread_kill(*(pthread_t *)thread, SIGUSR1);
		usleep(1000);
	}
	return NULL;
}

static void check_signals(void) {
	td_options options = td_default_options();
	options.interruptible = true;
	td_subscriber *subscriber = open_subscriber(1, TD_WAIT, &options), *idle;
	td_publisher *publisher = open_publisher(&options);
	OK(td_subscriber_open("silence", NULL, &options, &idle));
	send_number(publisher, 0);
	td_message *draft = draft_of(publisher, 1), *none;
	CHECK(td_draft_send(draft, false, 0) == TD_AGAIN && td_subscriber_next(idle, 0, &none) == TD_AGAIN);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
	pthread_t self = pthread_self(), pesterer;
	pestering = true;
	CHECK(pthread_create(&pesterer, NULL, pester, &self) == 0);
	CHECK(td_draft_send(draft, false, TD_FOREVER) == TD_INTERRUPTED);
	CHECK(td_subscriber_next(idle, TD_FOREVER, &none) == TD_INTERRUPTED);
	pestering = false;
	pthread_join(pesterer, NULL);
	td_subscriber_free(subscriber);
	while (td_draft_send(draft, false, TD_FOREVER) == TD_INTERRUPTED) {
	}
	td_publisher_free(publisher);
	td_subscriber_free(idle);
}

enum { THREADS = 3 };

static void *send_stream(void *publisher) {
	for (uint64_t number = 0; number < STREAM; number++) {
		send_number(publisher, number);
	}
	return NULL;
}

static atomic_int times_read[STREAM];

static void *read_stream(void *subscriber) {
	for (int i = 0; i < STREAM; i++) {
		times_read[number_of(next_of(subscriber))]++;
	}
	return NULL;
}

static void check_threads(void) {
	td_subscriber *subscriber = open_subscriber(3, TD_WAIT, NULL), *asleep = open_subscriber(2, TD_DROP, NULL);
	td_publisher *publisher = open_publisher(NULL);
	pthread_t threads[2 * THREADS];
	for (int i = 0; i < THREADS; i++) {
		CHECK(pthread_create(&threads[2 * i], NULL, send_stream, publisher) == 0);
		CHECK(pthread_create(&threads[2 * i + 1], NULL, read_stream, subscriber) == 0);
	}
	for (size_t i = 0; i < COUNT(threads); i++) {
		pthread_join(threads[i], NULL);
	}
	for (int i = 0; i < STREAM; i++) {
		CHECK(times_read[i] == THREADS);
	}
	while (td_subscriber_missed(asleep) < THREADS * STREAM - 2) {
		usleep(1000);
	}
	number_of(next_of(asleep));
	CHECK(number_of(next_of(asleep)) == STREAM - 1);
	td_publisher_free(publisher);
	td_subscriber_free(subscriber);
	td_subscriber_free(asleep);
}

static void check_misuse(void) {
	td_publisher *publisher;
	td_subscriber *subscriber;
	FAILS(td_publisher_open("", NULL, &publisher), TD_INVALID_ARGUMENT, "the name is empty");
	FAILS(td_subscriber_open("camera", &(td_subscription){.depth = 1025}, NULL, &subscriber), TD_INVALID_ARGUMENT,
	      "from 1 to 1024");
	char absent[200];
	snprintf(absent, sizeof absent, "%s2", getenv("TENSORDUCT_SOCKET"));
	td_options options = td_default_options();
	options.socket = absent;
	options.wait_limit_ns = 100 * MILLISECOND;
	FAILS(td_publisher_open("camera", &options, &publisher), TD_UNAVAILABLE, "gave up");
	FAILS(td_subscriber_open("camera", NULL, &options, &subscriber), TD_UNAVAILABLE, "gave up");

	subscriber = open_subscriber(1, TD_WAIT, NULL);
	publisher = open_publisher(NULL);
	td_message *draft = td_draft_new(publisher);
	FAILS(add_filled(draft, "a\n", 1, 0), TD_INVALID_ARGUMENT, "control characters");
	for (int i = 0; i < 512; i++) {
		char name[16];
		snprintf(name, sizeof name, "%d", i);
		OK(add_filled(draft, name, i, i));
	}
	FAILS(add_filled(draft, "7", 1, 0), TD_INVALID_ARGUMENT, "already has");
	FAILS(add_filled(draft, "more", 1, 0), TD_INVALID_ARGUMENT, "at most 512");
	OK(td_draft_send(draft, false, TD_FOREVER));
	td_message *message = next_of(subscriber);
	CHECK(td_message_count(message) == 512 && is_filled(td_message_find(message, "511"), 511, 511));
	FAILS(td_draft_send(message, false, 0), TD_INVALID_ARGUMENT, "not a draft");
	td_message_free(message);
	td_publisher_free(publisher);
	td_subscriber_free(subscriber);
}

static void check(const char *name) {
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {{"poller", check_poller},   {"budget", check_budget},   {"views", check_views},  {"fork", check_fork},
	              {"signals", check_signals}, {"threads", check_threads}, {"misuse", check_misuse}};
	size_t index = 0;
	while (strcmp(checks[index].name, name) != 0) {
		CHECK(++index < COUNT(checks));
	}
	checks[index].run();
}

int main(int argc, char **argv) {
	CHECK(argc >= 3);
	setvbuf(stdout, NULL, _IOLBF, 0);
	sigemptyset(&termination);
	sigaddset(&termination, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &termination, NULL);
	uint64_t number = strtoull(argv[2], NULL, 10);
	if (strcmp(argv[1], "publish") == 0) {
		publish(number);
	} else if (strcmp(argv[1], "subscribe") == 0) {
		CHECK(argc == 4);
		subscribe(number, strcmp(argv[3], "drop") == 0 ? TD_DROP : TD_WAIT);
	} else {
		check(argv[2]);
	}
	return 0;
}
