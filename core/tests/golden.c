// Checks both ends of a link against the golden bytes: golden PATH

#include <sys/socket.h>

#include "check.h"
#include "extensions.h"
#include "link.h"
#include "tensor.h"

enum { CALL_ID = 1 << 16 | 5, PLAN = 7, LENT_OFFSET = 65536, LENT_BYTES = 1000 };
#define DEADLINE INT64_C(1700000000000000001)

static const char *golden_path;
static const tdi_message_class plain;
static td_spec specs[] = {{.name = "t0"}, {.name = "t1"}, {.name = "t2"}, {.name = "t3"}};
static const tdi_side side = {.specs = specs, .count = COUNT(specs)};

static void check_golden(const char *name, const uint8_t *bytes, size_t size) {
	FILE *file = fopen(golden_path, "r");
	CHECK(file != NULL);
	char line[256], entry[32] = "";
	size_t count = 0;
	while (fgets(line, sizeof line, file) != NULL) {
		line[strcspn(line, "#")] = 0;
		if (sscanf(line, "== %31s", entry) == 1 || strcmp(entry, name) != 0) {
			continue;
		}
		uint8_t byte;
		int used;
		for (const char *at = line; sscanf(at, " %2hhx%n", &byte, &used) == 1; at += used) {
			check_at(count < size && bytes[count] == byte, name, golden_path, (int)count);
			count++;
		}
	}
	fclose(file);
	check_at(count == size && size > 0, name, golden_path, (int)count);
}

// Leaves the message on the socket.
static void check_packet(const char *name, int socket) {
	uint8_t bytes[64];
	ssize_t size = recv(socket, bytes, sizeof bytes, MSG_PEEK | MSG_DONTWAIT);
	CHECK(size > 0);
	check_golden(name, bytes, (size_t)size);
}

// One end of a link, with the calls and replies that it has decoded.
typedef struct end {
	tdi_link *link;
	size_t checked; // bytes of its own ring
	td_message *received[2];
	size_t received_count;
} end;

// Reads the next record that an end has published, at the offsets of the specification.
static void check_record(end *writer, const char *name) {
	const uint8_t *segment = writer->link->own->data;
	const uint8_t *frame = segment + 512 + writer->checked;
	CHECK(writer->checked < tdi_get64(segment + 128));
	check_golden(name, frame + 8, tdi_get32(frame));
	writer->checked += tdi_round_up(8 + tdi_get32(frame), 64);
}

static td_status receive(void *owner, tdi_header header, tdi_body body) {
	end *self = owner;
	CHECK(header.id == CALL_ID && self->received_count < COUNT(self->received));
	td_message *message = tdi_message_new(&plain, NULL);
	self->received[self->received_count++] = message;
	return tdi_link_decode(self->link, header, body, &side, message);
}

static void check_hello(tdi_endpoint *endpoint) {
	size_t row;
	for (int i = 0; i < 3; i++) {
		OK(tdi_endpoint_open_row(endpoint, &row));
	}
	int sockets[2];
	tdi_link *link;
	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
	OK(tdi_link_offer(endpoint, sockets[0], 0, &link));
	check_packet("hello", sockets[1]);
	tdi_link_discard(link);
}

static void connect_ends(tdi_endpoint *endpoint, end *ends) {
	static const tdi_link_handler handler = {.receive = receive};
	int sockets[2];
	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
	for (int i = 0; i < 2; i++) {
		OK(tdi_link_offer(endpoint, sockets[i], 0, &ends[i].link));
	}
	for (int i = 0; i < 2; i++) {
		OK(tdi_link_accept(ends[i].link));
		OK(tdi_link_start(ends[i].link, &handler, &ends[i], 1, 1));
	}
}

static void add_inline(td_message *message, size_t index, td_tensor tensor) {
	tensor.name = "";
	tdi_entry *entry = tdi_message_describe(message, &tensor, TD_MAY_CHANGE);
	entry->index = index;
	CHECK(tdi_entry_inline(message, entry, &tensor));
}

static void add_range(td_message *message, size_t index, td_view *view, size_t start, int64_t size) {
	td_tensor tensor = {
		"", TD_UINT8, .rank = 1, .shape = &size, .data = view->data + start, .size_bytes = (size_t)size};
	tdi_entry *entry = tdi_message_describe(message, &tensor, TD_NOT_BY_SENDER);
	entry->index = index;
	CHECK(tdi_entry_refer(entry, view, TD_NOT_BY_SENDER, 0));
}

static const td_param params[] = {
	{{"b", 1}, TD_PARAM_BOOL, {.boolean = true}},      {{"i", 1}, TD_PARAM_INT, {.integer = -2}},
	{{"u", 1}, TD_PARAM_UINT, {.natural = 3}},         {{"f", 1}, TD_PARAM_FLOAT, {.real = 0.5}},
	{{"s", 1}, TD_PARAM_STRING, {.string = {"é", 2}}},
};

#define WORDS "\2\0\0\0ab\0\0\0\0\0\0\0\0"

