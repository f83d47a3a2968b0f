// Says what the library's decoders make of some bytes, for tests/core to compare with Go's.
//
// A question is a line with a decoder's name, a number and a size, and then that many bytes. The answer is a line.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "describe.h"
#include "extensions.h"
#include "link.h"
#include "tensor.h"

// As in tests/core/record_test.go.
enum { SEGMENT_BYTES = 8192, LEASE_OFFSET = 4096, LEASE_BYTES = 1024 };

static void print_text(const char *label, td_text text) {
	printf(" %s=", label);
	print_hex(stdout, text.data, text.size_bytes);
}

static void print_extensions(const td_message *message) {
	const tdi_bytes *extensions = &message->extensions;
	td_timing timing = tdi_extensions_timing(extensions);
	printf("deadline=%" PRId64 " timing=%" PRId64 ",%" PRIu32 ",%" PRIu32 ",%" PRId64,
	       tdi_extensions_deadline(extensions), timing.busy_ns, timing.batch_calls, timing.batch_rows,
	       timing.batch_delay_ns);
	print_text("id", tdi_extensions_id(extensions));
	print_text("error", tdi_extensions_error(extensions));
	td_param param;
	for (size_t cursor = 0; td_message_next_param(message, &cursor, &param);) {
		if (!is_replaced(message, cursor, param.key)) {
			putchar(' ');
			print_param(stdout, &param);
		}
	}
}

static void decode_extensions(uint64_t unused, tdi_span bytes) {
	(void)unused;
	if (tdi_extensions_check(bytes.data, bytes.size) == TD_OK) {
		print_extensions(&(td_message){.extensions = {(uint8_t *)bytes.data, bytes.size, bytes.size}});
	} else {
		printf("refused");
	}
}

// Prints a valid tensor's elements in little-endian order.
static void print_tensor(td_tensor tensor) {
	tensor.data = tdi_duplicate(tensor.data, tensor.size_bytes);
	printf("%s:", tensor.name);
	if (tdi_tensor_check_size(&tensor) == TD_OK && tdi_tensor_check_contents(&tensor) == TD_OK) {
		if (tensor.order == TD_BIG_ENDIAN) {
			tdi_tensor_swap(&tensor);
		}
		printf("%s", td_datatype_name(tensor.datatype));
		print_shape(stdout, tensor.rank, tensor.shape);
		print_hex(stdout, tensor.data, tensor.size_bytes);
	} else {
		printf("wrong");
	}
	free(tensor.data);
}

// The bytes are the dimensions and then the payload. The number has the datatype, the order and the rank.
static void decode_tensor(uint64_t number, tdi_span bytes) {
	int64_t shape[UINT8_MAX];
	size_t rank = (uint8_t)(number >> 16);
	for (size_t i = 0; i < rank; i++) {
		shape[i] = (int64_t)tdi_get64(bytes.data + 8 * i);
	}
	print_tensor((td_tensor){"t", (uint8_t)number, (uint8_t)(number >> 8), (int)rank, shape,
	                         .data = (void *)(bytes.data + 8 * rank), bytes.size - 8 * rank});
}

// Returns a link that has segment 1 mapped, and has lent a part of it. It has no peer to release to.
static tdi_link *lone_link(void) {
	static tdi_link link = {.references = 1, .state = TDI_LINK_ENDED, .socket = -1, .row = tdi_no_counters};
	static tdi_numbered_segment mapped = {.id = 1};
	if (mapped.segment == NULL) {
		OK(tdi_segment_create(SEGMENT_BYTES, TD_WRITE, &mapped.segment));
		for (size_t i = TDI_SEGMENT_HEADER_BYTES; i < SEGMENT_BYTES; i++) {
			mapped.segment->data[i] = (uint8_t)(i / 16 % 2 * i);
		}
		tdi_list_init(&link.mapped);
		tdi_list_append(&link.mapped, &mapped.node);
	}
	tdi_entry lent = {.tensor.size_bytes = LEASE_BYTES, .offset = LEASE_OFFSET};
	lent.buffer = tdi_buffer_borrow(&link, mapped.segment, 0, LEASE_BYTES);
	tdi_buffer_begin_loan(lent.buffer);
	tdi_link_grant(&link, &lent, false);
	return &link;
}

