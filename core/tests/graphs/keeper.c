// Holds the last few tensors that calls have kept.

#include <inttypes.h>

#include "graphs.h"

typedef struct kept_tensor {
	source *kept; // NULL in a free place
	void *copy;
	size_t size;
	int64_t graph;
} kept_tensor;

static pthread_mutex_t keeping = PTHREAD_MUTEX_INITIALIZER;
static kept_tensor tensors[10];
static size_t kept_ever;

static void let_go(kept_tensor *tensor) {
	source_release(tensor->kept);
	free(tensor->copy);
	*tensor = (kept_tensor){0};
}

void keep(source *kept, int64_t graph) {
	size_t size = kept->length * sizeof *kept->values;
	pthread_mutex_lock(&keeping);
	kept_tensor *place = &tensors[kept_ever++ % COUNT(tensors)];
	let_go(place);
	*place = (kept_tensor){kept, memcpy(allocate(size), kept->values, size), size, graph};
	pthread_mutex_unlock(&keeping);
}

bool check_kept(td_job *job) {
	bool intact = true;
	pthread_mutex_lock(&keeping);
	for (kept_tensor *tensor = tensors; tensor < tensors + COUNT(tensors); tensor++) {
		if (tensor->kept != NULL && memcmp(tensor->kept->values, tensor->copy, tensor->size) != 0) {
			char message[100];
			snprintf(message, sizeof message, "a tensor kept in graph %" PRId64 " has changed, in a C model",
			         tensor->graph);
			td_job_fail(job, TD_DATA_LOSS, message);
			let_go(tensor);
			intact = false;
		}
	}
	pthread_mutex_unlock(&keeping);
	return intact;
}

bool recall(td_message *reply, td_tensor output) {
	size_t size = (size_t)output.shape[0] * sizeof(uint32_t);
	bool found = false;
	pthread_mutex_lock(&keeping);
	for (const kept_tensor *tensor = tensors; !found && tensor < tensors + COUNT(tensors); tensor++) {
		found = tensor->kept != NULL && tensor->size == size && memcmp(tensor->copy, output.data, size) == 0;
		if (found) {
			output.data = tensor->kept->values;
			output.view = tensor->kept->view;
			OK(td_message_add(reply, &output, TD_NOT_BY_SENDER, TD_FOREVER));
		}
	}
	pthread_mutex_unlock(&keeping);
	return found;
}
