// This stub serves a model called "scale": y is 2x, and sum is the sum of x.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <numeric>

#include "owned.hpp"

static Owned<td_stub> open_stub() {
	const int64_t any_length[] = {-1};
	const td_spec inputs[] = {{"x", TD_FP32, 1, any_length, false}};
	const td_spec outputs[] = {{"y", TD_FP32, 1, any_length, false}, {"sum", TD_FP32, 0, nullptr, false}};
	td_declaration model{};
	model.name = "scale";
	model.inputs = inputs;
	model.input_count = std::size(inputs);
	model.outputs = outputs;
	model.output_count = std::size(outputs);

	td_stub *stub;
	check(td_stub_open(&model, nullptr, &stub));
	return Owned<td_stub>(stub);
}

static void scale(td_job *job) {
	std::span<const float> x = find_floats(td_job_inputs(job), "x");

	Owned<td_message> reply(td_reply_new(job));
	std::span<float> y = alloc_floats(reply.get(), "y", {std::ssize(x)});
	std::ranges::transform(x, y.begin(), [](float value) { return 2 * value; });
	alloc_floats(reply.get(), "sum", {})[0] = std::accumulate(x.begin(), x.end(), 0.0f);
	check(td_reply_send(reply.release(), TD_FINAL, TD_FOREVER));
}

int main() try {
	Owned<td_stub> stub = open_stub();
	for (;;) {
		td_job *next;
		check(td_stub_next(stub.get(), TD_FOREVER, &next));
		Owned<td_job> job(next);
		try {
			scale(job.get());
		} catch (const Error &error) {
			td_job_fail(job.get(), error.status, error.what()); // the stub goes on
		}
	}
} catch (const std::exception &error) {
	std::cerr << error.what() << '\n';
	return EXIT_FAILURE;
}