static void decode_record(uint64_t tensors, tdi_span bytes) {
	static const tdi_message_class plain;
	static td_spec specs[] = {{.name = "t0"}, {.name = "t1"}, {.name = "t2"}, {.name = "t3"}};
	tdi_link *link = lone_link();
	td_message *message = tdi_message_new(&plain, NULL);
	if (tdi_link_decode(link, (tdi_header){.tensors = (uint16_t)tensors}, (tdi_body){bytes.data, bytes.size},
	                    &(tdi_side){.specs = specs, .count = COUNT(specs)}, message) == TD_OK) {
		for (size_t i = 0; i < message->count; i++) {
			print_tensor(message->entries[i].tensor);
			putchar(';');
		}
		putchar(' ');
		print_extensions(message);
	} else {
		printf("refused");
	}
	tdi_message_free(message);
	tdi_link_abandon_leases(link);
	CHECK(link->references == 1 && link->borrowed_bytes == 0);
}

// The bytes are the reader's cursor and the ring. The number is the tail.
static void decode_ring(uint64_t number, tdi_span bytes) {
	tdi_word tail, head;
	tdi_store(&tail, number);
	uint64_t start = tdi_get64(bytes.data);
	tdi_reader reader = {{(uint8_t *)bytes.data + 8, bytes.size - 8, &tail, &head}, start, start};
	for (;;) {
		const uint8_t *record;
		size_t size;
		td_status status = tdi_reader_next(&reader, &record, &size);
		if (status != TD_OK) {
			printf(status == TD_AGAIN ? "empty" : "refused");
			return;
		}
		print_hex(stdout, record, size);
		putchar(';');
	}
}

// The bytes are a file's, and the number has its seals.
static void decode_segment(uint64_t seals, tdi_span bytes) {
	int fd = memfd_create("segment", MFD_ALLOW_SEALING);
	CHECK(write(fd, bytes.data, bytes.size) == (ssize_t)bytes.size && fcntl(fd, F_ADD_SEALS, (int)seals) == 0);
	tdi_segment *segment = NULL;
	if (tdi_segment_open(fd, TD_WRITE, 0, &segment) == TD_OK) {
		printf("%zu", segment->size);
	} else {
		printf("refused");
	}
	tdi_segment_release(segment);
}

static void decode_fields(uint64_t unused, tdi_span message) {
	(void)unused;
	tdi_field field;
	while (tdi_proto_next(&message, &field)) {
		printf("%" PRIu32 ":%" PRIu64 ":", field.id, field.number);
		print_hex(stdout, field.bytes.data, field.bytes.size);
		putchar(';');
	}
}

// Encodes again what it has decoded. The number is the size of a Model, and a Plan follows.
static void decode_model(uint64_t model_bytes, tdi_span bytes) {
	tdi_schema *schema;
	if (tdi_schema_decode((tdi_span){bytes.data, model_bytes}, &schema) != TD_OK) {
		printf("refused");
		return;
	}
	print_hex(stdout, schema->encoded.data, schema->encoded.size);
	tdi_plan plan;
	if (tdi_plan_decode(schema, (tdi_span){bytes.data + model_bytes, bytes.size - model_bytes}, &plan) == TD_OK) {
		tdi_bytes encoded = tdi_plan_encode(schema, &plan);
		putchar(';');
		print_hex(stdout, encoded.data, encoded.size);
		tdi_bytes_free(&encoded);
	}
	tdi_schema_free(schema);
}

static void decode_size(uint64_t unused, tdi_span text) {
	(void)unused;
	size_t size;
	if (td_parse_size((const char *)text.data, &size) == TD_OK) {
		printf("%zu", size);
	} else {
		printf("refused");
	}
}

static void decode_cgroup(uint64_t unused, tdi_span root) {
	(void)unused;
	printf("%zu", tdi_cgroup_limit((const char *)root.data));
}

int main(void) {
	static const struct {
		const char *name;
		void (*decode)(uint64_t number, tdi_span bytes);
	} decoders[] = {
		{"extensions", decode_extensions}, {"tensor", decode_tensor}, {"record", decode_record}, {"ring", decode_ring},
		{"segment", decode_segment},       {"fields", decode_fields}, {"model", decode_model},   {"size", decode_size},
		{"cgroup", decode_cgroup},
	};
	char name[16];
	uint64_t number;
	size_t size;
	while (scanf("%15s %" SCNu64 " %zu", name, &number, &size) == 3) {
		uint8_t *bytes = tdi_alloc(size); // with no byte to spare, so that a sanitizer sees a read past the end
		CHECK(getchar() == '\n' && fread(bytes, 1, size, stdin) == size);
		for (size_t i = 0; i < COUNT(decoders); i++) {
			if (strcmp(decoders[i].name, name) == 0) {
				decoders[i].decode(number, (tdi_span){bytes, size});
			}
		}
		free(bytes);
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
