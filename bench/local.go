package bench

import "github.com/tensorduct/tensorduct/tensor"

func openLocal(row Row, w *work) runner {
	input, output := make([]byte, row.Bytes), make([]byte, row.Bytes)
	return runner{close: func() {}, run: oneAtATime(func() error {
		want := w.request(input)
		if err := respond(input, output); err != nil {
			return err
		}
		return check(output, want)
	})}
}

// openSwap converts 32-bit elements from one buffer to another, or copies them.
func openSwap(row Row) runner {
	from, to := make([]byte, row.Bytes), make([]byte, row.Bytes)
	write(from, touchedBit) // untouched pages would all read as one page of zeros
	return runner{close: func() {}, run: oneAtATime(func() error {
		if row.Transport == "local" {
			copy(to, from)
		} else {
			tensor.Swap(to, from, 4)
		}
		return nil
	})}
}
