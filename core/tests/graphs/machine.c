#include <unistd.h>

#include "graphs.h"

enum { MAX_REGISTERS = 1024, MAX_STEPS = 1024, MAX_MODELS = 32 };

// A range of a source.
typedef struct range {
	source *source; // NULL in a register that is not in use
	size_t start, length;
} range;

// One run of a program.
typedef struct machine {
	td_job *job;
	bool decoupled;
	range registers[MAX_REGISTERS];
	td_call *calls[MAX_STEPS];
	td_message *final_reply; // is sent last, since it takes the inputs away
} machine;

typedef struct name {
	char text[16];
} name;

static name numbered(char letter, int number) {
	name made;
	snprintf(made.text, sizeof made.text, "%c%d", letter, number);
	return made;
}

static range *register_at(machine *m, const cJSON *number) {
	CHECK(number->valueint < MAX_REGISTERS);
	return &m->registers[number->valueint];
}

static range whole(source *of) { return (range){of, 0, of->length}; }
static uint32_t *elements(const range *of) { return of->source->values + of->start; }

static void forget(range *of) {
	source_release(of->source);
	of->source = NULL;
}

static void drop(machine *m, const cJSON *step) {
	EACH_ITEM (number, step, "drop") {
		forget(register_at(m, number));
	}
}

static td_model *open_model(const char *model_name) {
	static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
	static char *names[MAX_MODELS];
	static td_model *models[MAX_MODELS];
	pthread_mutex_lock(&opening);
	size_t index = 0;
	while (names[index] != NULL && strcmp(names[index], model_name) != 0) {
		index++;
		CHECK(index < MAX_MODELS);
	}
	if (names[index] == NULL) {
		names[index] = strdup(model_name);
		OK(td_model_new(model_name, NULL, &models[index]));
	}
	pthread_mutex_unlock(&opening);
	return models[index];
}

// Half of the new tensors are in the memory that replies use.
static void do_new(machine *m, const cJSON *step) {
	size_t length = (size_t)integer_field(step, "length");
	uint32_t salt = (uint32_t)integer_field(step, "salt");
	td_view *view = NULL;
	if (salt % 2 == 0) {
		OK(td_job_alloc(m->job, length * sizeof salt, TD_FOREVER, &view));
	}
	source *made = view != NULL ? source_in_view(view) : source_new(length);
	for (uint32_t i = 0; i < length; i++) {
		made->values[i] = i * 2654435761u + salt;
	}
	*register_at(m, field(step, "into")) = whole(made);
}

static void do_mix(machine *m, const cJSON *step) {
	uint32_t sum = 0;
	EACH_ITEM (number, step, "others") {
		const range *other = register_at(m, number);
		sum = checksum(sum, elements(other), other->length * sizeof sum);
	}
	const range *of = register_at(m, field(step, "of"));
	source *made = source_new(of->length * (size_t)integer_field(step, "times"));
	for (size_t i = 0; i < made->length; i++) {
		made->values[i] = elements(of)[i % of->length] + sum;
	}
	*register_at(m, field(step, "into")) = whole(made);
}

static void do_slice(machine *m, const cJSON *step) {
	const range *of = register_at(m, field(step, "of"));
	size_t start = (size_t)integer_field(step, "start") % of->length;
	size_t length = (size_t)integer_field(step, "length");
	of->source->references++;
	*register_at(m, field(step, "into")) =
		(range){of->source, of->start + start, length < of->length - start ? length : of->length - start};
}

static void do_write(machine *m, const cJSON *step) {
	const range *of = register_at(m, field(step, "of"));
	uint32_t *values = source_writable(of->source) + of->start;
	uint32_t salt = (uint32_t)integer_field(step, "salt");
	size_t first = (size_t)integer_field(step, "at") % of->length;
	size_t end = field(step, "at") != NULL ? first + 1 : of->length;
	for (size_t i = first; i < end; i++) {
		values[i] = values[i] * 3 + salt;
	}
}

