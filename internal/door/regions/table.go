// Package regions maps the POSIX shared memory that clients register, and gives requests
// checked ranges of that memory. A client can truncate its file at any moment, so every
// access is guarded.
package regions

import (
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

const (
	shmDirectory = "/dev/shm"
	maxRegions   = 512 // half of the segments that a link carries
)

var errShmNotAllowed = fault.New(codes.Unavailable, "client shared memory is off; start the daemon with --allow-client-shm")

// Table holds the regions that clients have registered. A Table is safe for concurrent use.
type Table struct {
	allowed bool

	mu      sync.Mutex
	regions map[string]*region
}

// NewTable returns an empty table. Unless regions are allowed, the table refuses to add or hold any.
func NewTable(allowed bool) *Table {
	return &Table{allowed: allowed, regions: map[string]*region{}}
}

// Add maps and registers the range of a file that status names.
func (t *Table) Add(status *tritonpb.RegionStatus) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	name := status.GetName()
	switch {
	case !t.allowed:
		return errShmNotAllowed
	case name == "" || len(name) > 255:
		return fault.New(codes.InvalidArgument, "a region's name has 1 to 255 bytes, not %d", len(name))
	case t.regions[name] != nil:
		return fault.New(codes.AlreadyExists, "shared-memory region %q is already registered", name)
	case len(t.regions) == maxRegions:
		return fault.New(codes.ResourceExhausted, "the limit of %d shared-memory regions is reached", maxRegions)
	}
	r, err := openRegion(status)
	if err != nil {
		return fault.New(codes.InvalidArgument, "shared-memory region %q with key %.300q: %w", name, status.GetKey(), err)
	}
	t.regions[name] = r
	return nil
}

// Remove drops a region, or all regions if the name is empty. A region stays mapped while a span of it is held.
func (t *Table) Remove(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, r := range t.regions {
		if name == "" || key == name {
			delete(t.regions, key)
			r.release()
		}
	}
}

// List returns a region, or all regions if the name is empty.
func (t *Table) List(name string) (map[string]*tritonpb.RegionStatus, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := map[string]*tritonpb.RegionStatus{}
	for key, r := range t.regions {
		if name == "" || key == name {
			found[key] = r.RegionStatus
		}
	}
	if name != "" && len(found) == 0 {
		return nil, errNoRegion(name)
	}
	return found, nil
}

func errNoRegion(name string) error {
	return fault.New(codes.NotFound, "shared-memory region %.255q is not registered", name)
}

// Hold returns a range of a region, to be released. Neither offset nor sizeBytes may be negative.
func (t *Table) Hold(name string, offset, sizeBytes int64) (Span, error) {
	if !t.allowed {
		return Span{}, errShmNotAllowed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.regions[name]
	if r == nil {
		return Span{}, errNoRegion(name)
	}
	if uint64(offset)+uint64(sizeBytes) > r.GetByteSize() {
		return Span{}, fault.New(codes.InvalidArgument, "%d bytes at offset %d are outside the %d of region %q", sizeBytes, offset, r.GetByteSize(), name)
	}
	s := Span{r, int64(r.GetOffset()) + offset, sizeBytes}
	if err := s.Check(); err != nil {
		return Span{}, err
	}
	r.retain()
	return s, nil
}
