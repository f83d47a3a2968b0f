#include "schema.h"

#include "tensor.h"

enum { MAX_NAME_BYTES = 255, MAX_QUOTED_BYTES = 1024 };

// The fields of proto/tensorduct_control.proto.
enum { MODEL_NAME = 1, MODEL_INPUTS = 2, MODEL_OUTPUTS = 3, MODEL_DECOUPLED = 4, MODEL_SCHEDULING = 5 };
enum { SPEC_NAME = 1, SPEC_DATATYPE = 2, SPEC_SHAPE = 3, SPEC_ANY_SHAPE = 4, SPEC_OPTIONAL = 5 };
enum { PLAN_INPUTS = 1, PLAN_OUTPUTS = 2 };

bool tdi_set_lacks(const tdi_set *all, const tdi_set *some, tdi_set *missing) {
	uint64_t any = 0;
	for (size_t i = 0; i < TDI_COUNT(all->words); i++) {
		missing->words[i] = all->words[i] & ~some->words[i];
		any |= missing->words[i];
	}
	return any != 0;
}

// Keeps names fit to print on one line.
static td_status check_name(const char *name) {
	size_t size = name == NULL ? 0 : strlen(name);
	if (size == 0) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the name is empty");
	}
	if (size > MAX_NAME_BYTES) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the name has %zu bytes, the limit is %d", size, MAX_NAME_BYTES);
	}
	bool valid = tdi_is_utf8(name, size);
	for (const uint8_t *at = (const uint8_t *)name; valid && *at != 0; at++) {
		valid = at[0] >= 0x20 && at[0] != 0x7F && !(at[0] == 0xC2 && at[1] < 0xA0);
	}
	return valid ? TD_OK : tdi_fail(TD_INVALID_ARGUMENT, "the name is not UTF-8 free of control characters");
}

td_status tdi_check_name(const char *noun, const char *name) {
	return check_name(name) == TD_OK ? TD_OK : tdi_fail(TD_INVALID_ARGUMENT, "%s: %s", noun, td_last_error());
}

static td_status check_spec(const td_spec *spec) {
	if (td_datatype_name(spec->datatype) == NULL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "it has no valid datatype");
	}
	if (spec->rank < TD_ANY_RANK || spec->rank > TD_MAX_RANK) {
		return tdi_fail(TD_INVALID_ARGUMENT, "shape has %d dimensions, the limit is %d", spec->rank, TD_MAX_RANK);
	}
	if (spec->rank > 0 && spec->shape == NULL) {
		return tdi_fail(TD_INVALID_ARGUMENT, "its rank is %d, but its shape is NULL", spec->rank);
	}
	for (int i = 0; i < spec->rank; i++) {
		if (spec->shape[i] < -1) {
			return tdi_fail(TD_INVALID_ARGUMENT, "shape %s has a dimension below -1",
			                tdi_shape_phrase(spec->rank, spec->shape).text);
		}
	}
	return TD_OK;
}

// Adds a copy of a spec.
static td_status add_spec(tdi_side *side, const td_spec *spec) {
	if (side->count == TDI_MAX_TENSORS) {
		return tdi_fail(TD_INVALID_ARGUMENT, "it declares more than the limit of %d %ss", TDI_MAX_TENSORS, side->noun);
	}
	if (check_name(spec->name) != TD_OK) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%s %zu: %s", side->noun, side->count, td_last_error());
	}
	if (tdi_side_find(side, spec->name, 0) < side->count) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%s '%s' is declared twice", side->noun, spec->name);
	}
	if (check_spec(spec) != TD_OK) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%s '%s': %s", side->noun, spec->name, td_last_error());
	}
	size_t capacity = 0;
	side->specs = tdi_grow(side->specs, &capacity, side->count + 1, sizeof *spec);
	td_spec *copy = &side->specs[side->count];
	*copy = *spec;
	copy->name = tdi_duplicate_string(spec->name);
	copy->shape = tdi_duplicate(spec->shape, (size_t)TDI_MAX(spec->rank, 0) * sizeof *spec->shape);
	tdi_set_add(&side->all, side->count);
	if (!spec->optional) {
		tdi_set_add(&side->required, side->count);
	}
	side->count++;
	return TD_OK;
}

static tdi_schema *begin_schema(const char *name, bool decoupled) {
	tdi_schema *schema = tdi_alloc(sizeof *schema);
	name = tdi_duplicate_string(name);
	*schema = (tdi_schema){
		.declaration = {.name = name, .decoupled = decoupled},
		.inputs = {.model = name, .noun = "input"},
		.outputs = {.model = name, .noun = "output"},
	};
	return schema;
}

static void encode_side(tdi_bytes *out, uint32_t field, const tdi_side *side) {
	for (size_t i = 0; i < side->count; i++) {
		const td_spec *spec = &side->specs[i];
		tdi_bytes message = {0};
		tdi_proto_put_string(&message, SPEC_NAME, spec->name);
		tdi_proto_put_number(&message, SPEC_DATATYPE, spec->datatype);
		for (int j = 0; j < spec->rank; j++) {
			tdi_proto_put_number(&message, SPEC_SHAPE, (uint64_t)spec->shape[j]);
		}
		tdi_proto_put_number(&message, SPEC_ANY_SHAPE, spec->rank == TD_ANY_RANK);
		tdi_proto_put_number(&message, SPEC_OPTIONAL, spec->optional);
		tdi_proto_put_message(out, field, &message);
	}
}

