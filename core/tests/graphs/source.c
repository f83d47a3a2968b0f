#include "graphs.h"

static void point_at(source *of, const td_tensor *tensor) {
	of->values = tensor->data;
	of->length = tensor->size_bytes / sizeof *of->values;
	of->view = tensor->view;
	of->frozen = of->frozen || tensor->read_only;
}

static source *source_of(const td_tensor *tensor) {
	source *made = allocate(sizeof *made);
	made->references = 1;
	point_at(made, tensor);
	return made;
}

source *source_new(size_t length) {
	size_t size = length * sizeof(uint32_t);
	return source_of(&(td_tensor){.data = allocate(size), .size_bytes = size});
}

source *source_in_view(td_view *view) {
	return source_of(&(td_tensor){.data = td_view_data(view), .size_bytes = td_view_size(view), .view = view});
}

source *source_of_input(td_message *inputs, size_t index) {
	source *made = source_of(td_message_tensor(inputs, index));
	made->inputs = inputs;
	made->index = index;
	return made;
}

source *source_of_output(td_message *response, size_t index, td_access access) {
	td_tensor taken;
	OK(td_message_take(response, index, access, &taken));
	return source_of(&taken);
}

void source_take(source *of, td_access access) {
	if (of->inputs == NULL) {
		return;
	}
	td_tensor taken;
	if (td_message_tensor(of->inputs, of->index)->read_only && access == TD_WRITE) {
		of->frozen = false; // it gets memory of its own
	}
	OK(td_message_take(of->inputs, of->index, access, &taken));
	of->inputs = NULL;
	point_at(of, &taken);
}

static void free_values(source *of) {
	if (of->inputs == NULL && of->view == NULL) {
		free(of->values);
	} else if (of->inputs == NULL) {
		td_view_free(of->view);
	}
}

uint32_t *source_writable(source *of) {
	if (of->frozen) {
		source_take(of, TD_WRITE);
	}
	if (of->frozen) {
		size_t size = of->length * sizeof *of->values;
		uint32_t *copy = memcpy(allocate(size), of->values, size);
		free_values(of);
		*of = (source){.references = of->references, .values = copy, .length = of->length};
	}
	return of->values;
}

void source_release(source *of) {
	if (of != NULL && --of->references == 0) {
		free_values(of);
		free(of);
	}
}
