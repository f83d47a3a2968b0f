package settings

import (
	"fmt"
	"math"
	"os"
	"path"
	"regexp"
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

// ResolveBudget returns the budget to use, and the name of the setting that raises it.
// role is the package whose WithBudget option may have set it.
func (s Settings) ResolveBudget(role string) (budget *shm.Budget, setting string, err error) {
	if s.Budget != nil {
		return s.Budget, role + ".WithBudget", nil
	}
	setting = fmt.Sprintf("%s in the %s's environment, or %[2]s.WithBudget", BudgetVariable, role)
	if daemonBudget != nil || os.Getenv(ledgerVariable) != "" {
		setting = "the daemon's --budget"
	}
	if daemonBudget != nil {
		return daemonBudget, setting, nil
	}
	budget, err = processBudget()
	return budget, setting, err
}

var processBudget = sync.OnceValues(budgetFromEnvironment)

func budgetFromEnvironment() (*shm.Budget, error) {
	limit, err := defaultLimit()
	if err != nil {
		return nil, err
	}
	budget := shm.NewBudget(limit)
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

// defaultLimit is the variable's, or else half the memory that this process may use.
func defaultLimit() (int, error) {
	text := os.Getenv(BudgetVariable)
	if text == "" {
		var system unix.Sysinfo_t
		if err := unix.Sysinfo(&system); err != nil {
			return 0, os.NewSyscallError("sysinfo", err)
		}
		return min(int(system.Totalram)*int(system.Unit), cgroupLimit("/")) / 2, nil
	}
	size, err := ParseSize(text)
	if err != nil {
		return 0, fault.New(codes.InvalidArgument, "%s: %w", BudgetVariable, err)
	}
	return size, nil
}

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

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?$`)

// ParseSize reads a positive size such as "4096", "512MiB", "1.5 GB" or "2Gi".
func ParseSize(text string) (int, error) {
	if match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		size, _ := strconv.ParseFloat(match[1], 64)
		if match[2] != "" {
			base := 1000.0
			if match[3] == "i" {
				base = 1024
			}
			size *= math.Pow(base, float64(1+strings.Index("kmgt", match[2])))
		}
		if size >= 1 && size <= 1<<60 {
			return int(math.Round(size)), nil
		}
	}
	return 0, fmt.Errorf("%q is not a positive size such as 4096, 512MiB or 2GB", text)
}

// FormatSize writes a size for people: "512 B", "4 MiB", "1.5 GiB".
func FormatSize[N int | int64 | uint64](sizeBytes N) string {
	size, unit := float64(sizeBytes), 0
	for ; size >= 1023.95; size /= 1024 { // which would round to 1024
		unit++
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + []string{" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"}[unit]
}
