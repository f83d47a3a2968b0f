package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/tensorduct/tensorduct/internal/settings"
)

// String lays the report out for people.
func (r statusReport) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "daemon, pid %d\n", r.DaemonPID)
	if len(r.Models) == 0 {
		fmt.Fprintln(w, "\nno model is running")
	}
	for _, model := range r.Models {
		fmt.Fprintf(w, "\nmodel %s", model.Name)
		if model.Decoupled {
			fmt.Fprint(w, " (decoupled)")
		}
		fmt.Fprintln(w)
		printSpecs(w, "input", model.Inputs)
		printSpecs(w, "output", model.Outputs)
		for _, instance := range model.Instances {
			printProcess(w, "  ", "instance", instance.processReport)
		}
	}
	for _, backend := range r.Backends {
		fmt.Fprintln(w)
		printProcess(w, "", "backend of "+backend.Model, backend.processReport)
	}
	for _, topic := range r.Topics {
		topic.print(w)
	}
	_ = w.Flush() // a Builder cannot fail
	return text.String()
}

func printSpecs(w io.Writer, noun string, specs []specReport) {
	for _, spec := range specs {
		shape := spec.Shape.String()
		if spec.AnyShape {
			shape = "any shape"
		}
		if spec.Optional {
			shape += " (optional)"
		}
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", noun, spec.Name, spec.DataType, shape)
	}
}

func printProcess(w io.Writer, indent, title string, p processReport) {
	fmt.Fprintf(w, "%s%s, pid %d: %s, %d failed, %d in flight, %s held\n",
		indent, title, p.PID, countOf(p.Calls, "call"), p.FailedCalls, p.InFlight, settings.FormatSize(p.MemoryBytes))
	for _, link := range p.Links {
		fmt.Fprintf(w, "%s  link to pid %d: %s, %d in flight, %s lent, %s borrowed\n", indent, link.PeerPID,
			countOf(link.Calls, "call"), link.InFlight, settings.FormatSize(link.LentBytes), settings.FormatSize(link.BorrowedBytes))
	}
}

func countOf(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