static void do_sleep(machine *m, const cJSON *step) {
	(void)m;
	usleep((useconds_t)(real_field(step, "seconds") * 1e6));
}

// The inputs have no order to reverse, so that step takes them for writing.
static void do_take(machine *m, const cJSON *step) {
	td_access access = strcmp(text_field(step, "op"), "take") == 0 ? TD_READ : TD_WRITE;
	for (range *input = m->registers; input->source != NULL; input++) {
		source_take(input->source, access);
	}
}

// `shape` has room for a batch dimension and the length.
static td_tensor tensor_of(const range *of, const char *tensor_name, bool batched, int64_t *shape) {
	shape[0] = 1;
	shape[batched] = (int64_t)of->length;
	return (td_tensor){
		tensor_name, TD_UINT32, .rank = 1 + batched, .shape = shape, .data = elements(of), .view = of->source->view};
}

static void add_swapped(td_message *message, td_tensor tensor, size_t length) {
	uint32_t *swapped = allocate(length * sizeof *swapped);
	for (size_t i = 0; i < length; i++) {
		swapped[i] = __builtin_bswap32(((const uint32_t *)tensor.data)[i]);
	}
	tensor.data = swapped;
	tensor.view = NULL;
	tensor.order = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? TD_LITTLE_ENDIAN : TD_BIG_ENDIAN;
	OK(td_message_add(message, &tensor, TD_MAY_CHANGE, TD_FOREVER));
	free(swapped);
}

static void add_tensor(td_message *message, const range *of, td_tensor tensor, const char *way) {
	if (strcmp(way, "share") == 0) {
		of->source->frozen = true;
		OK(td_message_add(message, &tensor, TD_NOT_BY_SENDER, TD_FOREVER));
	} else if (strcmp(way, "alloc") == 0) {
		OK(td_message_alloc(message, &tensor, TD_FOREVER));
		memcpy(tensor.data, elements(of), tensor.size_bytes);
	} else if (strcmp(way, "swapped") == 0) {
		add_swapped(message, tensor, of->length);
	} else {
		OK(td_message_add(message, &tensor, TD_MAY_CHANGE, TD_FOREVER));
	}
}

static const char *way_of(const cJSON *step, int index) {
	return cJSON_GetArrayItem(field(step, "ways"), index)->valuestring;
}

static void add_programs(td_message *request, const cJSON *step, bool batched) {
	int index = 0;
	EACH_ITEM (program, step, "programs") {
		char *text = cJSON_PrintUnformatted(program);
		int64_t shape[] = {1, (int64_t)strlen(text)};
		name input = numbered('p', index++);
		td_tensor tensor = {input.text, TD_UINT8, .rank = 1 + batched, .shape = shape + !batched, .data = text};
		OK(td_message_add(request, &tensor, TD_MAY_CHANGE, TD_FOREVER));
		free(text);
	}
}

static void do_start(machine *m, const cJSON *step) {
	const char *model = text_field(step, "model");
	bool batched = strstr(model, "batch") == model;
	td_message *request = td_request_new(open_model(model));
	int index = 0;
	EACH_ITEM (number, step, "inputs") {
		const range *of = register_at(m, number);
		if (flag_field(step, "donate")) {
			source_take(of->source, TD_READ);
		}
		int64_t shape[2];
		name input = numbered('x', index);
		add_tensor(request, of, tensor_of(of, input.text, batched, shape), way_of(step, index));
		index++;
	}
	add_programs(request, step, batched);
	name names[MAX_TENSORS];
	const char *wanted[MAX_TENSORS];
	td_call_options options = {wanted, (size_t)integer_field(step, "wanted"), .donate = flag_field(step, "donate")};
	for (size_t i = 0; i < options.output_count; i++) {
		names[i] = numbered('y', (int)i);
		wanted[i] = names[i].text;
	}
	CHECK(integer_field(step, "call") < MAX_STEPS);
	OK(td_request_submit(request, &options, &m->calls[integer_field(step, "call")]));
	drop(m, step);
}

