package settings

import (
	"fmt"
	"os"

	"github.com/tensorduct/tensorduct/shm"
)

// Daemon is the memory of a daemon and of the stubs that it starts.
type Daemon struct {
	// BudgetBytes is the shared memory past which the edges wait.
	BudgetBytes int
	// OverdraftBytes is by how much running calls may pass the budget.
	OverdraftBytes int
	// DoorBytes is what the requests and replies in the doors may hold together.
	DoorBytes int
	// Environment holds the variables that make a child process share the budget.
	Environment []string

	budget *shm.Budget
}

// Overdrawn reports whether the processes together hold all the budget, or more.
// It may take a few system calls for each process. The zero Daemon is never overdrawn.
func (d Daemon) Overdrawn() bool { return d.budget != nil && d.budget.Balance() <= 0 }

// daemonBudget is nil unless this process is a daemon.
var daemonBudget *shm.Budget

// ShareBudget is for a daemon, before it opens any model. It sets one limit, or the
// default if that is 0, on this process and on those that it starts.
func ShareBudget(limit int) (d Daemon, err error) {
	if limit == 0 {
		limit, err = defaultLimit(daemonBudgetPercent)
		if err != nil {
			return d, err
		}
	}
	budget := shm.NewBudget(limit)
	d = Daemon{BudgetBytes: budget.Limit(), DoorBytes: budget.Limit() / 2, budget: budget}
	budget.SetOverdraft(overdraft(d.BudgetBytes, d.DoorBytes, machineMemory()))
	d.OverdraftBytes = budget.Overdraft()
	ledger, err := budget.Share()
	if err != nil {
		return d, err
	}
	d.Environment = []string{
		fmt.Sprintf("%s=%d", BudgetVariable, limit), fmt.Sprintf("%s=/proc/%d/fd/%d", ledgerVariable, os.Getpid(), ledger.Fd()),
	}
	daemonBudget = budget
	return d, nil
}