// Completes a schema, or frees it if adding its specs has failed.
static td_status end_schema(tdi_schema *schema, td_status status, tdi_schema **result) {
	td_declaration *declaration = &schema->declaration;
	if (status != TD_OK) {
		tdi_fail(status, "model '%s': %s", declaration->name, td_last_error());
		tdi_schema_free(schema);
		return status;
	}
	declaration->inputs = schema->inputs.specs;
	declaration->input_count = schema->inputs.count;
	declaration->outputs = schema->outputs.specs;
	declaration->output_count = schema->outputs.count;
	tdi_proto_put_string(&schema->encoded, MODEL_NAME, declaration->name);
	encode_side(&schema->encoded, MODEL_INPUTS, &schema->inputs);
	encode_side(&schema->encoded, MODEL_OUTPUTS, &schema->outputs);
	tdi_proto_put_number(&schema->encoded, MODEL_DECOUPLED, declaration->decoupled);
	tdi_bytes scheduling = tdi_scheduling_encode(&schema->scheduling);
	if (scheduling.size > 0) {
		tdi_proto_put_message(&schema->encoded, MODEL_SCHEDULING, &scheduling);
	}
	*result = schema;
	return TD_OK;
}

td_status tdi_schema_new(const td_declaration *declaration, const td_queue_policy *policy, tdi_schema **result) {
	td_status status = tdi_check_name("model", declaration->name);
	if (status != TD_OK) {
		return status;
	}
	tdi_schema *schema = begin_schema(declaration->name, declaration->decoupled);
	status = tdi_scheduling_of(policy, &schema->scheduling);
	for (size_t i = 0; status == TD_OK && i < declaration->input_count; i++) {
		status = add_spec(&schema->inputs, &declaration->inputs[i]);
	}
	for (size_t i = 0; status == TD_OK && i < declaration->output_count; i++) {
		status = add_spec(&schema->outputs, &declaration->outputs[i]);
	}
	return end_schema(schema, status, result);
}

// A name from the control channel, cut to one byte more than any valid name has.
typedef struct decoded_name {
	char text[MAX_NAME_BYTES + 2];
} decoded_name;

static decoded_name decode_name(tdi_span bytes) {
	decoded_name name = {""};
	tdi_copy(name.text, bytes.data, TDI_MIN(bytes.size, sizeof name.text - 1));
	for (size_t i = 0; i < TDI_MIN(bytes.size, sizeof name.text - 1); i++) {
		if (name.text[i] == 0) {
			name.text[i] = 1; // which no valid name has either, and which does not cut the name short
		}
	}
	return name;
}

static td_status decode_spec(tdi_side *side, tdi_span message) {
	decoded_name name = decode_name(tdi_proto_find(message, SPEC_NAME).bytes);
	uint64_t shape[TD_MAX_RANK];
	size_t rank = tdi_proto_numbers(message, SPEC_SHAPE, shape, TD_MAX_RANK);
	uint64_t datatype = tdi_proto_find(message, SPEC_DATATYPE).number;
	td_spec spec = {
		.name = name.text,
		.datatype = (td_datatype)TDI_MIN(datatype, UINT8_MAX),
		.rank = tdi_proto_find(message, SPEC_ANY_SHAPE).number != 0 ? TD_ANY_RANK : (int)rank,
		.shape = (const int64_t *)shape,
		.optional = tdi_proto_find(message, SPEC_OPTIONAL).number != 0,
	};
	return add_spec(side, &spec);
}

td_status tdi_schema_decode(tdi_span model, tdi_schema **result) {
	decoded_name name = decode_name(tdi_proto_find(model, MODEL_NAME).bytes);
	td_status status = tdi_check_name("model", name.text);
	if (status != TD_OK) {
		return status;
	}
	tdi_schema *schema = begin_schema(name.text, tdi_proto_find(model, MODEL_DECOUPLED).number != 0);
	schema->scheduling = tdi_scheduling_decode(tdi_proto_find(model, MODEL_SCHEDULING).bytes);
	tdi_field field;
	while (status == TD_OK && tdi_proto_next(&model, &field)) {
		if (field.id == MODEL_INPUTS || field.id == MODEL_OUTPUTS) {
			status = decode_spec(field.id == MODEL_INPUTS ? &schema->inputs : &schema->outputs, field.bytes);
		}
	}
	return end_schema(schema, status, result);
}

static void free_side(tdi_side *side) {
	for (size_t i = 0; i < side->count; i++) {
		free((void *)side->specs[i].name);
		free((void *)side->specs[i].shape);
	}
	free(side->specs);
}

void tdi_schema_free(tdi_schema *schema) {
	free_side(&schema->inputs);
	free_side(&schema->outputs);
	tdi_scheduling_free(&schema->scheduling);
	free((void *)schema->declaration.name);
	tdi_bytes_free(&schema->encoded);
	free(schema);
}

