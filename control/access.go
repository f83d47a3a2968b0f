package control

import (
	"fmt"
	"os"
	"slices"
)

// ListenOption admits other users than the daemon's own and root.
type ListenOption func(*access)

// WithGroup gives the sockets to a group, and admits its members.
func WithGroup(gid int) ListenOption { return func(a *access) { a.gid = gid } }

// WithUsers admits users by their ids.
func WithUsers(uids ...int) ListenOption { return func(a *access) { a.uids = append(a.uids, uids...) } }

// access is who may connect.
type access struct {
	owner int
	gid   int // -1 for none
	uids  []int
}

func newAccess(opts []ListenOption) access {
	a := access{owner: os.Geteuid(), gid: -1}
	for _, opt := range opts {
		opt(&a)
	}
	return a
}

func (a access) private() bool { return a.gid < 0 && len(a.uids) == 0 }

func (a access) admits(uid int, groups []int) bool {
	return uid == 0 || uid == a.owner || slices.Contains(a.uids, uid) || a.gid >= 0 && slices.Contains(groups, a.gid)
}

// socketMode is as narrow as a file's mode can be. Credentials decide the rest.
func (a access) socketMode() os.FileMode {
	if len(a.uids) > 0 {
		return 0o666
	} else if a.gid >= 0 {
		return 0o660
	}
	return 0o600
}

func notAdmitted(uid int) string {
	return fmt.Sprintf("the daemon does not admit user %d; start it with --allow-uid %[1]d, or with --socket-group and a group of that user", uid)
}
