package settings

import (
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/shm"
)

// The environment variables that set a process's budget, and that name the ledger of
// the daemon that started it.
const (
	BudgetVariable = "TENSORDUCT_BUDGET"
	ledgerVariable = "TENSORDUCT_LEDGER"
)

// The default limits, in hundredths of the memory that a process may use. A daemon's
// budget, its overdraft and its doors come to usablePercent, and so do a library's
// budget and its overdraft.
const (
	libraryBudgetPercent = 50
	daemonBudgetPercent  = 30
	usablePercent        = 75
)

// Standing is how a process is related to the budget that it uses.
type Standing int

const (
	// Alone has a budget of its own.
	Alone Standing = iota
	// Supervised was started by a daemon to serve a model, and shares the daemon's budget.
	Supervised
	// InDaemon is the daemon itself.
	InDaemon
)

// Memory is the budget of one endpoint.
type Memory struct {
	Budget   *shm.Budget
	Standing Standing
	Setting  string // how a user raises the budget
}

// ResolveBudget returns the budget to use. role is the package whose WithBudget option may have set it.
func (s Settings) ResolveBudget(role string) (Memory, error) {
	const daemonSetting = "the daemon's --budget"
	if s.Budget != nil {
		return Memory{s.Budget, Alone, role + ".WithBudget"}, nil
	} else if daemonBudget != nil {
		return Memory{daemonBudget, InDaemon, daemonSetting}, nil
	}
	budget, err := processBudget()
	if os.Getenv(ledgerVariable) != "" {
		return Memory{budget, Supervised, daemonSetting}, err
	}
	return Memory{budget, Alone, fmt.Sprintf("%s in the %s's environment, or %[2]s.WithBudget", BudgetVariable, role)}, err
}

var processBudget = sync.OnceValues(budgetFromEnvironment)

// NewBudget returns a library's budget, with its overdraft.
func NewBudget(limitBytes int) *shm.Budget {
	budget := shm.NewBudget(limitBytes)
	budget.SetOverdraft(overdraft(budget.Limit(), 0, machineMemory()))
	return budget
}

// overdraft is as large as the budget, unless the two and otherBytes would then take more than
// usablePercent of the memory. It is never under a quarter of the budget.
func overdraft(budgetBytes, otherBytes, memoryBytes int) int {
	spare := memoryBytes/100*usablePercent - budgetBytes - otherBytes
	return min(max(spare, budgetBytes/4), budgetBytes)
}

func budgetFromEnvironment() (*shm.Budget, error) {
	limit, err := defaultLimit(libraryBudgetPercent)
	if err != nil {
		return nil, err
	}
	budget := NewBudget(limit)
	if path := os.Getenv(ledgerVariable); path != "" {
		ledger, err := os.OpenFile(path, os.O_RDWR, 0)
		if err == nil {
			err = budget.Join(ledger)
		}
		if err != nil {
			return nil, fault.New(codes.FailedPrecondition, "%s: %w", ledgerVariable, err)
		}
	}
	return budget, nil
}

// defaultLimit is the variable's, or else a part of the memory that this process may use.
func defaultLimit(percent int) (int, error) {
	text := os.Getenv(BudgetVariable)
	if text == "" {
		return machineMemory() * percent / 100, nil
	}
	size, err := ParseSize(text)
	if err != nil {
		return 0, fault.New(codes.InvalidArgument, "%s: %w", BudgetVariable, err)
	}
	return size, nil
}

// machineMemory returns the memory of the machine, or the cgroup's limit if that is lower.
var machineMemory = sync.OnceValue(func() int {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // it fails only on a bad address
	return min(int(system.Totalram)*int(system.Unit), cgroupLimit("/"))
})

// cgroupLimit returns the tightest memory limit on this process's cgroup and its
// parents, in version 2 or 1, as seen in the file system at root.
func cgroupLimit(root string) int {
	limit := math.MaxInt
	membership, _ := os.ReadFile(path.Join(root, "proc/self/cgroup"))
	for line := range strings.Lines(string(membership)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, file := "sys/fs/cgroup", "memory.max"
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if len(fields) < 3 || fields[1] != "" {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			text, _ := os.ReadFile(path.Join(root, mount, group, file))
			if size, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				limit = min(limit, size)
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}