static td_message *golden_call(tdi_endpoint *endpoint) {
	td_message *call = tdi_message_new(&plain, NULL);
	add_inline(call, 0,
	           (td_tensor){"", TD_FP32, TD_LITTLE_ENDIAN, 2, (int64_t[]){1, 3},
	                       .data = "\0\0\x80\x3f\0\0\0\xc0\0\0\0\x3f", 12});
	add_inline(call, 2, (td_tensor){"", TD_INT16, TD_BIG_ENDIAN, .data = "\xfe\x47", 2});
	add_inline(call, 1, (td_tensor){"", TD_BYTES, .rank = 1, (int64_t[]){3}, .data = WORDS, sizeof WORDS - 1});
	tdi_block *block;
	OK(tdi_heap_alloc(tdi_heap_new(endpoint->budget, endpoint->counters), 2 * LENT_OFFSET, 0, &block));
	td_view *view = tdi_view_in_place(tdi_buffer_of_block(block), LENT_OFFSET, LENT_BYTES, false);
	memset(view->data, 9, LENT_BYTES);
	add_range(call, 3, view, 0, LENT_BYTES);
	tdi_view_free(view);
	tdi_extensions_add_deadline(&call->extensions, DEADLINE);
	OK(tdi_extensions_add_id(&call->extensions, td_text_of("r1")));
	for (size_t i = 0; i < COUNT(params); i++) {
		OK(tdi_extensions_add_param(&call->extensions, &params[i]));
	}
	return call;
}

static bool is_text(td_text text, const char *string) {
	return text.size_bytes == strlen(string) && memcmp(text.data, string, text.size_bytes) == 0;
}

static void check_inputs(td_message *inputs) {
	for (size_t i = 0; i < inputs->count; i++) {
		OK(tdi_tensor_check_size(&inputs->entries[i].tensor));
		OK(tdi_entry_accept(&inputs->entries[i]));
	}
	const td_tensor *floats = td_message_find(inputs, "t0"), *scalar = td_message_find(inputs, "t2");
	CHECK(floats->rank == 2 && floats->shape[1] == 3 && memcmp(floats->data, (float[]){1, -2, 0.5}, 12) == 0);
	CHECK(scalar->rank == 0 && *(const int16_t *)scalar->data == -441);
	CHECK(memcmp(td_message_find(inputs, "t1")->data, WORDS, sizeof WORDS - 1) == 0);
	CHECK(is_filled(td_message_find(inputs, "t3"), LENT_BYTES, 9));
	CHECK(tdi_extensions_deadline(&inputs->extensions) == DEADLINE &&
	      is_text(tdi_extensions_id(&inputs->extensions), "r1"));
	td_param got;
	CHECK(td_message_find_param(inputs, "b", &got) && got.type == TD_PARAM_BOOL && got.value.boolean);
	CHECK(td_message_find_param(inputs, "i", &got) && got.type == TD_PARAM_INT && got.value.integer == -2);
	CHECK(td_message_find_param(inputs, "u", &got) && got.type == TD_PARAM_UINT && got.value.natural == 3);
	CHECK(td_message_find_param(inputs, "f", &got) && got.type == TD_PARAM_FLOAT && got.value.real == 0.5);
	CHECK(td_message_find_param(inputs, "s", &got) && got.type == TD_PARAM_STRING && is_text(got.value.string, "é"));
}

static void send_message(end *from, tdi_header header, td_message *message) {
	OK(tdi_link_prepare(from->link, message));
	tdi_link_send(from->link, header, message);
	tdi_message_free(message);
}

static void check_replies(end *stub, end *backend) {
	td_message *inputs = stub->received[0];
	td_message *reply = tdi_message_new(&plain, NULL);
	add_range(reply, 1, td_message_find(inputs, "t3")->view, 400, 600);
	send_message(stub, (tdi_header){.kind = TDI_REPLY, .flags = TDI_RESPONSE, .id = CALL_ID}, reply);
	check_record(stub, "reply");
	tdi_message_free(inputs);
	check_record(stub, "release");
	reply = tdi_message_new(&plain, NULL);
	tdi_extensions_add_error(&reply->extensions, "bad");
	send_message(stub, (tdi_header){.kind = TDI_REPLY, .flags = TDI_FINAL, .arg = TD_INVALID_ARGUMENT, .id = CALL_ID},
	             reply);
	check_record(stub, "failure");

	OK(tdi_link_read_ring(backend->link));
	const td_tensor *returned = td_message_find(backend->received[0], "t1");
	CHECK(returned->read_only && is_filled(returned, 600, 9));
	CHECK(is_text(tdi_extensions_error(&backend->received[1]->extensions), "bad"));
}

static void check_notices(end *from) {
	static const struct {
		const char *name;
		tdi_header header;
	} notices[] = {
		{"cancel", {.kind = TDI_CANCEL, .id = CALL_ID}},
		{"credit", {.kind = TDI_CREDIT, .arg = 8, .id = CALL_ID}},
		{"forget", {.kind = TDI_FORGET, .arg = PLAN}},
		{"drain", {.kind = TDI_DRAIN}},
		{"abandon", {.kind = TDI_RELEASE, .flags = TDI_ABANDON, .id = UINT64_C(1) << 32}},
		{"unmap", {.kind = TDI_UNMAP, .arg = 1}},
	};
	for (size_t i = 0; i < COUNT(notices); i++) {
		tdi_link_notify(from->link, notices[i].header);
		check_record(from, notices[i].name);
	}
}

int main(int count, char **arguments) {
	CHECK(count == 2);
	golden_path = arguments[1];
	static const tdi_role role = {.name = "test"};
	static tdi_endpoint endpoint;
	static end ends[2];
	end *backend = &ends[0], *stub = &ends[1];
	td_options options = td_default_options();
	OK(tdi_endpoint_init(&endpoint, &role, &options));
	tdi_lock(); // for good, so that the keeper reads nothing
	OK(tdi_endpoint_open(&endpoint));
	check_hello(&endpoint);
	connect_ends(&endpoint, ends);

	send_message(backend, (tdi_header){.kind = TDI_CALL, .arg = PLAN, .id = CALL_ID}, golden_call(&endpoint));
	check_record(backend, "call");
	check_packet("segment", stub->link->socket);
	OK(tdi_link_read_ring(stub->link));
	check_inputs(stub->received[0]);
	check_replies(stub, backend);
	check_notices(backend);
	puts("passed");
	return 0;
}
