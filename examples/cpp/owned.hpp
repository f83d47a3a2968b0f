// What C++ adds to the C API: objects that free themselves, exceptions, and spans.

#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include <tensorduct.h>

struct Free {
	void operator()(td_model *model) const { td_model_free(model); }
	void operator()(td_stub *stub) const { td_stub_free(stub); }
	void operator()(td_job *job) const { td_job_free(job); }
	void operator()(td_message *message) const { td_message_free(message); }
};

template <typename T> using Owned = std::unique_ptr<T, Free>;

struct Error : std::runtime_error {
	explicit Error(td_status code) : std::runtime_error(td_last_error()), status(code) {}
	td_status status;
};

inline void check(td_status status) {
	if (status != TD_OK) {
		throw Error(status);
	}
}

// Adds an FP32 tensor to a message, and returns its elements, which are in shared memory.
inline std::span<float> alloc_floats(td_message *message, const char *name, std::initializer_list<int64_t> shape) {
	td_tensor tensor{};
	tensor.name = name;
	tensor.datatype = TD_FP32;
	tensor.rank = static_cast<int>(shape.size());
	tensor.shape = std::data(shape);
	check(td_message_alloc(message, &tensor, TD_FOREVER));
	return {static_cast<float *>(tensor.data), tensor.size_bytes / sizeof(float)};
}

// Returns the elements of a received FP32 tensor, where the sender wrote them.
inline std::span<const float> find_floats(const td_message *message, const char *name) {
	const td_tensor *tensor = td_message_find(message, name);
	if (tensor == nullptr || tensor->datatype != TD_FP32) {
		throw std::runtime_error(std::string("there is no FP32 tensor called ") + name);
	}
	return {static_cast<const float *>(tensor->data), tensor->size_bytes / sizeof(float)};
}
