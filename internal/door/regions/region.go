package regions

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/shm"
)

// region maps a file from its start to the end of the registered range. Stubs get
// the read-only descriptor, so no stub can change the file.
type region struct {
	*tritonpb.RegionStatus
	info               os.FileInfo
	readOnly, writable *shm.Segment
}

func openRegion(status *tritonpb.RegionStatus) (r *region, err error) {
	r = &region{RegionStatus: status}
	r.writable, err = r.open(os.O_RDWR, shm.ReadWrite)
	if err != nil {
		return nil, err
	}
	r.readOnly, err = r.open(os.O_RDONLY, shm.ReadOnly)
	if err != nil {
		r.writable.Close()
		return nil, err
	}
	return r, nil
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

func (r *region) retain() {
	r.readOnly.Retain()
	r.writable.Retain()
}

func (r *region) release() {
	r.readOnly.Close()
	r.writable.Close()
}
