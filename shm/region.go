package shm

import (
	"errors"
	"os"
	"runtime/debug"

	mmap "github.com/edsrzf/mmap-go"
)

// ErrFault means that a region's memory was not there when it was touched.
var ErrFault = errors.New("its shared-memory region was truncated, or its file system is full")

// OpenRegion maps the first sizeBytes of any file, such as a POSIX shared-memory
// object. It takes over file, even when it fails.
//
// A region has no header and no seals. Its owner can truncate it at any time, so
// touch its bytes only inside [Guard].
func OpenRegion(file *os.File, sizeBytes int, access Access) (*Segment, error) {
	protection := mmap.RDWR
	if access == ReadOnly {
		protection = mmap.RDONLY
	}
	if sizeBytes <= 0 {
		return nil, errors.Join(errors.New("a region needs a size above 0"), file.Close())
	}
	s, err := mapFile(file, sizeBytes, protection)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s.region = true
	return s, nil
}

// IsRegion reports whether the segment came from [OpenRegion].
func (s *Segment) IsRegion() bool { return s.region }

// Guard runs f, and returns [ErrFault] if f faults on this goroutine.
func Guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		value := recover()
		if _, fault := value.(interface{ Addr() uintptr }); fault {
			err = ErrFault
		} else if value != nil {
			panic(value)
		}
	}()
	return f()
}
