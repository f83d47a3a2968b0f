package ringbuf_test

import (
	"fmt"
	"log"

	"github.com/tensorduct/tensorduct/ringbuf"
)

func Example() {
	// Between processes, the buffer is a shared mapping and each makes one end.
	memory := ringbuf.Split(make([]byte, ringbuf.Size(4096)))
	writer, err := ringbuf.NewWriter(memory)
	if err != nil {
		log.Fatal(err)
	}
	reader, err := ringbuf.NewReader(memory)
	if err != nil {
		log.Fatal(err)
	}

	for _, text := range []string{"written", "in place"} {
		record, err := writer.Reserve(len(text))
		if err != nil {
			log.Fatal(err) // after ErrFull, wait for the reader and try again
		}
		copy(record, text)
	}
	writer.Publish()

	for reader.Ready() {
		record, err := reader.Next()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n", record)
		reader.Release()
	}
	// Output:
	// written
	// in place
}
