package shm_test

import (
	"fmt"
	"log"
	"time"

	"github.com/tensorduct/tensorduct/shm"
)

// One process makes a segment, and another maps it. Here both ends of the socket
// are in one; give a child its end with exec.Cmd.ExtraFiles.
func Example() {
	ours, theirs, err := shm.SocketPair()
	if err != nil {
		log.Fatal(err)
	}
	defer ours.Close()
	defer theirs.Close()

	segment, err := shm.Create(4096, shm.ReadOnly)
	if err != nil {
		log.Fatal(err)
	}
	defer segment.Close()
	copy(segment.Bytes()[shm.HeaderSize:], "no copy")
	if err := shm.Send(ours, []byte{1}, segment.File()); err != nil {
		log.Fatal(err)
	}

	// The other process:
	_, files, err := shm.Receive(theirs, make([]byte, 1), time.Second)
	if err != nil {
		log.Fatal(err)
	}
	view, err := shm.Open(files[0], shm.ReadOnly)
	if err != nil {
		log.Fatal(err)
	}
	defer view.Close()
	fmt.Printf("%s\n", view.Bytes()[shm.HeaderSize:][:7])
	// Output: no copy
}

func ExampleHeap() {
	heap := shm.NewHeap(shm.NewBudget(1<<20), nil)
	defer heap.Close()

	block, err := heap.Alloc(768 << 10)
	if err != nil {
		log.Fatal(err)
	}
	defer block.Free()
	copy(block.Bytes(), "lent")
	// A peer that was sent the segment needs only the offset and the length.
	fmt.Printf("%s\n", block.Segment().Bytes()[block.Offset():][:4])

	_, err = heap.Alloc(512 << 10) // AllocWait would wait for a Free
	fmt.Println(err)
	// Output:
	// lent
	// budget is used up
}
