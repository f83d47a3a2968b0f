// This backend calls the "scale" model of any example stub, for its output y alone.

#include <cstdlib>
#include <iostream>
#include <numeric>

#include "owned.hpp"

static Owned<td_model> open_model(const char *name) {
	td_model *model;
	check(td_model_open(name, nullptr, &model)); // waits for the daemon and the stub
	return Owned<td_model>(model);
}

static Owned<td_message> call(Owned<td_message> request, const char *output) {
	td_call_options options{};
	options.outputs = &output;
	options.output_count = 1;
	td_message *response;
	check(td_request_call(request.release(), &options, &response));
	return Owned<td_message>(response);
}

int main() try {
	Owned<td_model> model = open_model("scale");

	Owned<td_message> request(td_request_new(model.get()));
	std::span<float> x = alloc_floats(request.get(), "x", {1000});
	std::iota(x.begin(), x.end(), 0.0f);

	Owned<td_message> response = call(std::move(request), "y");
	std::span<const float> y = find_floats(response.get(), "y");
	if (y.size() != x.size()) {
		throw std::runtime_error("y is not as long as x");
	}
	std::cout << '[' << y[0] << ' ' << y[1] << ' ' << y[2] << ' ' << y[3] << "] ... " << y.back() << '\n';
	return EXIT_SUCCESS;
} catch (const std::exception &error) {
	std::cerr << error.what() << '\n';
	return EXIT_FAILURE;
}