static size_t position_of(const td_message *message, name tensor_name) {
	size_t index = 0;
	while (strcmp(td_message_tensor(message, index)->name, tensor_name.text) != 0) {
		index++;
	}
	return index;
}

static void do_finish(machine *m, const cJSON *step) {
	td_call *call = m->calls[integer_field(step, "call")];
	const cJSON *into = field(step, "into")->child;
	for (;;) {
		td_message *response;
		td_status status = td_call_next(call, TD_FOREVER, &response);
		if (status == TD_END) {
			break;
		}
		OK(status);
		for (size_t i = 0; i < td_message_count(response); i++, into = into->next) {
			size_t index = position_of(response, numbered('y', (int)i));
			*register_at(m, into) =
				whole(source_of_output(response, index, into->valueint % 2 == 0 ? TD_READ : TD_WRITE));
		}
		td_message_free(response);
	}
	td_call_free(call);
}

static void do_send(machine *m, const cJSON *step) {
	td_message *reply = td_reply_new(m->job);
	int index = 0;
	EACH_ITEM (number, step, "outputs") {
		const range *of = register_at(m, number);
		int64_t shape[2];
		name output = numbered('y', index);
		td_tensor tensor = tensor_of(of, output.text, false, shape);
		if (!flag_field(step, "recall") || !recall(reply, tensor)) {
			add_tensor(reply, of, tensor, way_of(step, index));
		}
		index++;
	}
	drop(m, step);
	if (m->decoupled) {
		OK(td_reply_send(reply, TD_MORE, TD_FOREVER));
	} else {
		m->final_reply = reply;
	}
}

// It is a program's last step, so the keeper can take over each source.
static void do_keep(machine *m, const cJSON *step) {
	EACH_ITEM (number, step, "registers") {
		source *kept = register_at(m, number)->source;
		if (kept == NULL) {
			continue;
		}
		source_take(kept, TD_READ);
		kept->references++;
		for (range *other = m->registers; other < m->registers + MAX_REGISTERS; other++) {
			if (other->source == kept) {
				forget(other);
			}
		}
		keep(kept, integer_field(step, "graph"));
	}
}

static void do_step(machine *m, const cJSON *step) {
	static const struct {
		const char *op;
		void (*run)(machine *m, const cJSON *step);
	} steps[] = {
		{"new", do_new},       {"mix", do_mix},   {"slice", do_slice},  {"write", do_write},
		{"sleep", do_sleep},   {"take", do_take}, {"reverse", do_take}, {"start", do_start},
		{"finish", do_finish}, {"send", do_send}, {"keep", do_keep},
	};
	size_t index = 0;
	while (strcmp(steps[index].op, text_field(step, "op")) != 0) {
		index++;
		CHECK(index < COUNT(steps));
	}
	steps[index].run(m, step);
}

void run_program(td_job *job, bool decoupled) {
	machine *m = allocate(sizeof *m);
	m->job = job;
	m->decoupled = decoupled;
	td_message *inputs = td_job_inputs(job);
	for (size_t i = 0; i + 1 < td_message_count(inputs); i++) {
		m->registers[i] = whole(source_of_input(inputs, position_of(inputs, numbered('x', (int)i))));
	}
	const td_tensor *text = td_message_find(inputs, "p0");
	cJSON *program = parse_json(text->data, text->size_bytes);
	for (const cJSON *step = program->child; step != NULL; step = step->next) {
		do_step(m, step);
	}
	cJSON_Delete(program);
	for (size_t i = 0; i < MAX_REGISTERS; i++) {
		forget(&m->registers[i]);
	}
	if (decoupled) {
		td_job_finish(job);
	} else {
		OK(td_reply_send(m->final_reply, TD_FINAL, TD_FOREVER));
	}
	free(m);
}
