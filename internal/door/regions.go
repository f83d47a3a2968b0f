package door

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/shm"
)

const (
	shmDirectory = "/dev/shm"
	maxRegions   = 512 // half of the segments that a link carries
)

var errShmNotAllowed = fault.New(codes.Unavailable, "client shared memory is off; start the daemon with --allow-client-shm")

// regionTable holds the POSIX shared memory that clients have registered. It is safe
// for concurrent use.
type regionTable struct {
	allowed bool

	mu      sync.Mutex
	regions map[string]*region
}

// region maps a file from its start to the end of the registered range. Stubs get
// the read-only descriptor, so none can change the file.
type region struct {
	*tritonpb.RegionStatus
	info               os.FileInfo
	readOnly, writable *shm.Segment
}

func (r *region) release() {
	r.readOnly.Close()
	r.writable.Close()
}

func (t *regionTable) add(status *tritonpb.RegionStatus) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch name := status.GetName(); {
	case !t.allowed:
		return errShmNotAllowed
	case name == "" || len(name) > 255:
		return invalid("a region's name has 1 to 255 bytes, not %d", len(name))
	case t.regions[name] != nil:
		return fault.New(codes.AlreadyExists, "shared-memory region %q is already registered", name)
	case len(t.regions) == maxRegions:
		return fault.New(codes.ResourceExhausted, "the limit of %d shared-memory regions is reached", maxRegions)
	case t.regions == nil:
		t.regions = map[string]*region{}
	}
	r := &region{RegionStatus: status}
	var err error
	if r.writable, err = r.open(os.O_RDWR, shm.ReadWrite); err == nil {
		if r.readOnly, err = r.open(os.O_RDONLY, shm.ReadOnly); err != nil {
			r.writable.Close()
		}
	}
	if err != nil {
		return invalid("shared-memory region %q with key %.300q: %w", r.GetName(), r.GetKey(), err)
	}
	t.regions[r.GetName()] = r
	return nil
}

func (r *region) open(mode int, access shm.Access) (*shm.Segment, error) {
	name := strings.TrimLeft(r.GetKey(), "/")
	if strings.Contains(name, "/") || !filepath.IsLocal(name) || len(r.GetKey()) > 256 {
		return nil, errors.New("a key is the name of a file directly in " + shmDirectory)
	}
	file, err := os.OpenFile(filepath.Join(shmDirectory, name), mode|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err) // without the path, which is the client's text
	}
	info, err := file.Stat()
	switch offset, size := r.GetOffset(), r.GetByteSize(); {
	case err != nil:
	case !info.Mode().IsRegular() || r.info != nil && !os.SameFile(info, r.info):
		err = errors.New("it is not a plain file, or was replaced")
	case size == 0 || size > math.MaxInt64 || offset > math.MaxInt64 || offset+size > uint64(info.Size()):
		err = fmt.Errorf("%d bytes at offset %d are no range of its %d", size, offset, info.Size())
	default:
		r.info = info
		return shm.OpenRegion(file, int(offset+size), access)
	}
	return nil, errors.Join(err, file.Close())
}

// remove drops a region, or all if the name is empty. Calls that use one keep it mapped.
func (t *regionTable) remove(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, r := range t.regions {
		if name == "" || key == name {
			delete(t.regions, key)
			r.release()
		}
	}
}

// list returns a region, or all if the name is empty.
func (t *regionTable) list(name string) (map[string]*tritonpb.RegionStatus, error) {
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

// span is a range of a region's file. The zero span is none.
type span struct {
	region            *region
	offset, sizeBytes int64
}

// hold returns the range that a tensor's parameters name, to be released.
func (t *regionTable) hold(p params) (span, error) {
	if len(p) == 0 {
		return span{}, nil
	}
	name, nameErr := param[string](p, "shared_memory_region")
	size, sizeErr := p.count("shared_memory_byte_size")
	offset, offsetErr := p.count("shared_memory_offset")
	switch err := cmp.Or(nameErr, sizeErr, offsetErr); {
	case err != nil || name == "" && size < 0 && offset < 0:
		return span{}, err
	case name == "" || size < 0:
		return span{}, invalid("it needs both shared_memory_region and shared_memory_byte_size")
	case !t.allowed:
		return span{}, errShmNotAllowed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r, offset := t.regions[name], max(offset, 0)
	if r == nil {
		return span{}, errNoRegion(name)
	} else if uint64(offset)+uint64(size) > r.GetByteSize() {
		return span{}, invalid("%d bytes at offset %d are outside the %d of region %q", size, offset, r.GetByteSize(), name)
	}
	s := span{r, int64(r.GetOffset()) + offset, size}
	if err := s.check(); err != nil {
		return span{}, err
	}
	r.readOnly.Retain()
	r.writable.Retain()
	return s, nil
}

func (s span) release() {
	if s.region != nil {
		s.region.release()
	}
}

// check fails if the file no longer has the range.
func (s span) check() error {
	if s.region == nil {
		return nil
	}
	info, err := s.region.readOnly.File().Stat()
	if err == nil && info.Size() < s.offset+s.sizeBytes {
		return invalid("shared-memory region %q was truncated to %d bytes", s.region.GetName(), info.Size())
	}
	return err
}

// in returns the range in one of the region's mappings. Touch it only under [shm.Guard].
func (s span) in(mapping *shm.Segment) []byte {
	return mapping.Bytes()[s.offset:][:s.sizeBytes:s.sizeBytes]
}

func (s span) overlaps(other span) bool {
	return s.region != nil && other.region != nil && os.SameFile(s.region.info, other.region.info) &&
		s.offset < other.offset+other.sizeBytes && other.offset < s.offset+s.sizeBytes
}
