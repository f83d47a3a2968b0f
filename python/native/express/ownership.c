// The way to _ownership.py, which has every rule on who may write to a tensor.

#include "express.h"

// Reports whether a buffer has one holder, which is a prepared part or a lease, and can get no write from elsewhere.
// Such a buffer needs no copy, and is shared only if it came so.
bool has_one_holder(PyObject *buffer) {
	return INT(buffer, views) == 0 && INT(buffer, loans) == 1 && !IS(buffer, retained) && !out_of_reach(buffer);
}

// Returns 1 if a part's receiver must not write to it, 0 if it may, or -1 with an exception.
int leaves_shared(PyObject *part) {
	if (has_one_holder(GET(part, buffer)))
		return IS(part, shared);
	SCOPED answer = PyObject_CallOneArg(leaves_shared_rule, part);
	return answer ? is_true(answer) : -1;
}

// Reference.__init__
PyObject *new_reference(PyObject *header, PyObject *buffer, int64_t offset, int64_t size, PyObject *shared, bool copied) {
	PyObject *part = blank(Reference);
	SET(part, header, header);
	SET(part, buffer, buffer);
	SET_INT(part, offset, offset);
	SET_INT(part, size, size);
	SET(part, shared, shared);
	SET(part, copied, boolean(copied));
	SET(part, mapped, Py_None);
	SET(part, unsent, Py_True);
	ADD(buffer, loans, 1);
	return part;
}

static destructor reference_del;

// Reference.__del__, for a part that was sent.
static void finalize_reference(PyObject *part) {
	if (PyErr_Occurred() || !HAS(part, unsent) || IS(part, unsent))
		reference_del(part);
}

void take_over_reference_finalizer(void) {
	if (Reference->tp_finalize == finalize_reference)
		return;
	reference_del = Reference->tp_finalize;
	Reference->tp_finalize = finalize_reference;
}