size_t tdi_side_find(const tdi_side *side, const char *name, size_t hint) {
	if (hint < side->count && strcmp(side->specs[hint].name, name) == 0) {
		return hint;
	}
	size_t index = 0;
	while (index < side->count && strcmp(side->specs[index].name, name) != 0) {
		index++;
	}
	return index;
}

td_status tdi_side_find_new(const tdi_side *side, const tdi_set *picked, const char *name, size_t hint, size_t *index) {
	*index = tdi_side_find(side, name, hint);
	if (*index == side->count) {
		return tdi_fail(TD_INVALID_ARGUMENT, "model '%s' has no %s '%.255s'; its %ss are %s", side->model, side->noun,
		                name, side->noun, tdi_side_names(side, &side->all).text);
	}
	if (tdi_set_has(picked, *index)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "%s '%s' of model '%s' is named twice", side->noun, name, side->model);
	}
	return TD_OK;
}

tdi_phrase tdi_side_names(const tdi_side *side, const tdi_set *set) {
	tdi_phrase phrase = {"["};
	size_t left_out = 0;
	for (size_t i = 0; i < side->count; i++) {
		if (!tdi_set_has(set, i)) {
			continue;
		}
		size_t used = strlen(phrase.text);
		if (used > MAX_QUOTED_BYTES) {
			left_out++;
		} else {
			tdi_phrase_add(&phrase, "%s'%s'", used > 1 ? ", " : "", side->specs[i].name);
		}
	}
	tdi_phrase_add(&phrase, "]");
	if (left_out > 0) {
		tdi_phrase_add(&phrase, " and %zu more", left_out);
	}
	return phrase;
}

td_status tdi_spec_check(const td_spec *spec, const td_tensor *tensor) {
	if (tensor->datatype != spec->datatype) {
		return tdi_fail(TD_INVALID_ARGUMENT, "datatype is %s, but the model declares %s",
		                td_datatype_name(tensor->datatype), td_datatype_name(spec->datatype));
	}
	bool admitted = spec->rank == TD_ANY_RANK || spec->rank == tensor->rank;
	for (int i = 0; admitted && i < spec->rank; i++) {
		admitted = spec->shape[i] == -1 || spec->shape[i] == tensor->shape[i];
	}
	if (!admitted) {
		return tdi_fail(TD_INVALID_ARGUMENT, "shape is %s, but the model declares %s",
		                tdi_shape_phrase(tensor->rank, tensor->shape).text,
		                tdi_shape_phrase(spec->rank, spec->shape).text);
	}
	return TD_OK;
}

static td_status pick(const tdi_side *side, tdi_set *picked, const char *name, size_t hint) {
	size_t index;
	td_status status = tdi_side_find_new(side, picked, name, hint, &index);
	if (status == TD_OK) {
		tdi_set_add(picked, index);
	}
	return status;
}

td_status tdi_plan_complete(const tdi_schema *schema, const char *const *outputs, size_t count, tdi_plan *plan) {
	plan->outputs = count == 0 ? schema->outputs.all : (tdi_set){0};
	for (size_t i = 0; i < count; i++) {
		td_status status = pick(&schema->outputs, &plan->outputs, outputs[i], i);
		if (status != TD_OK) {
			return status;
		}
	}
	tdi_set missing;
	if (tdi_set_lacks(&schema->inputs.required, &plan->inputs, &missing)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "model '%s' needs the inputs %s, which were not given",
		                schema->declaration.name, tdi_side_names(&schema->inputs, &missing).text);
	}
	return TD_OK;
}

static void encode_names(tdi_bytes *out, uint32_t field, const tdi_side *side, const tdi_set *set) {
	for (size_t i = 0; i < side->count; i++) {
		if (tdi_set_has(set, i)) {
			tdi_proto_put_string(out, field, side->specs[i].name);
		}
	}
}

tdi_bytes tdi_plan_encode(const tdi_schema *schema, const tdi_plan *plan) {
	tdi_bytes message = {0};
	encode_names(&message, PLAN_INPUTS, &schema->inputs, &plan->inputs);
	encode_names(&message, PLAN_OUTPUTS, &schema->outputs, &plan->outputs);
	return message;
}

td_status tdi_plan_decode(const tdi_schema *schema, tdi_span message, tdi_plan *plan) {
	*plan = (tdi_plan){0};
	tdi_set named = {0};
	bool names_outputs = false;
	td_status status = TD_OK;
	tdi_field field;
	while (status == TD_OK && tdi_proto_next(&message, &field)) {
		if (field.id == PLAN_INPUTS) {
			status = pick(&schema->inputs, &plan->inputs, decode_name(field.bytes).text, 0);
		} else if (field.id == PLAN_OUTPUTS) {
			status = pick(&schema->outputs, &named, decode_name(field.bytes).text, 0);
			names_outputs = true;
		}
	}
	if (status == TD_OK) {
		status = tdi_plan_complete(schema, NULL, 0, plan);
	}
	if (names_outputs) {
		plan->outputs = named;
	}
	return status;
}
