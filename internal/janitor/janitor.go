// Package janitor cleans up after this process if the process is killed. Each janitor is a shell that
// waits on a pipe, which only this process can write. Where there is no /bin/sh, nothing is guarded.
package janitor

import (
	"io"
	"os/exec"
	"syscall"
)

// Dismiss ends a janitor that has had nothing to do. Call it once.
type Dismiss func()

// GuardFolder has a folder removed if this process ends before the janitor is dismissed.
func GuardFolder(path string) Dismiss {
	// A process that is being killed may add a file during the first try.
	return hire(0, `rm -rf -- "$1" || { sleep 1; chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }`, path)
}

// GuardGroup has a process group killed if this process ends before the janitor is dismissed.
// The janitor joins the group, so that the group's id cannot pass to other processes meanwhile.
func GuardGroup(group int) Dismiss { return hire(group, "kill -s KILL 0") }

// hire starts a janitor in a process group, or in a new group if that is 0.
func hire(group int, chore string, args ...string) Dismiss {
	script := "trap '' HUP INT TERM; read -r dismissed || { " + chore + "; }"
	cmd := exec.Command("/bin/sh", append([]string{"-c", script, "tensorduct-janitor"}, args...)...)
	cmd.Dir, cmd.Env = "/", []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	lifeline, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return func() {}
	}
	return func() {
		// Both fail if the janitor has been killed with its group.
		_, _ = io.WriteString(lifeline, "\n")
		_ = cmd.Wait()
	}
}
