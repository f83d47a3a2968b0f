// A model's validated declaration, and the one check of names, datatypes and shapes against it. A schema
// never changes, so nothing here needs the lock.

#ifndef TDI_SCHEMA_H
#define TDI_SCHEMA_H

#include "scheduling.h"

enum { TDI_MAX_TENSORS = 512 }; // inputs of a model, and outputs

// Positions in a model's list of inputs or of outputs.
typedef struct tdi_set {
	uint64_t words[TDI_MAX_TENSORS / 64];
} tdi_set;

static inline void tdi_set_add(tdi_set *set, size_t index) { set->words[index / 64] |= UINT64_C(1) << index % 64; }
static inline bool tdi_set_has(const tdi_set *set, size_t index) { return set->words[index / 64] >> index % 64 & 1; }
static inline bool tdi_set_equal(const tdi_set *a, const tdi_set *b) { return memcmp(a, b, sizeof *a) == 0; }

// Stores the positions that are in `all` and not in `some`, and reports whether there are any.
bool tdi_set_lacks(const tdi_set *all, const tdi_set *some, tdi_set *missing);

// Which inputs a call sends, and which outputs it wants.
typedef struct tdi_plan {
	tdi_set inputs, outputs;
} tdi_plan;

// A model's inputs, or its outputs.
typedef struct tdi_side {
	const char *model, *noun;
	td_spec *specs; // NULL for a topic, whose messages name their own tensors
	size_t count;
	tdi_set all, required;
} tdi_side;

typedef struct tdi_schema {
	td_declaration declaration;
	tdi_side inputs, outputs;
	tdi_scheduling scheduling;
	tdi_bytes encoded; // as the control channel's Model
	tdi_list node;     // for its owner
} tdi_schema;

td_status tdi_check_name(const char *noun, const char *name);
td_status tdi_schema_new(const td_declaration *declaration, const td_queue_policy *policy, tdi_schema **schema);
td_status tdi_schema_decode(tdi_span model, tdi_schema **schema);
void tdi_schema_free(tdi_schema *schema);

// Returns a name's position, or side->count. It tries the position `hint` first.
size_t tdi_side_find(const tdi_side *side, const char *name, size_t hint);

// Finds a name that is not yet in `picked`.
td_status tdi_side_find_new(const tdi_side *side, const tdi_set *picked, const char *name, size_t hint, size_t *index);

// Formats names as "['a', 'b']".
tdi_phrase tdi_side_names(const tdi_side *side, const tdi_set *set);

// Checks a tensor's datatype and shape, which are valid. A failure does not name the tensor.
td_status tdi_spec_check(const td_spec *spec, const td_tensor *tensor);

// Sets a plan's outputs from a list, in which none means all, and checks that it has the required inputs.
td_status tdi_plan_complete(const tdi_schema *schema, const char *const *outputs, size_t count, tdi_plan *plan);

// These convert the control channel's Plan.
tdi_bytes tdi_plan_encode(const tdi_schema *schema, const tdi_plan *plan);
td_status tdi_plan_decode(const tdi_schema *schema, tdi_span message, tdi_plan *plan);

#endif
