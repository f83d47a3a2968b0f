package main

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// top lays the report out in 80 columns, given short names: each model, and under it each link.
func (r statusReport) top() string {
	var text strings.Builder
	fmt.Fprintf(&text, "tensorduct, pid %d: %s\n\n", r.DaemonPID, countOf(uint64(len(r.Models)), "model"))
	w := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	fmt.Fprintln(w, "MODEL, LINK\tCALLS/S\tBYTES/S\tP50\tP99\tQUEUE\tCOPIED\tMEMORY\tOLDEST")
	for _, m := range r.Models {
		fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%s\t%s\n", m.Name, m.columns(), m.Queued, short(float64(m.CopiedBytes), 1024), short(float64(m.MemoryBytes), 1024), m.Oldest)
		for _, instance := range m.Instances {
			for _, l := range instance.Links {
				fmt.Fprintf(w, " %d>%d\t%s\t%d\t\t%s\t%s\n", l.PeerPID, instance.PID, l.columns(), l.InFlight, short(float64(l.LentBytes+l.BorrowedBytes), 1024), l.Oldest)
			}
		}
	}
	if len(r.Topics) > 0 {
		printTopTopics(w, r.Topics)
	}
	_ = w.Flush() // a Builder cannot fail
	return text.String()
}

func (t trafficReport) columns() string {
	return strings.Join([]string{short(t.CallsPerSec, 1000), short(t.BytesPerSec, 1024), shortTime(t.P50Nanos), shortTime(t.P99Nanos)}, "\t")
}

func (h *holderReport) String() string {
	if h == nil {
		return "-"
	}
	return fmt.Sprintf("%s pid %d", shortTime(h.AgeNanos), h.PID)
}

// short writes a count in three digits and a prefix.
func short(value, base float64) string {
	prefix := 0
	for ; value >= 999.5; value /= base {
		prefix++
	}
	return threeDigits(value) + strings.TrimSpace(" KMGTPEZY"[prefix:prefix+1])
}

func threeDigits(value float64) string {
	if value < 1 {
		return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func shortTime(nanos int64) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{time.Nanosecond, "ns"}, {time.Microsecond, "µs"}, {time.Millisecond, "ms"}, {time.Second, "s"}, {time.Minute, "m"}, {time.Hour, "h"}, {24 * time.Hour, "d"}} {
		if value := float64(nanos) / float64(unit.size); nanos > 0 && value < 999.5 {
			return threeDigits(value) + unit.name
		}
	}
	return "-"
}
